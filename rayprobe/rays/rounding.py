"""The allowance for rounding, which belongs to one ray and one pair of classes."""

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.geometry import Rays
from rayprobe.rays.vectors import like, unit

FLOAT64_GAIN = 2.0**-24  # Of float64's 29 extra bits, five are kept as a further reserve.
_ULP = 2.0**-24
_SAFETY = 3
_RATIO = 4  # Between the lengths at which errors are measured.


def _errors(network: Network, level: int) -> Tensor:
    """Float32's largest error in each logit, at fixed random points of one length."""
    if ("rounding", level) not in network.learnt:
        shape = (4 if network.is_heavy else 24, *network.example.shape)
        points = _RATIO**level * unit(
            torch.randn(shape, generator=torch.Generator().manual_seed(level))
        )
        exact = network.logits(points, torch.float64)
        errors = (network.logits(points, torch.float32) - exact).abs() + _ULP * exact.abs()
        errors = errors.where(errors.isfinite(), 64 * _ULP * exact.abs()).nan_to_num(0, 0).amax(0)
        # A class whose few samples were lucky gets the typical error of those that are in play.
        typical = errors[exact.topk(2).indices].median()
        network.learnt["rounding", level] = errors.clamp(min=typical)
    return network.learnt["rounding", level]


class Allowance:
    """Predicted from the network alone, then audited on each ray. No ray affects another's."""

    def __init__(self, rays: Rays) -> None:
        self._rays = rays
        self._boost = torch.ones(len(rays), dtype=torch.float64)

    def slack(self, rows: Tensor, eps: Tensor, leader: Tensor) -> Tensor:
        """In float32, on the leader's lead over each class, anywhere up to `eps`."""
        rays = self._rays
        size = rays.size(rows, eps).clamp(max=1e30)
        below = (size.log() / torch.tensor(_RATIO).log()).floor().long()
        share = (size / _RATIO ** below.double() - 1) / (_RATIO - 1)
        levels, place = below.unique(return_inverse=True)
        low, high = (
            torch.stack([_errors(rays.network, level + up) for level in levels.tolist()])[place]
            for up in (0, 1)
        )
        errors = torch.maximum(
            low.lerp(high, like(share, low)[:, None]), 2 * _ULP * rays.clean[rows].abs()
        )
        return _SAFETY * self._boost[rows, None] * (errors + errors.gather(1, leader[:, None]))

    def audit(self, rows: Tensor, eps: Tensor, share: float = 0.5) -> Tensor:
        """The rays whose true error at `eps` is over `share` of their allowance, which
        is raised."""
        rays = self._rays
        leader = self._rays.prediction[rows]
        errors = rays.logits(rows, eps, torch.float32) - rays.logits(rows, eps, torch.float64)
        in_leads = (errors - errors.gather(1, leader[:, None])).abs()
        used = (
            (in_leads / self.slack(rows, eps, leader))
            .where(in_leads != 0, 0)
            .nan_to_num(1e6, 1e6)
            .amax(1)
        )
        failed = used > share
        self._boost[rows[failed]] *= 8 * used[failed]
        return rows[failed]
