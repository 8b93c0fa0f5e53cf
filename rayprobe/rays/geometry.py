"""A batch of rays x + εu, and the grids of ε that are laid along them."""

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import norms, per_row

# Past this many units an evaluation costs milliseconds, and grids are made coarser.
_HEAVY_UNITS = 500_000


def tolerance(eps: Tensor) -> Tensor:
    """What margins are good to."""
    return (1e-5 * eps).clamp(min=1e-4)


def is_heavy(network: Network) -> bool:
    return network.units > _HEAVY_UNITS


def default_grid(network: Network) -> int:
    return 24 if is_heavy(network) else 96


def grid(points: int) -> Tensor:
    """Fractions of the range: half evenly spaced, half spread over three orders of magnitude."""
    even = torch.linspace(0, 1, points // 2 + 1, dtype=torch.float64)[1:]
    spread = torch.logspace(-3, 0, points - points // 2 + 1, dtype=torch.float64)[:-1]
    return torch.cat([even, spread]).unique()


class Rays:
    """Rows index the rays. Every ε is float64 on the CPU, whatever the model runs in."""

    def __init__(
        self, network: Network, threat: Threat, x: Tensor, u: Tensor, clean: Tensor
    ) -> None:
        """`clean` holds the logits at ε = 0."""
        self.network, self.threat, self.clean = network, threat, clean.double()
        self.prediction = clean.argmax(1)
        working = torch.promote_types(network.dtype, torch.float32)
        self.x = network.place(x).to(working)
        u = u.detach().cpu().double()
        self.u = u / per_row(threat.distance(u), u)
        self._working_u = self.u.to(working).to(network.device)
        self.norm = norms(self.x).cpu().double()

    def __len__(self) -> int:
        return len(self.x)

    def unclipped(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        if dtype == torch.float64 != self.x.dtype:
            x, u = self.x[rows].cpu().double(), self.u[rows]
        else:
            x, u = self.x[rows], self._working_u[rows]
        return x.addcmul_(per_row(eps, x).to(x.dtype).to(x.device), u)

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
        moved = self.at(torch.arange(len(self)), eps, torch.float64).cpu() - self.x.cpu()
        return self.threat.distance(moved).where(eps.isfinite(), eps)
