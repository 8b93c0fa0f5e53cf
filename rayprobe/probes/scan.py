"""Lays ladders along a batch of rays. The same points serve the search for crossings."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rayprobe.probes.ladder import Floats, Ladder, first_zeros
from rayprobe.probes.rungs import NETWORK_RUNG, Rungs, gamma
from rayprobe.rays.geometry import NOT_FINITE, classify, grid
from rayprobe.rays.provers.proof import Crossing
from rayprobe.rays.search import Search

# Multiples of a ray's own margin. Nearer to 1, a probe's rounding would decide whether it locks.
BEFORE = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
AFTER = (1.01, 1.05, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2.0)
RATIOS = BEFORE + AFTER
_COARSE_RATIOS = (0.3, 0.6, 0.8, 0.9, 0.99, 1.01, 1.2, 2.0)
_POINTS_BEYOND = 2
_RATIOS_WITHOUT_PROBES = (0.25, 0.5, 0.75, 0.9, 1.1, 1.5)
_SAME_RATIO = 0.005  # A point this near to a multiple of the margin stands for it.

NEVER_LOCKS = -1
NOT_SCANNED = -2

_MOST_RESCANS = 6
_ROUNDING = 1e-4  # Of the leading logit. Float32 may be off by this much in a deep network.


@dataclass(frozen=True)
class _Readings:
    """The rungs at some points of one ray, by rising ε."""

    eps: Floats
    classes: NDArray[np.integer]
    frozen: Floats
    moving: Floats


class Points:
    """Evaluates the rungs at points of the rays, and shows the search what the network says."""

    def __init__(self, search: Search, rungs: Rungs) -> None:
        self._search = search
        self._rungs = rungs
        self._batches: list[tuple[Tensor, ...]] = []

    def evaluate(self, rows: Tensor, eps: Tensor, classes: Tensor | None = None) -> None:
        """`classes` are expected beside a crossing. They stand unless another is clearly ahead."""
        rays = self._search.rays
        seen = []
        news = []
        size = rays.network.batch_size
        for first in range(0, len(rows), size):
            batch = slice(first, first + size)
            logits, scores = self._rungs.scores(rays.at(rows[batch], eps[batch]))
            seen.append(logits.cpu())
            present = classify(seen[-1])
            is_news = torch.ones_like(present, dtype=torch.bool)
            if classes is not None:
                is_news = _clearly_trails(seen[-1], classes[batch])
                present = present.where(is_news, classes[batch])
            news.append(is_news)
            frozen, moving = gamma(scores, rays.prediction[rows[batch]], present)
            self._batches.append((rows[batch], eps[batch], present, frozen, moving))
        if seen:
            is_news = torch.cat(news)
            self._search.add(rows[is_news], eps[is_news], torch.cat(seen)[is_news])

    def recall(self, rows: Tensor, eps: Tensor, logits: Tensor) -> None:
        """Points whose logits are known. Without probes, that is all there is to read."""
        present = classify(logits)
        frozen, moving = gamma(logits[:, None].float(), self._search.rays.prediction[rows], present)
        self._batches.append((rows, eps, present, frozen, moving))
        self._search.add(rows, eps, logits)

    def evaluate_table(self, eps: Tensor) -> None:
        """`eps` has a row for each ray. Entries that are NaN or past its end are left out."""
        wanted = (eps >= 0) & (eps <= self._search.eps_max[:, None])
        rows = wanted.nonzero()[:, 0]
        self.evaluate(rows, self._search.rays.snapped(rows, eps[wanted]))

    def by_ray(self) -> list[_Readings]:
        columns = [torch.cat(column).numpy() for column in zip(*self._batches, strict=True)]
        rows, eps, classes, frozen, moving = columns
        order = np.lexsort((eps, rows))
        starts = np.searchsorted(rows[order], np.arange(1, len(self._search.rays)))
        return [
            _Readings(eps[own], classes[own], frozen[own], moving[own])
            for own in np.split(order, starts)
        ]


def _clearly_trails(logits: Tensor, classes: Tensor) -> Tensor:
    best = logits.amax(1)
    return logits.gather(1, classes[:, None])[:, 0] < best - _ROUNDING * (1 + best.abs())


def scan(search: Search, rungs: Rungs) -> list[Ladder]:
    """Each ray's ladder. Its points go to the `search` too, so no flip that they show is lost."""
    points = Points(search, rungs)
    is_dense = search.rays.network.defaults.dense_ladders
    if is_dense:
        _scan_densely(search, points, rungs)
    else:
        _scan_coarsely(search, points, has_probes=bool(rungs.taps))
    search.solve()

    crossings = search.crossings()
    _scan_flanks(search, points, crossings, of_every_stretch=is_dense)
    if search.crossings() != crossings:  # Beside a loosely located crossing lay another class.
        search.narrow(all_crossings=False)
        search.solve()
        crossings = search.crossings()
    return _ladders(search, points, rungs, crossings)


def scan_again(
    search: Search, rungs: Rungs, rows: Tensor, eps: Tensor, logits: Tensor
) -> list[Ladder]:
    """Ladders on the points that a search has seen. Only probes need the model to run again."""
    points = Points(search, rungs)
    if rungs.taps:
        points.evaluate(rows, eps)
        margins, _ = search.arrivals()
        points.evaluate_table(margins[:, None] * torch.tensor(_COARSE_RATIOS, dtype=torch.float64))
    else:
        points.recall(rows, eps, logits)
    return _ladders(search, points, rungs, search.crossings())


def _ladders(
    search: Search, points: Points, rungs: Rungs, crossings: list[list[Crossing]]
) -> list[Ladder]:
    names = (*rungs.taps, NETWORK_RUNG)
    first_classes = search.rays.prediction.tolist()
    return [
        _ladder(readings, names, first_classes[row], crossings[row])
        for row, readings in enumerate(points.by_ray())
    ]


def _scan_densely(search: Search, points: Points, rungs: Rungs) -> None:
    """A grid along the whole ray, every multiple of the margin, and each probe's own crossing."""
    ends = search.eps_max[:, None]
    points.evaluate_table(torch.zeros_like(ends))
    whole_grid = ends * grid(search.rays.network.defaults.run_grid)
    # Before a proved margin the grid can reveal no flip, and the multiples are as close as it.
    margins, _ = search.arrivals()
    is_spared = search.proof.arrived[:, None] & (whole_grid < margins[:, None])
    points.evaluate_table(whole_grid.masked_fill(is_spared, torch.nan))
    _scan_round_margins(search, points, RATIOS[1:] if rungs.taps else _RATIOS_WITHOUT_PROBES)
    if fitted := [place for place, tap in enumerate(rungs.taps) if tap not in rungs.exact_taps]:
        zeros = [first_zeros(ray.eps, ray.frozen[:, fitted]) for ray in points.by_ray()]
        table = torch.tensor(np.array(zeros))
        points.evaluate_table(table.where(table > 0, torch.nan))
    search.narrow(all_crossings=True)


def _scan_coarsely(search: Search, points: Points, has_probes: bool) -> None:
    """Some multiples of the margin, and a few points beyond.

    The search for the margin has seen the grid, so only a ray that has no margin is read on that.
    """
    ends = search.eps_max[:, None]
    points.evaluate_table(torch.zeros_like(ends))
    margins, _ = search.arrivals()
    whole_grid = ends * grid(search.rays.network.defaults.run_grid)
    points.evaluate_table(whole_grid.where(margins.isinf()[:, None], torch.nan))

    ratios = _COARSE_RATIOS if has_probes else _RATIOS_WITHOUT_PROBES
    _scan_round_margins(search, points, ratios)
    margins, _ = search.arrivals()
    shrinking = (ratios[-1] * margins[:, None] / ends).clamp(max=1)
    exponents = torch.arange(_POINTS_BEYOND, dtype=torch.float64) / _POINTS_BEYOND
    beyond = ends * shrinking**exponents  # From the ray's end inwards, in equal ratios.
    is_new = margins.isfinite()[:, None] & ((shrinking < 1) | (exponents == 0))
    points.evaluate_table(beyond.where(is_new, torch.nan))
    search.narrow(all_crossings=True, evaluate=points.evaluate)


def _scan_round_margins(search: Search, points: Points, ratios: tuple[float, ...]) -> None:
    """Those points may reveal an earlier flip, which then gets points of its own."""
    rays = search.rays
    scanned = torch.full_like(search.eps_max, torch.inf)
    for _ in range(_MOST_RESCANS):
        search.narrow(all_crossings=False)
        margins, _ = search.arrivals()
        has_moved = margins < scanned - 2 * rays.tolerance(rays.rows, margins)
        if not has_moved.any():
            return
        scanned = margins
        multiples = torch.tensor(ratios, dtype=torch.float64)
        points.evaluate_table(margins.where(has_moved, torch.nan)[:, None] * multiples)


def _scan_flanks(
    search: Search, points: Points, crossings: list[list[Crossing]], of_every_stretch: bool
) -> None:
    """Adds a point just inside the ends of every stretch of one class, or of each that has none."""
    rays = search.rays
    seen = [] if of_every_stretch else [readings.eps for readings in points.by_ray()]
    flanks = []  # Each is a ray, a crossing, the far end of a stretch beside it, and its class.
    for row, listed in enumerate(crossings):
        edges = [0.0, *(eps for eps, _ in listed), float(search.eps_max[row])]
        classes = [int(rays.prediction[row]), *(k for _, k in listed)]
        for place in range(1, len(edges) - 1):
            flanks.append((row, edges[place], edges[place - 1], classes[place - 1]))
            flanks.append((row, edges[place], edges[place + 1], classes[place]))
    if not of_every_stretch:
        flanks = [flank for flank in flanks if not _any_between(seen[flank[0]], *flank[1:3])]
    if not flanks:
        return
    rows, edge, far_end, k = torch.tensor(flanks, dtype=torch.float64).T
    room = far_end - edge
    step = room.sign() * torch.minimum(rays.tolerance(rows.long(), edge), room.abs() / 4)
    wanted = (room != 0) & (k != NOT_FINITE)
    points.evaluate(rows[wanted].long(), (edge + step)[wanted], k[wanted].long())


def _any_between(eps: Floats, one: float, other: float) -> bool:
    return bool(((eps > min(one, other)) & (eps <= max(one, other))).any())


def _ladder(
    readings: _Readings, names: tuple[str, ...], first_class: int, crossings: list[Crossing]
) -> Ladder:
    eps = readings.eps
    places = [at for at, _ in crossings]
    classes = np.array([first_class, *(k for _, k in crossings)])
    # A point that lies just on a crossing belongs to the side whose class it has.
    after = classes[np.searchsorted(places, eps, side="right")]
    is_past = (after == readings.classes) & (eps > 0)
    settled = np.where(is_past, after, classes[np.searchsorted(places, eps)])
    # A point can only disagree with the crossings by lying within rounding of one.
    agrees = (settled == readings.classes) & (settled != NOT_FINITE)
    is_no_repeat = np.diff(eps, prepend=-1) > 0
    kept = (agrees | (eps == 0)) & is_no_repeat
    finite = tuple((at, k) for at, k in crossings if k != NOT_FINITE)
    return Ladder(
        eps[kept], settled[kept], readings.frozen[kept], readings.moving[kept], names, finite
    )


def depth_by_ratio(ladder: Ladder, margin: float) -> NDArray[np.int16]:
    """The depth at each of `RATIOS` times the margin."""
    ratios = np.array(RATIOS)[:, None]
    gaps = np.abs(ladder.eps - margin * ratios)
    is_on_the_other_side = (ladder.eps > margin) != (ratios > 1)
    gaps[is_on_the_other_side] = np.inf
    depths = np.nan_to_num(ladder.depth, nan=NEVER_LOCKS)[gaps.argmin(1)]
    is_scanned = gaps.min(1) <= _SAME_RATIO * margin
    return np.where(is_scanned, depths, NOT_SCANNED).astype(np.int16)
