"""The attack `strong`: an ensemble that spends its effort where it can change a table.

An input is contested while it still survives one of the budgets that were asked for. Only contested
inputs go on to each next step.

1. `best` gives every input a first distance.
2. It starts again from inputs of other classes, in case the gradients near the input are masked.
3. It takes the largest budget that the input survives, and searches at just that radius: briefly
   towards each rival, then at length and with restarts if the input came close to flipping. In L∞,
   a random search over squares goes on from the closest point. A flip is polished, and the next
   smaller budget is tried.
4. Where the gradient is zero, steps 1 to 3 run with rounding taken as the identity. Where it is
   zero or understates the model's response, `best` and a start from another class run on estimated
   gradients, and then the squares.

The numbers here were tuned on `madry_tiny`, `mnist_cnn_a` and `resnet2b`, against AutoAttack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.best import Best
from rayprobe.attacks.other_classes import from_another_class
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.squares import WIDE_SQUARES, square_search, stripes
from rayprobe.attacks.surrogates import (
    EstimatedGradients,
    RoundingAsIdentity,
    gradient_at_start,
    gradient_understates,
)
from rayprobe.attacks.turning import polish, schedule, turned
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import dot, like, norms, per_row
from rayprobe.schema.values import COUNT

# Step 2.
_OTHER_CLASSES = 4
_STEPS_FROM_ANOTHER_CLASS = 40
_BEATS_BEST = 0.97  # Further starts are worth it only where the first reached this share of it.

# Step 3.
_JUST_INSIDE = 1 - 5e-4  # Leaves room to carry a point clear of rounding, within its budget.
# Without budgets, it tries this share of each input's distance, this many times.
_SHARE_WITHOUT_BUDGETS = 0.93
_ROUNDS_WITHOUT_BUDGETS = 2
_SCOUTING_TURNS = schedule(first=1, last=0.3, steps=6)
_LONG_TURNS = schedule(first=1, last=0.05, steps=40)
_POLISHING_TURNS = schedule(first=0.3, last=0.03, steps=20)
_RESTARTS = 4
_RIVALS_FOR_RESTARTS = 3
# The share of its clean lead that an input may have left, if it is to get each kind of effort.
_CLOSE_FOR_SQUARES = 0.45
_CLOSE_FOR_A_LONG_RUN = 0.3
_CLOSE_FOR_RESTARTS = 0.12

# Step 4. An estimated gradient costs hundreds of passes, so few rivals are scouted.
_ESTIMATED_STEPS = 50
_ESTIMATED_RIVALS = 2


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
        gradient = gradient_at_start(problem)
        has_gradient = norms(gradient) > 0
        is_doubted = ~has_gradient | gradient_understates(problem, gradient)

        if has_gradient.any():
            self._with_gradients(problem[has_gradient], shortest)
        if not has_gradient.all():
            unrounded = RoundingAsIdentity(x, context)[~has_gradient]
            unrounded = unrounded[norms(gradient_at_start(unrounded)) > 0]
            if len(unrounded):
                self._with_gradients(unrounded, shortest)
        doubted = _contested(EstimatedGradients(x, context)[is_doubted], shortest)
        if len(doubted):
            self._with_estimates(doubted, shortest)
        return shortest.perturbation()

    def _with_gradients(self, problem: Problem, shortest: Shortest) -> None:
        Best(self.steps).search(problem, shortest)
        _start_from_other_classes(problem, shortest)
        for _ in range(len(problem.context.budgets) or _ROUNDS_WITHOUT_BUDGETS):
            problem = _contested(problem, shortest)
            if not len(problem):
                return
            radius = _next_radius(problem, shortest)
            self._search_at_radius(problem, shortest, radius)
            # An input that survived this radius will survive every smaller one.
            problem = problem[~_survives(problem, shortest, radius)]
            if len(problem):
                polish(problem, shortest, shortest.z(problem), None, _POLISHING_TURNS)

    def _search_at_radius(self, problem: Problem, shortest: Shortest, radius: Tensor) -> None:
        descent = _Descent(problem, shortest, radius)
        each = problem.each()
        origin = problem.origin()
        rivals = problem.rivals(problem.clean, self.rivals)
        gaps = [descent.run(each, origin, rival, _SCOUTING_TURNS) for rival in rivals.T]
        closest_first = rivals.gather(1, torch.stack(gaps, 1).argsort(1))

        rows = descent.came_close(_CLOSE_FOR_A_LONG_RUN)
        if len(rows):
            descent.run(rows, origin[rows], closest_first[rows, 0], _LONG_TURNS)
        for restart in range(1, _RESTARTS + 1):
            rows = descent.came_close(_CLOSE_FOR_RESTARTS)
            if not len(rows):
                break
            part = problem[rows]
            start = part.inside(part.norm.resized(part.noise(), radius[rows]))
            rank = restart % min(_RIVALS_FOR_RESTARTS, rivals.shape[1])
            descent.run(rows, start, closest_first[rows, rank], _LONG_TURNS)

        rows = descent.came_close(_CLOSE_FOR_SQUARES)
        if problem.norm.limits_each_feature and len(rows):
            self._search_squares(problem[rows], shortest, descent.z[rows], radius[rows])

    def _search_squares(
        self, problem: Problem, shortest: Shortest, z: Tensor, radius: Tensor
    ) -> None:
        """Where guessing improves on the gradients they are masked, so it also starts afresh."""
        has_improved = square_search(problem, shortest, z, radius, self.queries)
        again = has_improved & _survives(problem, shortest, radius)
        if again.any():
            part = problem[again]
            start = stripes(part, radius[again])
            square_search(part, shortest, start, radius[again], self.queries, WIDE_SQUARES)

    def _with_estimates(self, problem: Problem, shortest: Shortest) -> None:
        Best(self.steps or _ESTIMATED_STEPS, _ESTIMATED_RIVALS).search(problem, shortest)
        unflipped = problem[shortest.length(problem).isinf()]
        if len(unflipped):
            from_another_class(unflipped, shortest, attempt=0, steps=_ESTIMATED_STEPS)
        problem = _contested(problem, shortest)
        if problem.norm.limits_each_feature and len(problem):
            radius = _next_radius(problem, shortest)
            start = problem.norm.resized(shortest.z(problem), radius)
            square_search(problem, shortest, start, radius, self.queries)


class _Descent:
    """Projected gradient descent on the lead, at a fixed radius for each input.

    Attributes:
        z: The point at that radius where each input's lead has been lowest.
    """

    def __init__(self, problem: Problem, shortest: Shortest, radius: Tensor) -> None:
        self._problem = problem
        self._shortest = shortest
        self._radius = radius
        self._clean_leads = problem.lead(problem.clean)
        self.z = problem.norm.resized(shortest.z(problem), radius)
        self._lowest_leads = shortest.offer(problem, self.z, problem.logits(self.z))

    def came_close(self, share: float) -> Tensor:
        """The places of the inputs that have not flipped, but kept under a share of their lead."""
        leads = self._lowest_leads
        return self._problem.each()[(leads >= 0) & (leads < share * self._clean_leads)]

    def run(self, rows: Tensor, z: Tensor, rival: Tensor, turns: Sequence[float]) -> Tensor:
        """Descends from `z` on some inputs. Gives the least by which each rival stayed behind."""
        problem = self._problem[rows]
        radius = self._radius[rows]
        least_gap = torch.full_like(radius, torch.inf)
        for step in range(len(turns) + 1):  # The last round only looks at where the turns led.
            logits, pullback = problem.linearise(z)
            leads = self._shortest.offer(problem, z, logits)
            is_lower = leads < self._lowest_leads[rows]
            self.z[rows] = z.where(per_row(is_lower, z), self.z[rows])
            self._lowest_leads[rows] = leads.where(is_lower, self._lowest_leads[rows])
            weights = problem.contrast(logits, rival)
            least_gap = least_gap.minimum(-dot(weights, logits))
            if step < len(turns):
                z = turned(problem, z, pullback(weights), turns[step], radius, radius)
        return least_gap


def _start_from_other_classes(problem: Problem, shortest: Shortest) -> None:
    for attempt in range(_OTHER_CLASSES):
        problem = _contested(problem, shortest)
        if not len(problem):
            return
        known = shortest.length(problem)
        reached = from_another_class(problem, shortest, attempt, _STEPS_FROM_ANOTHER_CLASS)
        if attempt == 0:
            problem = problem[known.isinf() | (reached < _BEATS_BEST * known)]


def _contested(problem: Problem, shortest: Shortest) -> Problem:
    """The inputs that still survive a budget; all of them, if no budget was asked for."""
    smallest_budget = min(problem.context.budgets, default=0)
    return problem[shortest.length(problem) > smallest_budget]


def _survives(problem: Problem, shortest: Shortest, radius: Tensor) -> Tensor:
    """Whether no flip is known within the budget that `radius` stands for."""
    return shortest.length(problem) > radius / _JUST_INSIDE


def _next_radius(problem: Problem, shortest: Shortest) -> Tensor:
    """Just inside the largest budget that each input survives, or else inside its distance."""
    lengths = shortest.length(problem)
    if not problem.context.budgets:
        return (_SHARE_WITHOUT_BUDGETS * lengths).where(lengths.isfinite(), problem.far_distance())
    budgets = like(torch.tensor(problem.context.budgets), lengths)
    survived = budgets.where(budgets < lengths[:, None], 0)
    return _JUST_INSIDE * survived.amax(1)
