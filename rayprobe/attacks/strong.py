"""An ensemble that goes on from `best`, and spends its effort where it can change a table."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.best import Best, follow, schedule, turned
from rayprobe.attacks.blind import (
    Estimated,
    Through,
    gradient_at_start,
    square_search,
    stripes,
    understates,
)
from rayprobe.attacks.problem import Problem, Shortest, require_counts
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import like, norms, per_row

_JUST_INSIDE = 1 - 5e-4  # Leaves room to carry a point clear of rounding, within its budget.
_OTHER_CLASSES = 4
_RESTARTS = 4
_SCOUTING_STEPS = 6
_LONG_STEPS = 40
# The share of its clean lead that an input may have left, to be guessed at, run long, and
# restarted.
_FAIRLY_CLOSE = 0.45
_CLOSE = 0.3
_VERY_CLOSE = 0.12


@dataclass
class Strong:
    """Attributes:
    steps: Of `best`'s polishing.
    rivals: The classes that are tried at each budget.
    queries: The most that the random search in L∞ spends on an input at one budget.
    """

    steps: int | None = None
    rivals: int = 9
    queries: int = 5000
    attack = True
    beside_deepfool = True
    references = True

    def __post_init__(self) -> None:
        require_counts(steps=self.steps, rivals=self.rivals, queries=self.queries)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        shortest = Shortest(problem)
        gradient = gradient_at_start(problem)
        sees = norms(gradient) > 0
        doubted = ~sees | understates(problem, gradient)
        if sees.any():
            self._with_gradients(problem[sees], shortest)
        if not sees.all():
            through = Through(x, context)[~sees]
            if len(through := through[norms(gradient_at_start(through)) > 0]):
                self._with_gradients(through, shortest)
        if len(blind := contested(Estimated(x, context)[doubted], shortest)):
            self._without_gradients(blind, shortest)
        return shortest.perturbation()

    def _with_gradients(self, problem: Problem, shortest: Shortest) -> None:
        Best(self.steps).search(problem, shortest)
        part = problem
        for attempt in range(_OTHER_CLASSES):
            if not len(part := contested(part, shortest)):
                break
            before = shortest.length[part.rows]
            reached = from_another_class(part, shortest, attempt, _LONG_STEPS)
            # Further starts are worth it only where the first one beat `best`.
            part = part if attempt else part[reached < 0.97 * before]
        for _ in range(len(problem.context.budgets) or 2):
            if not len(problem := contested(problem, shortest)):
                break
            radius = next_radius(problem, shortest)
            z, leads = self._at_radius(problem, shortest, radius)
            close = (leads >= 0) & (leads < _FAIRLY_CLOSE * problem.lead(problem.clean))
            if problem.threat.norm == "linf" and close.any():
                self._guess(problem[close], shortest, z[close], radius[close])
            if len(problem := problem[shortest.length[problem.rows] <= radius / _JUST_INSIDE]):
                follow(problem, shortest, shortest.z[problem.rows], None, schedule(0.3, 0.03, 20))

    def _guess(self, problem: Problem, shortest: Shortest, z: Tensor, radius: Tensor) -> None:
        """Where guessing improves on the gradients, they are masked, and it also starts afresh."""
        masked = square_search(problem, shortest, z, radius, self.queries)
        if (again := masked & (shortest.length[problem.rows] > radius / _JUST_INSIDE)).any():
            part = problem[again]
            radius = radius[again]
            square_search(part, shortest, stripes(part, radius), radius, self.queries, share=0.6)

    def _at_radius(
        self, problem: Problem, shortest: Shortest, radius: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Scouts every rival, then gives long runs and restarts to the inputs that came close."""
        lowest = _Lowest(problem, shortest, radius)
        everyone = torch.arange(len(problem), device=radius.device)
        origin = torch.zeros_like(problem.x)
        rivals = problem.rivals(problem.clean, self.rivals)
        scouting = schedule(1, 0.3, _SCOUTING_STEPS)
        gaps = torch.stack(
            [lowest.descend(everyone, origin, rival, scouting) for rival in rivals.T], 1
        )
        rivals = rivals.gather(1, gaps.argsort(1))
        start = problem.lead(problem.clean)
        for attempt in range(1 + _RESTARTS):
            share = _VERY_CLOSE if attempt else _CLOSE
            rows = everyone[(lowest.leads >= 0) & (lowest.leads < share * start)]
            if not len(rows):
                break
            z = (
                problem.norm.resized(problem[rows].noise(), radius[rows])
                if attempt
                else origin[rows]
            )
            rival = rivals[rows, attempt % min(3, rivals.shape[1])]
            lowest.descend(rows, problem[rows].inside(z), rival, schedule(1, 0.05, _LONG_STEPS))
        return lowest.z, lowest.leads

    def _without_gradients(self, problem: Problem, shortest: Shortest) -> None:
        Best(self.steps or 50, rivals=2).search(problem, shortest)
        if len(lost := problem[shortest.length[problem.rows].isinf()]):
            from_another_class(lost, shortest, 0, 50)
        if problem.threat.norm == "linf" and len(problem := contested(problem, shortest)):
            radius = next_radius(problem, shortest)
            z = problem.norm.resized(shortest.z[problem.rows].nan_to_num(0), radius)
            square_search(problem, shortest, z, radius, self.queries)


class _Lowest:
    """The point at each input's radius where the lead was lowest."""

    def __init__(self, problem: Problem, shortest: Shortest, radius: Tensor) -> None:
        self._problem = problem
        self._shortest = shortest
        self._radius = radius
        self.z = problem.norm.resized(shortest.z[problem.rows].nan_to_num(0), radius)
        self.leads = shortest.offer(problem, self.z, problem.logits(self.z))

    def descend(self, rows: Tensor, z: Tensor, rival: Tensor, turns: list[float]) -> Tensor:
        """Projected gradient descent. Gives how far the rival was from winning, at the least."""
        problem = self._problem[rows]
        radius = self._radius[rows]
        gap = torch.full_like(radius, torch.inf)
        for turn in [*turns, 0]:
            logits, pullback = problem.linearise(z)
            leads = self._shortest.offer(problem, z, logits)
            weights = problem.contrast(logits, rival)
            lower = leads < self.leads[rows]
            gap = gap.minimum(-(weights * logits).sum(1))
            self.z[rows[lower]] = z[lower]
            self.leads[rows[lower]] = leads[lower]
            if turn:
                z = turned(problem, z, pullback(weights), turn, radius, radius)
        return gap


def contested(problem: Problem, shortest: Shortest) -> Problem:
    """The inputs that still survive a budget; all of them, if no budget was asked for."""
    return problem[shortest.length[problem.rows] > min(problem.context.budgets, default=0)]


def next_radius(problem: Problem, shortest: Shortest) -> Tensor:
    """The largest budget that each input survives, or else a little less than its distance."""
    lengths = shortest.length[problem.rows]
    if not problem.context.budgets:
        return (0.93 * lengths).where(
            lengths.isfinite(), 1 + problem.norm.length(problem.scaled(problem.x))
        )
    budgets = like(torch.tensor(problem.context.budgets), lengths)
    return _JUST_INSIDE * budgets.where(budgets < lengths[:, None], 0).amax(1)


def from_another_class(problem: Problem, shortest: Shortest, attempt: int, steps: int) -> Tensor:
    """Starts beyond the boundary, and follows it inwards. Gives the shortest length on the way."""
    z = _beyond(problem, attempt)
    own = Shortest(problem, len(shortest.length))
    low = torch.zeros_like(own.length[problem.rows])
    high = torch.ones_like(own.length[problem.rows])
    own.offer(problem, z, problem.logits(z))
    for _ in range(6):
        middle = (low + high) / 2
        inner = per_row(middle, z) * z
        across = own.offer(problem, inner, problem.logits(inner)) < 0
        low = low.where(across, middle)
        high = middle.where(across, high)
    follow(problem, own, per_row(high, z) * z, None, schedule(0.8, 0.05, steps))
    shortest.merge(own)
    return own.length[problem.rows]


def _beyond(problem: Problem, attempt: int) -> Tensor:
    """The way to the nearest reference of the `attempt`th nearest other class, or else noise."""
    noise = problem.norm.resized(
        problem.noise(), 2 * (1 + problem.norm.length(problem.scaled(problem.x)))
    )
    references = problem.context.references
    if references is None or not len(references.inputs):
        return problem.inside(noise)
    inputs = like(references.inputs, problem.x)
    classes = references.classes.to(noise.device)
    scale = 1 if problem.threat.scale is None else like(problem.threat.scale, noise)
    distances = torch.cdist((problem.x / scale).flatten(1), (inputs / scale).flatten(1))
    usable = (
        classes != problem.leader[:, None]
        if problem.target is None
        else classes == problem.target[:, None]
    )
    distances = distances.where(usable, torch.inf)
    for _ in range(attempt):
        chosen = distances.argmin(1, keepdim=True)
        used = (
            classes == classes[chosen]
            if problem.target is None
            else distances <= distances.gather(1, chosen)
        )
        distances = distances.where(~used, torch.inf)
    nearest, chosen = distances.min(1)
    return problem.inside(
        problem.scaled(inputs[chosen] - problem.x).where(per_row(nearest.isfinite(), noise), noise)
    )
