"""The textbook attacks at a fixed budget, FGSM and PGD, in any norm."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.descent import JUST_INSIDE
from rayprobe.attacks.problem import Problem, places_of
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import as_matrix, per_row
from rayprobe.schema.values import COUNT, NOT_NEGATIVE

_BUDGETS_CROSSED = 2.5  # All steps together go this many budgets, as in Madry et al. 2018.


def _radius(problem: Problem) -> Tensor:
    return problem.x.new_full((len(problem),), JUST_INSIDE * problem.context.budgets[0])


class FGSM:
    """One step of the whole budget, up the cross-entropy's gradient (Goodfellow et al. 2015)."""

    attack = True
    needs_budgets = True
    needs_gradient = True

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        logits, pullback = problem.linearise(problem.origin())
        gradient = pullback(problem.cross_entropy_weights(logits))
        z = problem.norm.furthest(gradient, _radius(problem), problem.room)
        return problem.threat.in_units(problem.inside(z))


@dataclass
class PGD:
    """Projected gradient ascent on the cross-entropy, from a random start (Madry et al. 2018).

    Attributes:
        steps: The most that it takes from one start.
        step_size: As a share of the budget. By default it is 2.5 / `steps`.
        restarts: How many starts an input gets while it has not flipped.
    """

    steps: int = 40
    step_size: float | None = None
    restarts: int = 1

    attack = True
    needs_budgets = True
    needs_gradient = True

    def __post_init__(self) -> None:
        COUNT.check_options(steps=self.steps, restarts=self.restarts)
        NOT_NEGATIVE.check_options(step_size=self.step_size)
        if self.step_size is None:
            self.step_size = _BUDGETS_CROSSED / self.steps

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        best = problem.origin()
        lowest_leads = torch.full_like(_radius(problem), torch.inf)
        for _ in range(self.restarts):
            rows = places_of(problem.is_undecided(lowest_leads))
            if len(rows):
                self._ascend(problem[rows], best, lowest_leads)
        return problem.threat.in_units(best)

    def _ascend(self, problem: Problem, best: Tensor, lowest_leads: Tensor) -> None:
        """Keeps each input's lowest lead and its point. One leaves once it flips, or repeats."""
        norm = problem.norm
        assert self.step_size is not None
        z = problem.inside(norm.resized(problem.noise(), _radius(problem)))
        before = torch.full_like(z, torch.nan)
        for steps_left in range(self.steps, -1, -1):
            logits, pullback = problem.linearise(z)
            leads = problem.lead(logits)
            rows = problem.rows
            is_lower = leads < lowest_leads[rows]
            best[rows] = z.where(per_row(is_lower, z), best[rows])
            lowest_leads[rows] = leads.where(is_lower, lowest_leads[rows])
            if not steps_left:
                return

            radius = _radius(problem)
            gradient = pullback(problem.cross_entropy_weights(logits))
            step = norm.step(z, gradient, self.step_size * radius, problem.room, has_target=False)
            after = problem.inside(norm.within(z + step, radius))
            repeats = as_matrix(after == z).all(1) | as_matrix(after == before).all(1)
            going = places_of(problem.is_undecided(leads) & ~repeats)
            if not len(going):
                return
            problem = problem[going]
            before = z[going]
            z = after[going]
