"""Probes: logistic on labels, least squares on the model's logits, and nearest neighbours."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from torch import Tensor

from rayprobe import ProbeData, RayprobeError


def _require_positive(**options: float) -> None:
    for name, value in options.items():
        if not value > 0:
            raise RayprobeError(f"The probe's option {name!r} must be positive, not {value}.")


def _principal_axes(centred: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Up to `count` leading axes as columns, the rows' coordinates on them, and their spreads."""
    rows, width = centred.shape
    basis, coordinates = None, centred
    if width > 1.5 * count:
        # Random mixtures of the rows lie mostly in the span of the leading axes.
        mixtures = torch.randn(
            min(count, rows), rows, generator=torch.Generator().manual_seed(seed)
        )
        basis = torch.linalg.qr((mixtures @ centred).T).Q
        coordinates = centred @ basis
    variances, axes = torch.linalg.eigh((coordinates.T @ coordinates).double() / rows)
    kept = variances > 1e-6 * variances[-1].clamp(min=1e-30)
    axes, spreads = axes[:, kept].float(), variances[kept].sqrt().float()
    return axes if basis is None else basis @ axes, coordinates @ axes, spreads


class _Affine:
    """Keeping a probe one affine map keeps its γ piecewise linear along a ray."""

    def scores(self, state: Mapping[str, Tensor], features: Tensor) -> Tensor:
        weight = state["weight"]
        if not features.is_cpu or len(features) < 64:
            return features @ weight.T + state["bias"]
        # With few classes and many features, a 1×1 convolution is three times as fast.
        pixels = features.contiguous()[None, :, None].permute(0, 3, 1, 2)
        return torch.conv2d(pixels, weight[..., None, None])[0, ..., 0].T + state["bias"]


@dataclass
class Logistic(_Affine):
    """Multinomial logistic regression on the labels.

    It is fitted on partly whitened principal components, where the solver converges in a few
    dozen steps, and folded back into one map on the raw features.
    """

    C: float = 3.0
    components: int = 768
    max_iter: int = 300

    def __post_init__(self) -> None:
        _require_positive(C=self.C, components=self.components, max_iter=self.max_iter)

    def fit(self, data: ProbeData) -> dict[str, Tensor]:
        present, counts = data.labels.unique(return_counts=True)
        if len(present) < 2:
            raise RayprobeError("A logistic probe needs probe data from at least two classes.")
        mean = data.features.mean(0)
        axes, coordinates, spreads = _principal_axes(
            data.features - mean, self.components, data.seed
        )
        weight = torch.zeros(data.classes, len(mean))
        bias = torch.full((data.classes,), -torch.inf)
        if not len(spreads):  # Constant features: only the classes' frequencies are left.
            bias[present] = counts.log()
            return {"weight": weight, "bias": bias, "converged": torch.tensor(True)}

        scale = (spreads**2 + 0.3 * spreads[-1] ** 2).rsqrt()
        solver = LogisticRegression(max_iter=self.max_iter)
        # A weight of C on every input poses the same problem as the argument C, which
        # scikit-learn 1.10 deprecates for one that earlier versions lack.
        weights = torch.full((len(coordinates),), float(self.C))
        # On problems this small, BLAS threads cost more than they save.
        with warnings.catch_warnings(), threadpool_limits(1, "blas"):
            warnings.simplefilter("ignore", ConvergenceWarning)
            solver.fit((coordinates * scale).numpy(), data.labels.numpy(), weights.numpy())
        coefficients, intercepts = torch.tensor(solver.coef_), torch.tensor(solver.intercept_)
        named = present[1:] if len(present) == 2 else present  # A binary fit has one row.
        weight[named] = (coefficients.float() * scale) @ axes.T
        bias[present] = 0
        bias[named] = intercepts.float() - weight[named] @ mean
        converged = torch.tensor(bool(solver.n_iter_.max() < self.max_iter))
        return {"weight": weight, "bias": bias, "converged": converged}


@dataclass
class Logit(_Affine):
    """Ridge regression on the model's own logits. It covers every class and needs no labels.

    The penalty is chosen by generalised cross-validation.
    """

    components: int = 2048
    uses_labels = False

    def __post_init__(self) -> None:
        _require_positive(components=self.components)

    def fit(self, data: ProbeData) -> dict[str, Tensor]:
        rows, mean = len(data.features), data.features.mean(0)
        targets = data.logits - data.logits.mean(1, keepdim=True)
        offset = targets.mean(0)
        targets = targets - offset
        axes, coordinates, spreads = _principal_axes(
            data.features - mean, self.components, data.seed
        )
        if not len(spreads):
            return {"weight": torch.zeros(data.classes, len(mean)), "bias": offset}
        projections = (coordinates / spreads).T @ targets / rows
        explained = projections.double().square().sum(1)
        penalties = spreads.square().mean() * torch.logspace(-6, 3, 28)
        kept = (spreads**2 / (spreads**2 + penalties[:, None])).double()
        unexplained = (targets.double().square().sum() / rows - explained.sum()).clamp(min=0)
        residual = unexplained + (1 - kept) ** 2 @ explained
        freedom = (1 - (1 + kept.sum(1)) / rows).clamp(min=1 / rows)
        shrinkage = kept[(residual / freedom**2).argmin()].float()
        weight = (axes @ (projections * (shrinkage / spreads)[:, None])).T.contiguous()
        return {"weight": weight, "bias": offset - weight @ mean}


@dataclass
class NearestNeighbours:
    """The votes of the `k` nearest probe inputs (Baldock et al. 2021).

    Each class present gets half a vote more, so that γ stays finite. Of classes with equal votes,
    the one with the nearest neighbour wins.
    """

    k: int = 30

    def __post_init__(self) -> None:
        _require_positive(k=self.k)

    def fit(self, data: ProbeData) -> dict[str, Tensor]:
        mean = data.features.mean(0)
        points = data.features - mean
        return {
            "mean": mean,
            "points": points,
            "squares": points.square().sum(1),
            "labels": data.labels,
            "prior": 0.5 * (torch.bincount(data.labels, minlength=data.classes) > 0),
        }

    def scores(self, state: Mapping[str, Tensor], features: Tensor) -> Tensor:
        k = min(self.k, len(state["labels"]))
        distances = state["squares"] - 2 * (features - state["mean"]) @ state["points"].T
        voters = state["labels"][distances.topk(k, largest=False).indices]
        votes = state["prior"].repeat(len(features), 1)
        votes.scatter_add_(1, voters, torch.ones_like(voters, dtype=votes.dtype))
        closeness = torch.linspace(0.01, 0.001, k).to(votes).expand_as(voters)
        return (votes + torch.zeros_like(votes).scatter_reduce_(1, voters, closeness, "amax")).log()
