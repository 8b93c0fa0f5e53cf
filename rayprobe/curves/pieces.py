"""Proves curves that are made of straight pieces, by handing each piece to the provers as a ray.

The invariant is that of `Proof`: a curve's `reach` moves only over pieces, or the first part of
one, that were proved in order from its start. A piece is taken for a ray only if the corruption
itself lies on that ray, at the points that are checked.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rayprobe.curves.batch import Curves
from rayprobe.curves.corrupter import Corrupter
from rayprobe.rays.geometry import Rays, ahead_by
from rayprobe.rays.measure import GridSearch, measure
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Box, Threat
from rayprobe.rays.vectors import as_matrix, norms, per_row

_NO_SEARCH = GridSearch(torch.empty(0, dtype=torch.float64), solves=False)
_CHECKED_AT = (0.381966, 1.0)  # Shares of a piece. The first falls on no symmetry of a pattern.
_ROUNDING = 16 * torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class _Pieces:
    """For some curves, the ray `start` + (ε − `low`)·`slope`, for ε from `low` to `high`."""

    rows: Tensor
    low: Tensor
    high: Tensor
    start: Tensor
    slope: Tensor
    box: Box | None

    def __getitem__(self, places: Tensor) -> "_Pieces":
        parts = (self.rows, self.low, self.high, self.start, self.slope)
        rows, low, high, start, slope = (part[places] for part in parts)
        return _Pieces(rows, low, high, start, slope, self.box)


@dataclass(frozen=True)
class PieceProver:
    """A `RayProver` for curves. It goes no further than the flip that the search has seen."""

    curves: Curves
    provers: Provers

    def before_the_search(self, proof: Proof) -> None:
        """It needs the search's horizon, since each piece is another call of the provers."""

    def after_the_search(self, search: Search, horizon: Tensor) -> None:
        for corrupter, rows in self.curves.by_corrupter(self.curves.rows):
            if corrupter.corruption.line is not None:
                for pieces in self._lines(corrupter, rows, horizon):
                    self._prove(search, pieces)
            elif corrupter.corruption.corners is not None:
                self._from_corner_to_corner(search, rows, horizon, corrupter.corruption.corners)

    def _lines(self, corrupter: Corrupter, rows: Tensor, horizon: Tensor) -> list[_Pieces]:
        """A box holds for a whole batch, so a curve that meets its own ceiling goes alone."""
        curves = self.curves
        line = corrupter.line(curves.x[rows], curves.samples(rows))
        signs = torch.tensor([curves.ways[row].sign for row in rows.tolist()])
        slope = line.slope.cpu().double() * per_row(signs, line.slope)
        box = corrupter.pixels if corrupter.corruption.on_pixels else curves.threat.box
        start = curves.x[rows].cpu().double()
        whole = _Pieces(rows, torch.zeros_like(horizon[rows]), horizon[rows], start, slope, box)
        if line.ceiling is None:
            return [whole]

        floor, top = (torch.as_tensor(end).double() for end in box or (-torch.inf, torch.inf))
        ceilings = line.ceiling.cpu().double().maximum(start)
        is_alone = as_matrix((slope > 0) & (ceilings < top)).any(1)
        batches = [whole[~is_alone]]
        for place in is_alone.nonzero():
            ceiling = ceilings[int(place)]
            batches.append(replace(whole[place], box=(floor.expand(ceiling.shape), ceiling)))
        return batches

    def _from_corner_to_corner(
        self, search: Search, rows: Tensor, horizon: Tensor, spacing: float
    ) -> None:
        curves = self.curves
        low = torch.zeros_like(horizon)
        while len(rows):
            corner = (low[rows] + spacing).minimum(curves.ends[rows])
            start = curves.at(rows, low[rows], torch.float64)
            change = curves.at(rows, corner, torch.float64) - start
            slope = change / per_row(corner - low[rows], change)
            high = corner.minimum(horizon[rows])
            self._prove(search, _Pieces(rows, low[rows], high, start, slope, None))

            low[rows] = corner
            proof = search.proof
            rows = rows[
                (proof.reach[rows] >= corner) & ~proof.arrived[rows] & (corner < horizon[rows])
            ]

    def _prove(self, search: Search, pieces: _Pieces) -> None:
        network = self.curves.network
        if len(pieces.rows):
            pieces = pieces[self._are_straight(pieces)]
        is_still = norms(pieces.slope) == 0  # As when a blank picture is shifted.
        search.proof.reach[pieces.rows[is_still]] = pieces.high[is_still]
        pieces = pieces[~is_still]
        if not len(pieces.rows):
            return
        start = network.place(pieces.start)
        logits = self.curves.clean[pieces.rows]
        if pieces.low.any():
            logits = network.logits(start).double()
        is_ahead = ahead_by(logits, self.curves.prediction[pieces.rows]) > 0
        pieces = pieces[is_ahead]
        if not len(pieces.rows):
            return

        # A ray's own ε is a length, and each unit of strength moves it by this much.
        speeds = norms(pieces.slope)
        ends = speeds * (pieces.high - pieces.low)
        rays = Rays(
            network, Threat(box=pieces.box), start[is_ahead], pieces.slope, logits[is_ahead]
        )
        found = measure(rays, ends, _NO_SEARCH, self.provers)
        reaches = (pieces.low + found.proved_to / speeds).where(found.proved_to < ends, pieces.high)
        for place, row in enumerate(pieces.rows.tolist()):
            crossings = []
            for length, new_class in found.crossings[place][:1]:
                crossings.append((float(pieces.low[place] + length / speeds[place]), new_class))
            if reaches[place] > pieces.low[place]:
                search.proof.recall(row, float(reaches[place]), crossings)

    def _are_straight(self, pieces: _Pieces) -> Tensor:
        """A plugin may declare a curve straight that is not. It then stays bracketed."""
        is_straight = torch.ones(len(pieces.rows), dtype=torch.bool)
        for share in _CHECKED_AT:
            along = share * (pieces.high - pieces.low)
            change = per_row(along, pieces.slope) * pieces.slope
            on_the_ray = Threat(box=pieces.box).clip(pieces.start + change)
            on_the_curve = self.curves.at(pieces.rows, pieces.low + along, torch.float64)
            size = as_matrix(pieces.start.abs() + change.abs()).amax(1)
            gaps = as_matrix(on_the_curve - on_the_ray).abs().amax(1)
            is_straight &= gaps <= _ROUNDING * size * (1 + pieces.high / (pieces.high - pieces.low))
        return is_straight
