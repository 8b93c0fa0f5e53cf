"""The attack `best`: the tightest bound on the nearest boundary for its time.

1. It linearises the model at the input, and picks the rivals whose boundaries look nearest.
2. It scouts each of them, by following its boundary for a few wide turns.
3. It polishes the one whose scouting ended nearest to the input, with many turns that shrink.
4. An input that never flipped starts again from DeepFool's flip, if that finds one.

The numbers here were tuned on LeNet in L2 and on the robust LeNet in L∞.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.classic import DeepFool
from rayprobe.attacks.problem import Problem, Shortest, places_of
from rayprobe.attacks.rivals import Boundaries, nearest_rivals
from rayprobe.attacks.turns import follow_boundary, polish, schedule
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.values import COUNT

# On ResNet-18, more steps and more scouting found nothing nearer by over a few percent.
_STEPS_FOR_MANY_FEATURES = 10
_SCOUTED_WITHIN = 1.25  # With many features: as a multiple of the nearest linearised distance.
_POLISHING_PER_SCOUTING_STEP = 7
_LEAST_SCOUTING_STEPS = 2

WIDEST_TURN = 0.8
_LAST_SCOUTING_TURN = 0.5
LAST_POLISHING_TURN = 0.05
# A target must pass every other class, and settling among them takes many small turns.
_LAST_TARGETED_TURN = 0.002


@dataclass
class Best:
    """Scouts the boundary of each of the nearest rivals, then polishes the closest.

    Attributes:
        steps: Of polishing. By default 50 in L1, 30 in L2 and 20 in L∞, or 10 for inputs of over
            20,000 values. Scouting takes a share, and a target gets several times as many.
        rivals: How many are scouted.
    """

    steps: int | None = None
    rivals: int = 4

    # These are the traits that `Direction` documents.
    attack = True
    minimises = True
    needs_gradient = True
    includes = ("deepfool",)

    def __post_init__(self) -> None:
        COUNT.check_options(steps=self.steps, rivals=self.rivals)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        shortest = Shortest(problem)
        self.search(problem, shortest)
        return shortest.perturbation()

    def search(
        self, problem: Problem, shortest: Shortest, rivals: Boundaries | None = None
    ) -> None:
        """Leaves what it finds in `shortest`. `rivals` are the nearest, if they are known."""
        if rivals is None:
            rivals = nearest_rivals(problem, self.rivals)
        z, rival = self._scout(problem, shortest, rivals.nearest(self.rivals))
        polishing = self._polishing_turns(problem)
        polish(problem, shortest, z, rival, polishing)

        unflipped = problem[shortest.length(problem).isinf()]
        if len(unflipped):
            z = DeepFool().search(unflipped)
            has_flipped = finite_rows(z)
            if has_flipped.any():
                flipped = unflipped[has_flipped]
                polish(flipped, shortest, flipped.inside(z[has_flipped]), None, polishing)

    def _scout(
        self, problem: Problem, shortest: Shortest, rivals: Boundaries
    ) -> tuple[Tensor, Tensor]:
        """For each input, where the closest scouting ended, and its rival."""
        steps = max(_LEAST_SCOUTING_STEPS, self._steps(problem) // _POLISHING_PER_SCOUTING_STEP)
        turns = schedule(WIDEST_TURN, _LAST_SCOUTING_TURN, steps)
        reach = _SCOUTED_WITHIN if problem.has_many_features else torch.inf
        ends = rivals.moves.clone()
        lengths = torch.full_like(rivals.lengths, torch.inf)
        for rank in range(rivals.count):
            rows = places_of(~(rivals.lengths[:, rank] > reach * rivals.lengths[:, 0]))
            if not len(rows):
                break
            start = rivals.moves[rows, rank]
            end = follow_boundary(problem[rows], shortest, start, rivals.classes[rows, rank], turns)
            ends[rows, rank] = end
            lengths[rows, rank] = problem.norm.length(end)

        closest = lengths.where(lengths > 0, torch.inf).argmin(1)
        return ends[problem.each(), closest], rivals.classes[problem.each(), closest]

    def _steps(self, problem: Problem) -> int:
        if self.steps is not None:
            return self.steps
        if problem.has_many_features:
            return _STEPS_FOR_MANY_FEATURES
        return problem.norm.polishing_steps

    def _polishing_turns(self, problem: Problem) -> list[float]:
        steps = self._steps(problem)
        if problem.target is None:
            return schedule(WIDEST_TURN, LAST_POLISHING_TURN, steps)
        return schedule(WIDEST_TURN, _LAST_TARGETED_TURN, problem.norm.targeted_step_factor * steps)
