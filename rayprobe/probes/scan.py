"""Lays ladders along a batch of rays. The same points serve the search for crossings."""

import numpy as np
import torch
from torch import Tensor

from rayprobe.probes.ladder import Floats, Ladder, first_zeros
from rayprobe.probes.rungs import NETWORK_RUNG, Rungs, gamma
from rayprobe.rays.geometry import NOT_FINITE, classify, grid
from rayprobe.rays.search import Search

# Multiples of a ray's own margin. Nearer to 1, a probe's rounding would decide whether it locks.
BEFORE = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
AFTER = (1.01, 1.05, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2.0)
NEVER_LOCKS = -1
NOT_SCANNED = -2

_WITHOUT_PROBES = (0.25, 0.5, 0.75, 0.9, 1.1, 1.5)
_RESCANS = 6


class Points:
    """The rungs' readings at points of the rays, in the order of evaluation."""

    def __init__(self, search: Search, rungs: Rungs) -> None:
        self._search = search
        self._rungs = rungs
        self._parts: list[tuple[Tensor, ...]] = []

    def evaluate(self, rows: Tensor, eps: Tensor, classes: Tensor | None = None) -> None:
        """`classes` overrides float32's opinion, next to a crossing that is already settled."""
        search = self._search
        size = self._search.rays.network.batch_size
        seen = []
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            logits, scores = self._rungs.scores(search.rays.at(rows[part], eps[part]))
            seen.append(logits.cpu())
            k = classify(seen[-1]) if classes is None else classes[part]
            frozen, moving = gamma(scores, search.rays.prediction[rows[part]], k)
            self._parts.append((rows[part], eps[part], k, frozen, moving))
        if seen and classes is None:
            search.add(rows, eps, torch.cat(seen))

    def evaluate_table(self, eps: Tensor) -> None:
        """`eps` has a row per ray. Entries outside the ray's range are left out."""
        wanted = (eps >= 0) & (eps <= self._search.eps_max[:, None])
        self.evaluate(wanted.nonzero()[:, 0], eps[wanted])

    def by_ray(self) -> list[tuple[Floats, ...]]:
        """Each ray's ε, classes, frozen γ and moving γ, by rising ε."""
        rows, *columns = (torch.cat(column).numpy() for column in zip(*self._parts, strict=True))
        order = np.lexsort((columns[0], rows))
        cuts = np.searchsorted(rows[order], np.arange(1, len(self._search.rays)))
        return list(zip(*(np.split(column[order], cuts) for column in columns), strict=True))


class Scan:
    """Looks along rays for `measure`, and keeps what the probes say at every point."""

    def __init__(self, rungs: Rungs) -> None:
        self._rungs = rungs
        self.ladders: list[Ladder] = []

    def sweep(self, search: Search) -> None:
        self._points = Points(search, self._rungs)
        fractions = grid(20 if search.rays.network.is_heavy else 40)
        self._points.evaluate_table(
            search.eps_max[:, None] * torch.cat([fractions.new_zeros(1), fractions])
        )
        search.narrow(every=False)

    def settle(self, search: Search) -> None:
        points = self._points
        rays = search.rays
        ratios = torch.tensor(
            BEFORE[1:] + AFTER if self._rungs.taps else _WITHOUT_PROBES, dtype=torch.float64
        )
        scanned = torch.full_like(search.eps_max, torch.inf)
        for attempt in range(_RESCANS):
            search.narrow(every=False)
            margins, _ = search.arrivals()
            # Points near a margin that was only located can reveal an earlier one.
            moved = margins < scanned - 2 * rays.tolerance(rays.rows, margins)
            if attempt and not moved.any():
                break
            scanned = margins
            points.evaluate_table(margins.where(moved, torch.nan)[:, None] * ratios)
            if attempt == 0 and self._rungs.taps and not rays.network.is_heavy:
                zeros = [first_zeros(eps, frozen[:, :-1]) for eps, _, frozen, _ in points.by_ray()]
                table = torch.tensor(np.array(zeros))
                points.evaluate_table(table.where(table > 0, torch.nan))
        search.narrow(every=True)
        search.finish()

        crossings = search.crossings()
        starts = rays.prediction.tolist()
        finest = rays.tolerance(rays.rows, 0 * search.eps_max).tolist()
        flanks = [
            (row, eps, k)
            for row, (found, end) in enumerate(zip(crossings, search.eps_max.tolist(), strict=True))
            for eps, k in _flanks(found, starts[row], end, finest[row])
        ]
        if flanks:
            rows, eps, classes = zip(*flanks, strict=True)
            points.evaluate(
                torch.tensor(rows), torch.tensor(eps, dtype=torch.float64), torch.tensor(classes)
            )
        names = (*self._rungs.taps, NETWORK_RUNG)
        self.ladders = [
            _ladder(*columns, names=names, start=start, crossings=found)
            for columns, start, found in zip(points.by_ray(), starts, crossings, strict=True)
        ]


def _flanks(
    crossings: list[tuple[float, int]], start: int, end: float, finest: float
) -> list[tuple[float, int]]:
    """A point just inside both ends of every stretch of one class, however narrow it is."""
    edges = [0.0, *(eps for eps, _ in crossings), end]
    classes = [start, *(k for _, k in crossings)]
    points = []
    for place, k in enumerate(classes if crossings else []):
        low = edges[place]
        high = edges[place + 1]
        if k == NOT_FINITE or high <= low:
            continue
        for edge, side in ((low, 1), (high, -1)):
            if 0 < edge < end:
                step = min(max(finest, 1e-5 * edge), 0.01 * edge, (high - low) / 4)
                points.append((edge + side * step, k))
    return points


def _ladder(
    eps: Floats,
    classes: Floats,
    frozen: Floats,
    moving: Floats,
    *,
    names: tuple[str, ...],
    start: int,
    crossings: list[tuple[float, int]],
) -> Ladder:
    stretch = np.searchsorted([at for at, _ in crossings], eps)
    settled = np.array([start, *(k for _, k in crossings)])[stretch]
    # A point can only disagree with the crossings by lying within rounding of one.
    kept = ((settled == classes) & (settled != NOT_FINITE)) | (eps == 0)
    kept &= np.diff(eps, prepend=-1) > 0
    finite = tuple((at, k) for at, k in crossings if k != NOT_FINITE)
    return Ladder(eps[kept], settled[kept], frozen[kept], moving[kept], names, finite)


def depth_by_ratio(ladder: Ladder, margin: float) -> Floats:
    """Depth at `BEFORE` and `AFTER` times the margin."""
    ratios = np.array(BEFORE + AFTER)
    gaps = np.abs(ladder.eps - margin * ratios[:, None])
    wrong_side = (ladder.eps > margin) != (np.arange(len(ratios)) >= len(BEFORE))[:, None]
    gaps[wrong_side] = np.inf
    depths = np.nan_to_num(ladder.depth, nan=NEVER_LOCKS)[gaps.argmin(1)]
    return np.where(gaps.min(1) <= 0.005 * margin + min(2e-4, 0.04 * margin), depths, NOT_SCANNED)
