"""A batch of rays x + εu, and the grids of ε that are laid along them."""

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat, unit_in
from rayprobe.rays.vectors import like, norms, per_row

NOT_FINITE = -2
"""The class of a point whose logits are not finite."""


def classify(logits: Tensor) -> Tensor:
    return logits.argmax(1).where(logits.isfinite().all(1), NOT_FINITE)


def lead(logits: Tensor, leader: Tensor, target: Tensor | None) -> Tensor:
    """Positive until the class has left `leader`, or until `target` leads all others."""
    own = (leader if target is None else target.expand(len(logits))).to(logits.device)[:, None]
    ahead = logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).amax(1)
    return ahead if target is None else -ahead


def default_grid(network: Network) -> int:
    return 24 if network.is_heavy else 96


def grid(points: int) -> Tensor:
    """Fractions of the range: half evenly spaced, half spread over three orders of magnitude."""
    even = torch.linspace(0, 1, points // 2 + 1, dtype=torch.float64)[1:]
    spread = torch.logspace(-3, 0, points - points // 2 + 1, dtype=torch.float64)[:-1]
    return torch.cat([even, spread]).unique()


class Rays:
    """Rows index the rays. Every ε is float64 on the CPU, whatever the model runs in.

    ε is measured by the threat. Rounding follows Euclidean lengths in the input's own units, so
    `stride` converts the one to the other.
    """

    def __init__(
        self, network: Network, threat: Threat, x: Tensor, u: Tensor, clean: Tensor
    ) -> None:
        """`clean` holds the logits at ε = 0."""
        self.network = network
        self.threat = threat
        self.clean = clean.double()
        self.prediction = clean.argmax(1)
        working = torch.promote_types(network.dtype, torch.float32)
        self.x = network.place(x).to(working)
        self.u = unit_in(threat, u)
        self._working_u = like(self.u, self.x)
        self._norm = norms(self.x).cpu().double()
        self.stride = norms(self.u)

    def __len__(self) -> int:
        return len(self.x)

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self))

    def tolerance(self, rows: Tensor, eps: Tensor) -> Tensor:
        """What margins are good to."""
        return torch.maximum(1e-5 * eps, 1e-4 / self.stride[rows].clamp(min=1))

    def size(self, rows: Tensor, eps: Tensor | float) -> Tensor:
        """A bound on the length of the point at `eps`, and at least 1."""
        return 1 + self._norm[rows] + eps * self.stride[rows]

    def has_arrived(self, rows: Tensor, classes: Tensor) -> Tensor:
        """Whether each class is one that ends its ray's margin."""
        target = self.threat[rows].target
        if target is None:
            return classes != self.prediction[rows]
        return (classes == target) | (classes == NOT_FINITE)

    def lead(self, rows: Tensor, logits: Tensor) -> Tensor:
        return lead(logits, self.prediction[rows], self.threat[rows].target)

    def unclipped(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        if dtype == torch.float64 != self.x.dtype:
            x = self.x[rows].cpu().double()
            u = self.u[rows]
        else:
            x = self.x[rows]
            u = self._working_u[rows]
        return x.addcmul_(like(per_row(eps, x), x), u)

    def at(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return self.threat.clip(self.unclipped(rows, eps, dtype))

    def logits(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        size = self.network.batch_size
        batches = zip(rows.split(size), eps.split(size), strict=True) if len(rows) else ()
        parts = [self.network.logits(self.at(*batch, dtype), dtype) for batch in batches]
        return torch.cat([torch.empty(0, self.network.classes), *parts]).double()

    def realised(self, eps: Tensor) -> Tensor:
        """The distance that each ray has moved at its own `eps`."""
        if not self.threat.box:
            return eps.clone()
        moved = self.at(self.rows, eps, torch.float64).cpu() - self.x.cpu()
        return self.threat.distance(moved).where(eps.isfinite(), eps)
