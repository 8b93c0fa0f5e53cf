"""A batch of rays x + εu, and the grids of ε that are laid along them."""

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat, unit_in
from rayprobe.rays.vectors import like, norms, per_row

NOT_FINITE = -2
"""The class of a point whose logits are not finite."""

NO_CLASS = -1

USUAL_TOLERANCE = 1e-4
"""What a margin of ordinary size is good to, as a Euclidean length in the input's units."""

# The tolerance stays between these shares of the margin, so that it means something in any units.
_FINEST_SHARE = 1e-5
_COARSEST_SHARE = 1e-3
LEAST_TOLERANCE = 1e-25
"""The tolerance at ε = 0, which only keeps searches from going on for ever."""


def classify(logits: Tensor) -> Tensor:
    return logits.argmax(1).where(logits.isfinite().all(1), NOT_FINITE)


def without_class(logits: Tensor, k: Tensor) -> Tensor:
    """The logits with each row's class `k` put out of the running."""
    return logits.scatter(1, k[:, None], -torch.inf)


def ahead_by(logits: Tensor, k: Tensor) -> Tensor:
    """How far each row's class `k` is ahead of the best other class."""
    k = k.to(logits.device).expand(len(logits))
    return logits.gather(1, k[:, None])[:, 0] - without_class(logits, k).amax(1)


def lead(logits: Tensor, leader: Tensor, target: Tensor | None) -> Tensor:
    """Positive until the class has left `leader`, or until `target` leads all others."""
    if target is None:
        return ahead_by(logits, leader)
    return -ahead_by(logits, target)


def grid(points: int) -> Tensor:
    """Fractions of the range: half evenly spaced, half spread over three orders of magnitude."""
    even = torch.linspace(0, 1, points // 2 + 1, dtype=torch.float64)[1:]
    spread = torch.logspace(-3, 0, points - points // 2 + 1, dtype=torch.float64)[:-1]
    return torch.cat([even, spread]).unique()


class Rays:
    """A batch of rays. Rows index them, and every ε is float64 on the CPU.

    Attributes:
        clean: The logits at ε = 0.
        prediction: The class there.
        x: The inputs as the model takes them, on its device.
        u: The directions, of length 1 in the threat's norm, in float64 on the CPU.
        stride: The Euclidean length that one unit of ε moves, in the input's own units.
    """

    is_straight = True
    """Whether they are lines. `curves/batch.py` has those that are not."""

    def __init__(
        self, network: Network, threat: Threat, x: Tensor, u: Tensor, clean: Tensor
    ) -> None:
        self._hold(network, threat, x, clean)
        self.u = unit_in(threat, u)
        self.stride = norms(self.u)
        self._working_u = like(self.u, self.x)

    def _hold(self, network: Network, threat: Threat, x: Tensor, clean: Tensor) -> None:
        self.network = network
        self.threat = threat
        self.clean = clean.double()
        self.prediction = clean.argmax(1)
        self.x = network.place(x).to(torch.promote_types(network.dtype, torch.float32))
        # An input in float64 may hold more digits than the model's own precision keeps.
        self._given_x = x.cpu() if x.dtype == torch.float64 else self.x.cpu()

    def __len__(self) -> int:
        return len(self.x)

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self))

    def exact_x(self, rows: Tensor) -> Tensor:
        """These rays' inputs as they were given, in float64 on the CPU."""
        return self._given_x[rows].double()

    @property
    def can_be_solved(self) -> bool:
        """Whether the logits are piecewise linear in ε, so that a secant meets a flip exactly."""
        return self.is_straight and self.network.piecewise_linear

    def snapped(self, rows: Tensor, eps: Tensor) -> Tensor:
        """The nearest ε at which each has a point."""
        return eps

    def tolerance(self, rows: Tensor, eps: Tensor) -> Tensor:
        """What a margin of `eps` is good to."""
        usual = USUAL_TOLERANCE / self.stride[rows].clamp(min=1)
        tolerance = usual.clamp(_FINEST_SHARE * eps, _COARSEST_SHARE * eps)
        return tolerance.clamp(min=LEAST_TOLERANCE)

    def natural_length(self, rows: Tensor) -> Tensor:
        """The ε at which each ray has moved as far as its input is long; or by 1, from zero."""
        lengths = norms(self.exact_x(rows))
        return lengths.where(lengths > 0, 1) / self.stride[rows]

    def has_arrived(self, rows: Tensor, classes: Tensor) -> Tensor:
        """Whether each class is one that ends its ray's margin."""
        target = self.threat[rows].target
        if target is None:
            return classes != self.prediction[rows]
        return (classes == target) | (classes == NOT_FINITE)

    def lead(self, rows: Tensor, logits: Tensor) -> Tensor:
        return lead(logits, self.prediction[rows], self.threat[rows].target)

    def unclipped(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The points x + εu. `dtype` is float64, or else they are at the model's precision."""
        if dtype == torch.float64 and self.x.dtype != torch.float64:
            x = self.exact_x(rows)
            u = self.u[rows]
        else:
            x = self.x[rows]
            u = self._working_u[rows]
        return x.addcmul_(like(per_row(eps, x), x), u)

    def at(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The same points, held to the threat's box."""
        return self.threat.clip(self.unclipped(rows, eps, dtype))

    def logits(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """At those points, in float64 on the CPU. Only one batch of points is held at a time."""
        if not len(rows):
            return torch.empty(0, self.network.classes, dtype=torch.float64)

        def of_a_batch(batch: slice) -> Tensor:
            return self.network.logits(self.at(rows[batch], eps[batch], dtype), dtype)

        return torch.cat(self.network.passes.over(len(rows), of_a_batch)).double()

    def realised(self, eps: Tensor) -> Tensor:
        """The distance that each ray has moved at its own `eps`."""
        if not self.threat.box:
            return eps.clone()
        moved = self.at(self.rows, eps, torch.float64).cpu() - self.exact_x(self.rows)
        return self.threat.distance(moved).where(eps.isfinite(), eps)
