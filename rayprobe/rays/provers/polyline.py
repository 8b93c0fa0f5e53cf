"""Stretches of rays, held exactly as the values of a layer at the points where they bend."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.graph.kernels import as_rows, between_rows
from rayprobe.graph.rules.base import Band
from rayprobe.rays.vectors import like, starts_of_runs


@dataclass
class Polyline:
    """Points in order of `owner` and then of `eps`.

    The invariant: between two neighbours that are `joined`, every value is linear in ε. A run of
    joined points is a strand.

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

    def _change_rows(self, function: Callable[[Tensor], Tensor]) -> None:
        """Applies `function` to every value, as a matrix with one row for each point."""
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

        # Each point, old or new, lies `weight` of the way from the old point `left` to the next.
        left = torch.cat([torch.arange(len(self)), after[inside]])
        weight = torch.cat([torch.zeros_like(self.eps), fraction[inside]])
        by_weight = weight.argsort(stable=True)
        order = by_weight[left[by_weight].argsort(stable=True)]
        distinct = order[starts_of_runs(left[order]) | starts_of_runs(weight[order])]
        left = left[distinct]
        weight = weight[distinct]

        right = (left + 1).clamp(max=len(self) - 1)
        eps = self.eps[left].lerp(self.eps[right], weight)
        owner = self.owner[left]
        joined = self.joined[left]
        place_in_ray = torch.arange(len(left)) - torch.searchsorted(owner, owner)
        last_kept = (place_in_ray == quota).nonzero()[:, 0] - 1
        ends[owner[last_kept]] = eps[last_kept]
        joined[last_kept] = False

        kept = place_in_ray < quota
        left = left[kept]
        weight = weight[kept]
        self._change_rows(lambda rows: between_rows(rows, left, weight))
        self.owner = owner[kept]
        self.eps = eps[kept]
        self.joined = joined[kept]
        return bool(weight.any())

    def cells(self, pieces: int) -> Tensor:
        """Covers the strands with cells of up to so many pieces, each as a row of its points.

        A cell that is shorter than the others repeats its last point.
        """
        points = torch.arange(len(self))
        strand_lasts = (~self.joined).nonzero()[:, 0]
        strand_firsts = torch.cat([strand_lasts.new_zeros(1), strand_lasts[:-1] + 1])
        strand = torch.searchsorted(strand_lasts, points)

        # A strand's cells are equally long, since the longest would decide whether they hold.
        strand_pieces = (strand_lasts - strand_firsts).clamp(min=1)
        strand_cells = (strand_pieces / pieces).ceil()
        spans = (strand_pieces / strand_cells).ceil().long()

        begins_a_cell = (points - strand_firsts[strand]) % spans[strand] == 0
        firsts = points[begins_a_cell & self.joined]
        lasts = torch.minimum(firsts + spans[strand[firsts]], strand_lasts[strand[firsts]])
        return torch.minimum(firsts[:, None] + torch.arange(int(spans.max()) + 1), lasts[:, None])

    def bands(self, cells: Tensor) -> dict[int, Band]:
        """By node, a band that holds the polyline on each cell.

        A polyline strays furthest from its chord at one of its points, so these are exact.
        """
        eps = self.eps[cells]
        along = ((eps - eps[:, :1]) / (eps[:, -1:] - eps[:, :1])).nan_to_num(0)
        mixtures = torch.stack([1 - along, along], 2)
        bands = {}
        for index, value in self.values.items():
            rows, restore = as_rows(value)
            points = rows.index_select(0, cells.flatten().to(rows.device)).unflatten(0, cells.shape)
            ends = torch.stack([points[:, 0], points[:, -1]], 1)
            gaps = points.baddbmm_(like(mixtures, rows), ends, alpha=-1)  # Less the chord.
            below = gaps.amin(1).neg_().relu_()
            above = gaps.amax(1).relu_()
            bands[index] = Band.around(
                restore(ends[:, 0]), restore(ends[:, 1]), restore(below), restore(above)
            )
        return bands

    def keep(self, cells: Tensor) -> None:
        """Keeps only these cells, each as a strand of its own."""
        is_no_repeat = starts_of_runs(cells)
        points = cells[is_no_repeat]
        self._change_rows(lambda rows: rows.index_select(0, points.to(rows.device)))
        self.owner = self.owner[points]
        self.eps = self.eps[points]
        self.joined = (cells < cells[:, -1:])[is_no_repeat]
