"""Decides whether inputs survive one budget, with more effort on those that come close to flipping.

The numbers here were tuned on `wong_pgd_mnist`, `cifar_cnn_a_mix4`, `cifar_sigmoid`, and on digits
from 1,000 on for `madry_tiny` and `mnist_cnn_a`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.descent import Descent
from rayprobe.attacks.hops import hop
from rayprobe.attacks.other_classes import from_another_class
from rayprobe.attacks.problem import Problem, Shortest, places_of
from rayprobe.attacks.rivals import Boundaries
from rayprobe.attacks.squares import WIDE_SQUARES, square_search, stripes
from rayprobe.attacks.turns import schedule


@dataclass(frozen=True)
class _Heat:
    """One round of the rivals' race.

    Attributes:
        close: The share of its clean lead that an input may have left, if it is to take part.
        rivals: How many go on, the closest first; `None` for all.
    """

    close: float
    rivals: int | None
    turns: list[float]


_HEATS = (
    _Heat(close=torch.inf, rivals=None, turns=schedule(first=0.8, last=0.6, steps=2)),
    _Heat(close=torch.inf, rivals=3, turns=schedule(first=0.8, last=0.3, steps=6)),
    _Heat(close=0.5, rivals=1, turns=schedule(first=0.6, last=0.05, steps=30)),
)

_FINISHING_TURNS = schedule(first=0.1, last=0.005, steps=40)
_RESTARTS = 4
_RIVALS_FOR_RESTARTS = 3
_TURNS_OF_A_RESTART = schedule(first=1, last=0.05, steps=40)
_OTHER_CLASSES = 4
_STEPS_FROM_ANOTHER_CLASS = 40
_WORTH_ANOTHER_CLASS = 0.97  # The first start must reach this share of the known distance.

# The share of its clean lead that an input may have left, if it is to get each kind of effort.
_CLOSE_FOR_FINISHING = 0.06
_CLOSE_FOR_RESTARTS = 0.12
_CLOSE_FOR_OTHER_CLASSES_AFTER_HOPS = 0.2
_CLOSE_FOR_SQUARES = 0.12


class Contest:
    """A search within each input's own `budget`. It leaves its flips in `shortest`."""

    def __init__(
        self, problem: Problem, shortest: Shortest, budget: Tensor, rivals: Boundaries
    ) -> None:
        self._problem = problem
        self._shortest = shortest
        self._rivals = rivals
        self._descent = Descent(problem, shortest, budget)
        self._radius = self._descent.radius

    def decide(self, queries: int) -> None:
        """`queries` is about the most that one search over squares spends on an input."""
        closest_first = self._race()
        if self._problem.norm.limits_each_feature:
            # Hops gain only where gradients are masked, and the rest is of use only there.
            masked = hop(self._descent)
            self._finish()
            self._start_from_other_classes(masked, _CLOSE_FOR_OTHER_CLASSES_AFTER_HOPS)
            self._search_squares(masked, queries)
        else:
            self._restart(closest_first)
            self._start_from_other_classes(torch.arange(len(self._problem)), torch.inf)

    def _race(self) -> Tensor:
        """Descends towards each rival, and on towards the closest. Gives them in that order.

        It may be rough, as every input that comes close goes on in full precision.
        """
        problem = self._problem
        each = problem.each()
        known = self._shortest.z(problem)
        self._descent.look_at(each, problem.norm.stretched(known, self._radius, problem.room))

        points = torch.stack([self._first_point(rank) for rank in range(self._rivals.count)], 1)
        gaps = self._rivals.lengths.clone()  # Until the first heat, these give the order.
        for heat in _HEATS:
            order = gaps.argsort(dim=1, stable=True)
            for ranks in order.T[: heat.rivals]:
                rows = self._descent.standing(heat.close)
                own = (each[rows], ranks[rows])
                rival = self._rivals.classes[own]
                points[own], gaps[own] = self._descent.run(
                    rows, points[own], rival, heat.turns, roughly=True
                )
        return self._rivals.classes.gather(1, gaps.argsort(dim=1, stable=True))

    def _first_point(self, rank: int) -> Tensor:
        problem = self._problem
        gradient = self._rivals.gradients[:, rank]
        return problem.inside(problem.norm.furthest(gradient, self._radius, problem.room))

    def _finish(self) -> None:
        rows = self._descent.standing(_CLOSE_FOR_FINISHING)
        if len(rows):
            self._descent.run(rows, self._descent.z[rows], None, _FINISHING_TURNS)

    def _restart(self, closest_first: Tensor) -> None:
        for restart in range(_RESTARTS):
            rows = self._descent.standing(_CLOSE_FOR_RESTARTS)
            if not len(rows):
                return
            part = self._problem[rows]
            start = part.inside(part.norm.resized(part.noise(), self._radius[rows]))
            rank = restart % min(_RIVALS_FOR_RESTARTS, self._rivals.count)
            self._descent.run(rows, start, closest_first[rows, rank], _TURNS_OF_A_RESTART)

    def _start_from_other_classes(self, rows: Tensor, close: float) -> None:
        for attempt in range(_OTHER_CLASSES):
            rows = self._descent.standing_among(rows, close)
            if not len(rows):
                return
            part = self._problem[rows]
            known = self._shortest.length(part)
            reached = from_another_class(part, self._shortest, attempt, _STEPS_FROM_ANOTHER_CLASS)
            if attempt == 0:
                rows = rows[places_of(reached < _WORTH_ANOTHER_CLASS * known)]

    def _search_squares(self, rows: Tensor, queries: int) -> None:
        """It starts afresh too, where guessing improves on the gradients or little is missing."""
        rows = self._descent.standing_among(rows, _CLOSE_FOR_SQUARES)
        if not len(rows):
            return
        part = self._problem[rows]
        z = self._descent.z[rows]
        has_improved = square_search(part, self._shortest, z, self._radius[rows], queries)

        is_close = self._descent.shares_left()[rows] < _CLOSE_FOR_FINISHING
        rows = self._descent.standing_among(rows[places_of(has_improved | is_close)])
        if len(rows):
            part = self._problem[rows]
            radius = self._radius[rows]
            square_search(
                part, self._shortest, stripes(part, radius), radius, queries, WIDE_SQUARES
            )
