"""Chooses the strengths at which to look for each curve's first flip.

The class often comes back, so a grid alone misses narrow flips. Between two points, the leader's
lead is taken to wander as a Brownian bridge. With leads a and b at the ends of a stretch of width
w, and a variance v for each unit of width, it touches zero with a chance of exp(−2ab / (v·w)). The
stretches with the highest chance are halved first. That only chooses points, and proves nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.curves.batch import Curves
from rayprobe.rays.geometry import classify
from rayprobe.rays.search import Search
from rayprobe.rays.vectors import starts_of_runs

_SPLITS_PER_ROUND = 3
_LEAST_GRID_COLUMNS = 4  # Fewer would leave the batches of a small model nearly empty.


@dataclass(frozen=True)
class Seen:
    """Evaluated points, in order of their curve and then of ε."""

    rows: Tensor
    eps: Tensor
    logits: Tensor

    def joined(self, other: "Seen") -> "Seen":
        rows = torch.cat([self.rows, other.rows])
        eps = torch.cat([self.eps, other.eps])
        by_eps = eps.argsort(stable=True)
        order = by_eps[rows[by_eps].argsort(stable=True)]
        return Seen(rows[order], eps[order], torch.cat([self.logits, other.logits])[order])


class CurveSearch:
    """A `Searcher` for one batch. It starts from the points that were `given`, and keeps all."""

    def __init__(self, curves: Curves, given: Seen, tries_every_step: bool) -> None:
        self._curves = curves
        self._given = given
        self._is_exhaustive = curves.has_whole_steps & tries_every_step
        self.seen = Seen(curves.rows, torch.zeros_like(curves.ends), curves.clean)
        self.seen = self.seen.joined(given)
        self._other_ways = curves.other_ways()
        self._spare = torch.full((len(curves),), curves.effort.extra_points)

    def is_exhaustive(self, row: int) -> bool:
        return bool(self._is_exhaustive[row])

    def sweep(self, search: Search) -> None:
        search.add(self._given.rows, self._given.eps, self._given.logits)
        self._along_the_grid(search)
        while True:
            rows, eps = self._next_points()
            if not len(rows):
                return
            self._evaluate(search, rows, eps)

    def settle(self, search: Search) -> None:
        """A proof may have found a flip that no point shows. The ladder needs one on each side."""
        rows = search.proof.arrived.nonzero()[:, 0]
        margins, _ = search.arrivals()
        step = self._curves.tolerance(rows, margins[rows])
        before = torch.maximum(margins[rows] - step, margins[rows] / 2)
        after = torch.minimum(margins[rows] + step, self._curves.ends[rows])
        self._evaluate(search, rows.repeat(2), torch.cat([before, after]))

    def _evaluate(self, search: Search, rows: Tensor, eps: Tensor) -> None:
        logits = self._curves.logits(rows, eps)
        search.add(rows, eps, logits)
        self.seen = self.seen.joined(Seen(rows, eps, logits))

    def _first_flips(self) -> Tensor:
        seen = self.seen
        has_flipped = classify(seen.logits) != self._curves.prediction[seen.rows]
        none = torch.full_like(self._curves.ends, torch.inf)
        return none.scatter_reduce(0, seen.rows[has_flipped], seen.eps[has_flipped], "amin")

    def _breaking_points(self) -> Tensor:
        """For each way, the nearer of its own first flip and that of its other way."""
        flips = self._first_flips()
        return torch.minimum(flips, flips[self._other_ways])

    def _along_the_grid(self, search: Search) -> None:
        """In rising order, and no further than each curve's first flip."""
        curves = self._curves
        points = torch.full_like(curves.ends, curves.effort.grid)
        points = points.minimum(curves.ends).where(curves.has_whole_steps, points)
        points = curves.ends.where(self._is_exhaustive, points).ceil()
        columns = _LEAST_GRID_COLUMNS if curves.effort.grid > 1 else 1
        for places in torch.arange(1, int(points.max()) + 1).split(columns):
            rows = curves.rows.repeat_interleave(len(places))
            fractions = places.repeat(len(curves)) / points[rows]
            eps = curves.snapped(rows, fractions * curves.ends[rows])
            is_wanted = (fractions <= 1) & (eps < self._first_flips()[rows])
            is_wanted &= ~self._was_given(rows, eps)
            self._evaluate(search, rows[is_wanted], eps[is_wanted])

    def _was_given(self, rows: Tensor, eps: Tensor) -> Tensor:
        given = self._given.eps.view(len(self._curves), -1)
        return torch.isclose(given[rows], eps[:, None]).any(1)

    def _next_points(self) -> tuple[Tensor, Tensor]:
        """The middle of each first flip's bracket, and of the riskiest stretches before it."""
        seen = self.seen
        rows = seen.rows[:-1]
        low = seen.eps[:-1]
        high = seen.eps[1:]
        first_flips = self._first_flips()[rows]
        is_stretch = (rows == seen.rows[1:]) & (high > low) & (high <= first_flips)
        is_wide = is_stretch & (high - low > self._curves.tolerance(rows, low))
        is_bracket = is_wide & (high == first_flips)

        could_matter = low < self._breaking_points()[rows]
        risks = self._risks(is_stretch).where(is_wide & ~is_bracket & could_matter, 0)
        allowed = self._spare[rows].clamp(max=_SPLITS_PER_ROUND)
        is_risky = (risks > self._curves.effort.least_risk) & (_ranks(rows, risks) < allowed)
        self._spare -= rows[is_risky].bincount(minlength=len(self._curves))

        chosen = is_bracket | is_risky
        return rows[chosen], self._curves.snapped(rows[chosen], (low + high)[chosen] / 2)

    def _risks(self, is_stretch: Tensor) -> Tensor:
        """For each point and the next, the chance of a flip between them."""
        seen = self.seen
        rows = seen.rows[:-1]
        leads = self._curves.lead(seen.rows, seen.logits).nan_to_num(nan=0, posinf=0, neginf=0)
        widths = seen.eps.diff().where(is_stretch, 0)
        squares = leads.diff().square().where(is_stretch, 0)

        def by_curve(values: Tensor) -> Tensor:
            return torch.zeros_like(self._curves.ends).index_add(0, rows, values)[rows]

        variance = by_curve(squares) / by_curve(widths)
        return (-2 * leads[:-1] * leads[1:] / (variance * widths)).exp().nan_to_num(nan=0)


def _ranks(rows: Tensor, values: Tensor) -> Tensor:
    """Of each value among those of its row, from 0 for the highest. `rows` are in order."""
    by_value = values.argsort(descending=True, stable=True)
    order = by_value[rows[by_value].argsort(stable=True)]
    places = torch.arange(len(rows))
    firsts = places.where(starts_of_runs(rows), 0).cummax(0).values
    ranks = torch.empty_like(places)
    ranks[order] = places - firsts
    return ranks
