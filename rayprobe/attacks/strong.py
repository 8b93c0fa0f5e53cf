"""The attack `strong`: an ensemble that spends its effort where it can change a table.

An input is contested while it still survives one of the budgets that were asked for. Only contested
inputs go on to each next step.

1. `best` gives every input a first distance. If only the budgets are to be decided, a few steps at
   the smallest of them take its place.
2. It takes the largest budget that the input survives, and searches at just that radius. The rivals
   race, and the closer an input comes to flipping, the more it gets: a long run, restarts or in L∞
   hops, starts from other classes, and in L∞ a random search over squares. After a flip, the next
   smaller budget is tried.
3. Where low precision misled steps 1 and 2, they run again in full precision.
4. Where the gradient is zero, steps 1 and 2 run with rounding taken as the identity. Where it is
   zero, is partly NaN or understates the model's response, `best` and a start from another class
   run on estimated gradients, and then the squares.

For a random model, descents towards the nearest rivals take the place of those searches, with each
of the same three kinds of gradient.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.attacks.best import Best
from rayprobe.attacks.contest import Contest
from rayprobe.attacks.descent import JUST_INSIDE, Descent
from rayprobe.attacks.other_classes import from_another_class
from rayprobe.attacks.problem import Problem, Shortest, places_of
from rayprobe.attacks.rivals import nearest_rivals
from rayprobe.attacks.squares import square_search
from rayprobe.attacks.surrogates import (
    EstimatedGradients,
    gradient_at_start,
    gradient_is_not_finite,
    gradient_understates,
    through_rounding,
)
from rayprobe.attacks.turns import polish, schedule
from rayprobe.graph.gradients import NoGradient
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import cosines, like, norms
from rayprobe.schema.values import COUNT

_FIRST_TURNS = schedule(first=1, last=0.4, steps=5)  # They flip nearly all of an undefended model.
_POLISHING_TURNS = schedule(first=0.3, last=0.03, steps=20)

# Without budgets, it tries this share of each input's distance, this many times.
_SHARE_WITHOUT_BUDGETS = 0.93
_ROUNDS_WITHOUT_BUDGETS = 2

_LEAST_COSINE = 0.8  # Of a rough gradient with the true one. On ResNet-18 it is about 0.96.

# An estimated gradient costs hundreds of passes, so few rivals are scouted.
_ESTIMATED_STEPS = 50
_ESTIMATED_RIVALS = 2

# So does the mean of a random model's gradients cost dozens.
_RIVALS_IF_RANDOM = 3
_TURNS_IF_RANDOM = schedule(first=1, last=0.05, steps=20)
_ESTIMATED_TURNS_IF_RANDOM = schedule(first=1, last=0.1, steps=8)
_LEAST_PROGRESS = 0.9  # Of its lead. Estimates that leave more may have been nothing but noise.


@dataclass
class Strong:
    """Goes on from `best` with restarts, searches at each budget, and searches without gradients.

    Attributes:
        steps: Of `best`'s polishing.
        rivals: The classes that are tried at each budget.
        queries: About the most that one random search in L∞ spends on an input. There may be three.
    """

    steps: int | None = None
    rivals: int = 9
    queries: int = 5000

    attack = True
    minimises = True
    needs_gradient = False
    reads_budgets = True
    includes = ("deepfool",)
    references = True

    def __post_init__(self) -> None:
        COUNT.check_options(steps=self.steps, rivals=self.rivals, queries=self.queries)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        search: _Search = _NearestFlips(problem, self)
        if context.random:
            search = _LowestMeanLeads(problem)
        with suppress(NoGradient):
            search.with_gradients(problem)
        contested = search.contested(problem)
        if len(contested):
            _past_misleading_gradients(search, contested)
        return search.perturbation()


class _Search(Protocol):
    """What is sought, and the best that has been found. It takes any part of its problem."""

    def contested(self, problem: Problem) -> Problem:
        """The inputs on which more effort could change a table."""

    def with_gradients(self, problem: Problem) -> None: ...

    def with_estimates(self, problem: Problem) -> None:
        """Where each gradient costs hundreds of passes."""

    def perturbation(self) -> Tensor: ...


def _past_misleading_gradients(search: _Search, contested: Problem) -> None:
    gradient = gradient_at_start(contested)
    if contested.may_be_rough:
        is_misled = cosines(gradient_at_start(contested.roughly()), gradient) < _LEAST_COSINE
        if is_misled.any():
            search.with_gradients(contested[is_misled].in_full_precision())

    has_no_gradient = ~(norms(gradient) > 0)
    is_doubted = has_no_gradient | gradient_understates(contested, gradient)
    is_doubted |= gradient_is_not_finite(contested, gradient)

    # A rounded branch may hide beside one that has a gradient.
    unrounded = contested[is_doubted].with_gradients(through_rounding)
    if len(unrounded):
        unrounded = unrounded[norms(gradient_at_start(unrounded)) > norms(gradient[is_doubted])]
    if len(unrounded):
        search.with_gradients(unrounded)

    estimates = EstimatedGradients(contested.context.seed)
    doubted = search.contested(contested[is_doubted].with_gradients(estimates))
    if len(doubted):
        search.with_estimates(doubted)


def first_steps(problem: Problem, shortest: Shortest) -> None:
    """A few at the least budget, which is all that most inputs of an undefended model need."""
    descent = Descent(problem, shortest, _each_given(problem, _least_budget(problem.context)))
    descent.run(problem.each(), problem.origin(), None, _FIRST_TURNS, roughly=True)


class _NearestFlips:
    def __init__(self, whole: Problem, effort: Strong) -> None:
        self._shortest = Shortest(whole)
        self._effort = effort

    def contested(self, problem: Problem) -> Problem:
        return problem[places_of(_is_contested(problem, self._shortest))]

    def perturbation(self) -> Tensor:
        return self._shortest.perturbation()

    def with_gradients(self, problem: Problem) -> None:
        context = problem.context
        shortest = self._shortest
        if not context.curve:
            first_steps(problem, shortest)
            problem = self.contested(problem)
        if not len(problem):
            return
        rivals = nearest_rivals(problem, self._effort.rivals)
        if context.curve:
            Best(self._effort.steps).search(problem, shortest, rivals)

        rows = places_of(_is_contested(problem, shortest))
        for _ in range(len(context.budgets) or _ROUNDS_WITHOUT_BUDGETS):
            if not len(rows):
                return
            part = problem[rows]
            budget = _next_budget(part, shortest)
            Contest(part, shortest, budget, rivals[rows]).decide(self._effort.queries)
            # An input that survived this budget will survive every smaller one.
            rows = rows[places_of(shortest.length(part) <= budget)]
            fallen = problem[rows]
            if len(fallen) and context.curve:
                polish(fallen, shortest, shortest.z(fallen), None, _POLISHING_TURNS)
            rows = rows[places_of(_is_contested(fallen, shortest))]

    def with_estimates(self, problem: Problem) -> None:
        shortest = self._shortest
        Best(self._effort.steps or _ESTIMATED_STEPS, _ESTIMATED_RIVALS).search(problem, shortest)
        unflipped = problem[shortest.length(problem).isinf()]
        if len(unflipped):
            from_another_class(unflipped, shortest, attempt=0, steps=_ESTIMATED_STEPS)
        problem = self.contested(problem)
        if problem.norm.limits_each_feature and len(problem):
            radius = JUST_INSIDE * _next_budget(problem, shortest)
            square_search(problem, shortest, shortest.z(problem), radius, self._effort.queries)


class _LowestMeanLeads:
    """For a random model. Searches that compare single points would only pick lucky draws."""

    def __init__(self, whole: Problem) -> None:
        self._whole = whole
        self._z = whole.origin()
        self._shares_left = _each_given(whole, torch.inf)

    def contested(self, problem: Problem) -> Problem:
        """One whose mean lead is as far below zero as it was above errs in nearly all draws."""
        return problem[places_of(self._shares_left[problem.rows] > -1)]

    def perturbation(self) -> Tensor:
        return self._whole.threat.in_units(self._z)

    def with_gradients(self, problem: Problem) -> None:
        self._descend(problem, _RIVALS_IF_RANDOM, _TURNS_IF_RANDOM, most_left=torch.inf)

    def with_estimates(self, problem: Problem) -> None:
        self._descend(problem, _ESTIMATED_RIVALS, _ESTIMATED_TURNS_IF_RANDOM, _LEAST_PROGRESS)

    def _descend(self, problem: Problem, rivals: int, turns: list[float], most_left: float) -> None:
        budget = _each_given(problem, problem.context.budgets[0])
        descent = Descent(problem, Shortest(self._whole), budget)
        for rival in nearest_rivals(problem, rivals).classes.T:
            descent.run(problem.each(), problem.origin(), rival, turns, roughly=True)
        shares = descent.shares_left()
        is_lower = shares < self._shares_left[problem.rows].clamp(max=most_left)
        self._z[problem.rows[is_lower]] = descent.z[is_lower]
        self._shares_left[problem.rows[is_lower]] = shares[is_lower]


def _each_given(problem: Problem, value: float) -> Tensor:
    return problem.x.new_full((len(problem),), value)


def _is_contested(problem: Problem, shortest: Shortest) -> Tensor:
    """Whether each still survives a budget. All do, if no budget was asked for."""
    return shortest.length(problem) > _least_budget(problem.context)


def _least_budget(context: Context) -> float:
    return min(context.budgets, default=0)


def _next_budget(problem: Problem, shortest: Shortest) -> Tensor:
    """The largest that each input survives, or else one just inside its distance."""
    lengths = shortest.length(problem)
    if not problem.context.budgets:
        return (_SHARE_WITHOUT_BUDGETS * lengths).where(lengths.isfinite(), problem.far_distance())
    budgets = like(torch.tensor(problem.context.budgets, dtype=torch.float64), lengths)
    return budgets.where(budgets < lengths[:, None], 0).amax(1)
