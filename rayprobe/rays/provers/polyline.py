"""Stretches of rays, held exactly as the values of a layer at the points where they bend."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.graph.kernels import as_rows, between_rows
from rayprobe.graph.rules.base import Band
from rayprobe.rays.vectors import like


@dataclass
class Polyline:
    """Points in order of `owner` and then of `eps`.

    The invariant: between two neighbours that are `joined`, every value is linear in ε.

    Attributes:
        owner: The ray of each point, by its place in the batch.
        joined: For each point, whether the next one continues its strand.
        values: By node, with one row for each point.
    """

    owner: Tensor
    eps: Tensor
    joined: Tensor
    values: dict[int, Tensor]

    def __len__(self) -> int:
        return len(self.eps)

    def _map(self, function: Callable[[Tensor], Tensor]) -> None:
        for index, value in self.values.items():
            rows, restore = as_rows(value)
            self.values[index] = restore(function(rows))

    def insert(self, after: Tensor, fraction: Tensor, quota: int, ends: Tensor) -> bool:
        """Adds points at `fraction` of the way past the points `after`; false if none is new.

        A ray keeps only its first `quota` points. Where that cuts it short, `ends` is lowered.
        """
        inside = (fraction > 0) & (fraction < 1)
        if not inside.any():
            return False
        left = torch.cat([torch.arange(len(self)), after[inside]])
        weight = torch.cat([torch.zeros_like(self.eps), fraction[inside]])
        order = weight.argsort(stable=True)
        order = order[left[order].argsort(stable=True)]
        left = left[order]
        weight = weight[order]
        distinct = (left.diff(prepend=left[:1] - 1) != 0) | (weight.diff(prepend=weight[:1]) != 0)
        left = left[distinct]
        weight = weight[distinct]

        owner = self.owner[left]
        joined = self.joined[left]
        eps = self.eps[left].lerp(self.eps[(left + 1).clamp(max=len(self) - 1)], weight)
        rank = torch.arange(len(left)) - torch.searchsorted(owner, owner)
        if (cut_off := (rank == quota).nonzero()[:, 0]).numel():
            ends[owner[cut_off]] = eps[cut_off - 1]
            joined[cut_off - 1] = False
            left, weight, owner, joined, eps = (
                part[rank < quota] for part in (left, weight, owner, joined, eps)
            )
        self._map(lambda rows: between_rows(rows, left, weight))
        self.owner = owner
        self.eps = eps
        self.joined = joined
        return bool(weight.any())

    def cells(self, pieces: int) -> Tensor:
        """Rows of `pieces` + 1 points that cover the strands. A short one repeats its last."""
        points = torch.arange(len(self))
        lasts = (~self.joined).nonzero()[:, 0]
        strand = torch.searchsorted(lasts, points)
        firsts = torch.cat([lasts.new_zeros(1), lasts[:-1] + 1])
        # A strand's cells are equally long, since the longest would decide whether they hold.
        lengths = (lasts - firsts).clamp(min=1)
        spans = (lengths / (lengths / pieces).ceil()).ceil().long()
        starts = points[((points - firsts[strand]) % spans[strand] == 0) & self.joined]
        ends = torch.minimum(starts + spans[strand[starts]], lasts[strand[starts]])
        return torch.minimum(starts[:, None] + torch.arange(int(spans.max()) + 1), ends[:, None])

    def bands(self, cells: Tensor) -> dict[int, Band]:
        """A polyline strays furthest from its chord at one of its points, so these are exact."""
        eps = self.eps[cells]
        along = ((eps - eps[:, :1]) / (eps[:, -1:] - eps[:, :1])).nan_to_num(0)
        bands = {}
        for index, value in self.values.items():
            rows, restore = as_rows(value)
            gaps = rows.index_select(0, cells.flatten().to(rows.device)).unflatten(0, cells.shape)
            ends = torch.stack([gaps[:, 0], gaps[:, -1]], 1)
            gaps.baddbmm_(like(torch.stack([1 - along, along], 2), rows), ends, alpha=-1)
            below = gaps.amin(1).neg_().relu_()
            above = gaps.amax(1).relu_()
            bands[index] = Band.around(*map(restore, (ends[:, 0], ends[:, 1], below, above)))
        return bands

    def keep(self, cells: Tensor) -> None:
        """Only these cells, each as a strand of its own."""
        fresh = cells.diff(prepend=cells[:, :1] - 1) != 0
        points = cells[fresh]
        self._map(lambda rows: rows.index_select(0, points.to(rows.device)))
        self.owner = self.owner[points]
        self.eps = self.eps[points]
        self.joined = (cells < cells[:, -1:])[fresh]
