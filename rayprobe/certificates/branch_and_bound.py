"""Splits a ball by the signs of ReLUs, until on every part each goal is bounded above zero.

The invariant: the parts that are open, with those that were cleared in float64, cover the ball
for every goal. The numbers here were chosen on the benchmark's models, and decide only how many
inputs are certified.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.certificates.core import Bound, Core, Goals, Tuned
from rayprobe.certificates.tuning import Schedule, ascend
from rayprobe.certificates.work import Work

_AT_THE_ROOT = Schedule(steps=30, first=0.5, last=0.02)
_AFTER_A_SPLIT = Schedule(steps=8, first=0.15, last=0.03)
_CANDIDATES = 4
_SHARE_FOR_LOWER_LINES = 0.01  # So that they rank units only where no upper line is in use.
_VALUES_PER_BATCH = 250_000  # So that a batch stays in the processor's cache.
_LEAST_BATCH = 32
_MOST_OPEN_VALUES = 2e7
_GROWTH_AHEAD = 2  # It gives up once this many rounds of the open parts would cost all it has.


@dataclass(frozen=True)
class _Parts:
    """Parts of the ball, each with the goal that is still open on it."""

    goals: Tensor
    tuned: Tuned

    def __len__(self) -> int:
        return len(self.goals)

    def __getitem__(self, rows: Tensor | slice) -> "_Parts":
        return _Parts(self.goals[rows], self.tuned[rows])

    def __add__(self, other: "_Parts") -> "_Parts":
        return _Parts(torch.cat([self.goals, other.goals]), Tuned.joined([self.tuned, other.tuned]))


class Branching:
    """One attempt to show that all `goals` are positive on the core's ball."""

    def __init__(self, core: Core, goals: Goals, work: Work) -> None:
        self._exact_core = core
        self._exact_goals = goals
        self._core = core.float()
        self._goals = goals.float()
        self._work = work
        self._beta_units = torch.zeros_like(self._goals.of_units)

    def succeeds(self) -> bool:
        core = self._core
        count = len(self._goals.clean)
        waiting = self._left_open(_Parts(torch.arange(count), core.untuned(count)), _AT_THE_ROOT)
        self._beta_units[waiting.goals] = self._units_of_beta(waiting)
        batch = max(_LEAST_BATCH, _VALUES_PER_BATCH // (core.size + len(core.ball.units) // 2))
        while len(waiting):
            if self._cannot_finish(len(waiting)):
                return False
            taken = waiting[:batch]
            halves = self._split(taken)
            if halves is None:
                return False
            waiting = waiting[batch:] + self._left_open(halves, _AFTER_A_SPLIT)
        return True

    def _cannot_finish(self, open_parts: int) -> bool:
        work_per_part = 2 * 2 * (_AFTER_A_SPLIT.steps + 1) * self._core.work
        is_too_dear = _GROWTH_AHEAD * open_parts * work_per_part > self._work.left
        return is_too_dear or open_parts * self._core.size > _MOST_OPEN_VALUES

    def _left_open(self, parts: _Parts, schedule: Schedule) -> _Parts:
        """Tunes their bounds, and drops each part that float64 then clears."""
        goals = self._goals[parts.goals]
        units = self._beta_units[parts.goals]
        values, tuned = ascend(self._core, goals, parts.tuned, schedule, self._work, units)
        is_clear = values > 0
        if is_clear.any():
            exact_goals = self._exact_goals[parts.goals[is_clear]]
            exact = self._exact_core.bound(exact_goals, tuned[is_clear]).values
            self._work.spend(2 * self._core.work * len(exact))
            is_clear[is_clear.clone()] = exact > 0
        return _Parts(parts.goals, tuned)[~is_clear]

    def _units_of_beta(self, parts: _Parts) -> Tensor:
        """A β is of the size of its unit's weight, or of a typical one for its range."""
        widths = self._core.high - self._core.low
        weights = self._core.bound(self._goals[parts.goals], parts.tuned).weights.abs()
        typical = (weights * widths).mean(1, keepdim=True) / widths
        return (weights + typical).nan_to_num(nan=0, posinf=0)

    def _split(self, parts: _Parts) -> _Parts | None:
        """Both halves of each. `None` if a goal is truly negative, or no unit is left to split."""
        core = self._core
        goals = self._goals[parts.goals]
        bound = core.bound(goals, parts.tuned)
        self._work.spend(3 * core.work * len(parts))
        if core.is_relu.all() and (core.values_at(goals, core.ball.within(bound.z)) < 0).any():
            return None
        can_split = core.is_relu & (parts.tuned.sides == 0)
        if not can_split.any(1).all():
            return None
        scores = self._scores(bound).masked_fill(~can_split, -torch.inf)
        chosen = self._best_candidate(parts, scores, bound)
        return self._halves(parts, chosen, bound)

    def _scores(self, bound: Bound) -> Tensor:
        """What each unit's upper line costs the bound at 0, where it is furthest from the ReLU."""
        costs = bound.weights * self._core.upper_offset
        return torch.maximum(-costs, _SHARE_FOR_LOWER_LINES * costs).nan_to_num(nan=0)

    def _best_candidate(self, parts: _Parts, scores: Tensor, bound: Bound) -> Tensor:
        """Of the units that score highest, the one whose halves do best without any tuning."""
        candidates = scores.topk(min(_CANDIDATES, self._core.size))
        results = []
        for units in candidates.indices.T:
            halves = self._halves(parts, units, bound)
            values = self._core.bound(self._goals[halves.goals], halves.tuned).values
            self._work.spend(self._core.work * len(halves))
            results.append(values.view(2, -1).mean(0))
        by_candidate = torch.stack(results, 1).masked_fill(candidates.values.isinf(), -torch.inf)
        return candidates.indices.gather(1, by_candidate.argmax(1, keepdim=True))[:, 0]

    def _halves(self, parts: _Parts, units: Tensor, bound: Bound) -> _Parts:
        """Where a lower line was in use, a β takes its place, so that the bound stays."""
        is_chosen = one_hot(units, self._core.size).float()
        tuned = parts.tuned
        weights = is_chosen * bound.weights.clamp(min=0)
        on = Tuned(tuned.sides + is_chosen, tuned.alpha, tuned.beta + weights * (1 - tuned.alpha))
        off = Tuned(tuned.sides - is_chosen, tuned.alpha, tuned.beta + weights * tuned.alpha)
        return _Parts(parts.goals, on) + _Parts(parts.goals, off)
