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


def _standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The features with no unit of their own, their means, and the factor on each; 0 if constant.

    The deviation alone would magnify a unit that seldom fires, so its range has an equal say.
    """
    mean = features.mean(0)
    (low, high) = (features.amin(0), features.amax(0))
    centred = features - mean
    width = high - low
    varies = width > 1e-6 * torch.maximum(low.abs(), high.abs())
    centred *= (1 / width).where(varies, 0)
    deviation = torch.linalg.vector_norm(centred, dim=0) / len(centred) ** 0.5
    factor = deviation.rsqrt().where(varies, 0)
    return centred.mul_(factor), mean, (factor / width).where(varies, 0)


def _principal_axes(centred: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Up to `count` leading axes as columns, the rows' coordinates on them, and their spreads."""
    rows, width = centred.shape
    basis = None
    coordinates = centred
    if width > 1.5 * count:
        # Sums of random groups of rows lie mostly in the span of the leading axes.
        groups = torch.randperm(rows, generator=torch.Generator().manual_seed(seed)) % count
        sums = centred.new_zeros(min(count, rows), width).index_add_(0, groups, centred)
        basis = torch.linalg.qr(sums.T).Q
        coordinates = centred @ basis
    variances, axes = torch.linalg.eigh((coordinates.T @ coordinates).double() / rows)
    kept = variances > 1e-6 * variances[-1].clamp(min=1e-30)
    axes = axes[:, kept].float()
    spreads = variances[kept].sqrt().float()
    return axes if basis is None else basis @ axes, coordinates @ axes, spreads


def _affine(weight: Tensor, bias: Tensor, axes: Tensor, mean: Tensor) -> dict[str, Tensor]:
    """`weight` reads coordinates on `axes`.

    The two are multiplied out unless that takes more room.
    """
    if len(weight) * len(axes) > weight.numel() + axes.numel() > 0:
        return {
            "weight": weight.contiguous(),
            "bias": bias,
            "axes": axes.contiguous(),
            "mean": mean,
        }
    whole = weight @ axes.T
    return {"weight": whole, "bias": bias - whole @ mean}


class _Affine:
    """Keeping a probe one affine map keeps its γ piecewise linear along a ray."""

    def scores(self, state: Mapping[str, Tensor], features: Tensor) -> Tensor:
        weight = state["weight"]
        if "axes" in state:
            features = (features - state["mean"]) @ state["axes"]
        # With few classes and many features, this order is nearly three times as fast on a CPU.
        return (weight @ features.T).T + state["bias"]


@dataclass
class Logistic(_Affine):
    """Multinomial logistic regression on the labels.

    It is fitted on partly whitened principal components, where the solver converges in a few
    dozen steps, and folded back into one map on the raw features.
    """

    C: float = 3.0
    components: int = 768
    max_iter: int = 300
    own_head: bool = True

    def __post_init__(self) -> None:
        _require_positive(C=self.C, components=self.components, max_iter=self.max_iter)

    def fit(self, data: ProbeData) -> dict[str, Tensor]:
        present, counts = data.labels.unique(return_counts=True)
        if len(present) < 2:
            raise RayprobeError("A logistic probe needs probe data from at least two classes.")
        features, mean, factor = _standardised(data.features)
        axes, coordinates, spreads = _principal_axes(features, self.components, data.seed)
        weight = torch.zeros(data.classes, len(spreads))
        bias = torch.full((data.classes,), -torch.inf)
        if not len(spreads):  # Constant features: only the classes' frequencies are left.
            bias[present] = counts.log()
            return _affine(weight, bias, axes, mean) | {"converged": torch.tensor(True)}

        scale = (spreads**2 + 0.3 * spreads[-1] ** 2).rsqrt()
        solver = LogisticRegression(max_iter=self.max_iter)
        # A weight of C on every input poses the same problem as the argument C, which
        # scikit-learn 1.10 deprecates for one that earlier versions lack.
        weights = torch.full((len(coordinates),), float(self.C))
        # On problems this small, BLAS threads cost more than they save.
        with warnings.catch_warnings(), threadpool_limits(1, "blas"):
            warnings.simplefilter("ignore", ConvergenceWarning)
            solver.fit((coordinates * scale).numpy(), data.labels.numpy(), weights.numpy())
        coefficients = torch.tensor(solver.coef_)
        intercepts = torch.tensor(solver.intercept_)
        named = present[1:] if len(present) == 2 else present  # A binary fit has one row.
        weight[named] = coefficients.float() * scale
        bias[present] = 0
        bias[named] = intercepts.float()
        converged = torch.tensor(bool(solver.n_iter_.max() < self.max_iter))
        return _affine(weight, bias, axes * factor[:, None], mean) | {"converged": converged}


@dataclass
class Logit(_Affine):
    """Ridge regression on the model's own logits. It covers every class and needs no labels.

    The penalty is chosen by generalised cross-validation, or on a held-out group if rows have them.
    """

    components: int = 2048
    own_head: bool = True
    uses_labels = False

    def __post_init__(self) -> None:
        _require_positive(components=self.components)

    def fit(self, data: ProbeData) -> dict[str, Tensor]:
        offset = data.logits.median(0).values
        # The median ignores masked classes, whose logits may be huge and all rounding.
        targets = (data.logits - offset).where(offset > -1e8, 0)
        targets = targets - targets.median(1, keepdim=True).values
        targets = targets - (shift := targets.mean(0))
        features, mean, factor = _standardised(data.features)
        axes, coordinates, spreads = _principal_axes(features, self.components, data.seed)
        weight = torch.zeros(data.classes, 0)
        if len(spreads):
            projections = (coordinates / spreads).T @ targets / len(targets)
            penalties = spreads.square().mean() * torch.logspace(-6, 3, 28)
            if data.groups is None or len(data.groups.unique()) < 2:
                errors = _generalised_errors(targets, projections, spreads, penalties)
            else:
                errors = _held_out_errors(
                    targets, coordinates, data.groups == data.groups[0], penalties
                )
            weight = (
                projections * (spreads / (spreads**2 + penalties[errors.argmin()]))[:, None]
            ).T
        return _affine(weight, offset + shift, axes * factor[:, None], mean)


def _generalised_errors(
    targets: Tensor, projections: Tensor, spreads: Tensor, penalties: Tensor
) -> Tensor:
    rows = len(targets)
    explained = projections.double().square().sum(1)
    kept = (spreads**2 / (spreads**2 + penalties[:, None])).double()
    unexplained = (targets.double().square().sum() / rows - explained.sum()).clamp(min=0)
    freedom = (1 - (1 + kept.sum(1)) / rows).clamp(min=1 / rows)
    return (unexplained + (1 - kept) ** 2 @ explained) / freedom**2


def _held_out_errors(
    targets: Tensor, coordinates: Tensor, held: Tensor, penalties: Tensor
) -> Tensor:
    fitted = coordinates[~held]
    variances, axes = torch.linalg.eigh(fitted.T @ fitted / len(fitted))
    moments = (fitted @ axes).T @ targets[~held] / len(fitted)
    rotated = coordinates[held] @ axes
    guesses = (rotated / (variances.clamp(min=0) + penalty) @ moments for penalty in penalties)
    return torch.stack([(guess - targets[held]).square().sum() for guess in guesses])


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
        points, mean, factor = _standardised(data.features)
        return {
            "mean": mean,
            "factor": factor,
            "points": points,
            "squares": points.square().sum(1),
            "labels": data.labels,
            "prior": 0.5 * (torch.bincount(data.labels, minlength=data.classes) > 0),
        }

    def scores(self, state: Mapping[str, Tensor], features: Tensor) -> Tensor:
        k = min(self.k, len(state["labels"]))
        distances = (
            state["squares"]
            - 2 * ((features - state["mean"]) * state["factor"]) @ state["points"].T
        )
        voters = state["labels"][distances.topk(k, largest=False).indices]
        votes = state["prior"].repeat(len(features), 1)
        votes.scatter_add_(1, voters, torch.ones_like(voters, dtype=votes.dtype))
        closeness = torch.linspace(0.01, 0.001, k).to(votes).expand_as(voters)
        return (votes + torch.zeros_like(votes).scatter_reduce_(1, voters, closeness, "amax")).log()
