"""The attack `strong`: an ensemble that spends its effort where it can change a table.

An input is contested while it still survives one of the budgets that were asked for. Only contested
inputs go on to each next step.

1. `best` gives every input a first distance. If only the budgets are to be decided, a few steps at
   the smallest of them take its place.
2. It takes the largest budget that the input survives, and searches at just that radius. The rivals
   race, and the closer an input comes to flipping, the more it gets: a long run, restarts or in L∞
   hops, starts from other classes, and in L∞ a random search over squares. After a flip, the next
   smaller budget is tried.
3. Where the gradient is zero, steps 1 and 2 run with rounding taken as the identity. Where it is
   zero or understates the model's response, `best` and a start from another class run on estimated
   gradients, and then the squares.

A random model gets descents towards its nearest rivals, and none of the rest.
"""

from contextlib import suppress
from dataclasses import dataclass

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
    RoundingAsIdentity,
    gradient_at_start,
    gradient_understates,
)
from rayprobe.attacks.turns import polish, schedule
from rayprobe.graph.gradients import NoGradient
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import like, norms
from rayprobe.schema.values import COUNT

_FIRST_TURNS = schedule(first=1, last=0.4, steps=5)  # They flip nearly all of an undefended model.
_POLISHING_TURNS = schedule(first=0.3, last=0.03, steps=20)

# Without budgets, it tries this share of each input's distance, this many times.
_SHARE_WITHOUT_BUDGETS = 0.93
_ROUNDS_WITHOUT_BUDGETS = 2

# An estimated gradient costs hundreds of passes, so few rivals are scouted.
_ESTIMATED_STEPS = 50
_ESTIMATED_RIVALS = 2

# So does the mean of a random model's gradients cost dozens.
_RIVALS_IF_RANDOM = 3
_TURNS_IF_RANDOM = schedule(first=1, last=0.05, steps=20)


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
    includes = ("deepfool",)
    references = True

    def __post_init__(self) -> None:
        COUNT.check_options(steps=self.steps, rivals=self.rivals, queries=self.queries)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        shortest = Shortest(problem)
        if context.random:
            return problem.threat.in_units(_lowest_mean_lead(problem, shortest))
        with suppress(NoGradient):
            self._with_gradients(problem, shortest)
        contested = _contested(problem, shortest)
        if len(contested):
            self._past_masking(problem, contested, shortest)
        return shortest.perturbation()

    def _with_gradients(self, problem: Problem, shortest: Shortest) -> None:
        context = problem.context
        if not context.curve:
            descent = Descent(problem, shortest, _each_given(problem, _least_budget(context)))
            descent.run(problem.each(), problem.origin(), None, _FIRST_TURNS)
            problem = _contested(problem, shortest)
        if not len(problem):
            return
        rivals = nearest_rivals(problem, self.rivals)
        if context.curve:
            Best(self.steps).search(problem, shortest, rivals)

        rows = places_of(_is_contested(problem, shortest))
        for _ in range(len(context.budgets) or _ROUNDS_WITHOUT_BUDGETS):
            if not len(rows):
                return
            part = problem[rows]
            budget = _next_budget(part, shortest)
            Contest(part, shortest, budget, rivals[rows]).decide(self.queries)
            # An input that survived this budget will survive every smaller one.
            rows = rows[places_of(shortest.length(part) <= budget)]
            fallen = problem[rows]
            if len(fallen) and context.curve:
                polish(fallen, shortest, shortest.z(fallen), None, _POLISHING_TURNS)
            rows = rows[places_of(_is_contested(fallen, shortest))]

    def _past_masking(self, whole: Problem, contested: Problem, shortest: Shortest) -> None:
        gradient = gradient_at_start(contested)
        has_no_gradient = ~(norms(gradient) > 0)
        is_doubted = has_no_gradient | gradient_understates(contested, gradient)

        unrounded = RoundingAsIdentity(whole.x, whole.context)[contested.rows[has_no_gradient]]
        if len(unrounded):
            unrounded = unrounded[norms(gradient_at_start(unrounded)) > 0]
        if len(unrounded):
            self._with_gradients(unrounded, shortest)

        estimated = EstimatedGradients(whole.x, whole.context)
        doubted = _contested(estimated[contested.rows[is_doubted]], shortest)
        if len(doubted):
            self._with_estimates(doubted, shortest)

    def _with_estimates(self, problem: Problem, shortest: Shortest) -> None:
        Best(self.steps or _ESTIMATED_STEPS, _ESTIMATED_RIVALS).search(problem, shortest)
        unflipped = problem[shortest.length(problem).isinf()]
        if len(unflipped):
            from_another_class(unflipped, shortest, attempt=0, steps=_ESTIMATED_STEPS)
        problem = _contested(problem, shortest)
        if problem.norm.limits_each_feature and len(problem):
            radius = JUST_INSIDE * _next_budget(problem, shortest)
            square_search(problem, shortest, shortest.z(problem), radius, self.queries)


def _lowest_mean_lead(problem: Problem, shortest: Shortest) -> Tensor:
    """For a random model. Searches that compare single points would only pick lucky draws."""
    descent = Descent(problem, shortest, _each_given(problem, problem.context.budgets[0]))
    rivals = nearest_rivals(problem, _RIVALS_IF_RANDOM)
    for rival in rivals.classes.T:
        descent.run(problem.each(), problem.origin(), rival, _TURNS_IF_RANDOM)
    return descent.z


def _each_given(problem: Problem, value: float) -> Tensor:
    return problem.x.new_full((len(problem),), value)


def _is_contested(problem: Problem, shortest: Shortest) -> Tensor:
    """Whether each still survives a budget. All do, if no budget was asked for."""
    return shortest.length(problem) > _least_budget(problem.context)


def _least_budget(context: Context) -> float:
    return min(context.budgets, default=0)


def _contested(problem: Problem, shortest: Shortest) -> Problem:
    return problem[places_of(_is_contested(problem, shortest))]


def _next_budget(problem: Problem, shortest: Shortest) -> Tensor:
    """The largest that each input survives, or else one just inside its distance."""
    lengths = shortest.length(problem)
    if not problem.context.budgets:
        return (_SHARE_WITHOUT_BUDGETS * lengths).where(lengths.isfinite(), problem.far_distance())
    budgets = like(torch.tensor(problem.context.budgets, dtype=torch.float64), lengths)
    return budgets.where(budgets < lengths[:, None], 0).amax(1)
