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

from rayprobe.attacks.classic import DeepFool, linear_boundaries
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.turning import follow_boundary, polish, schedule
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.values import COUNT

_STEPS_FOR_MANY_FEATURES = 14
_CANDIDATES = 9  # The classes with the highest logits, among which rivals are picked.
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
        steps: Of polishing. By default 30 in L2 and 20 in L∞, or 14 for inputs of over 20,000
            values. Scouting takes a share of them, and a target gets several times as many.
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

    def search(self, problem: Problem, shortest: Shortest) -> None:
        """Leaves what it finds in `shortest`."""
        z, rival = self._scout(problem, shortest)
        polishing = self._polishing_turns(problem)
        polish(problem, shortest, z, rival, polishing)

        unflipped = problem[shortest.length(problem).isinf()]
        if len(unflipped):
            z = DeepFool().search(unflipped)
            has_flipped = finite_rows(z)
            if has_flipped.any():
                flipped = unflipped[has_flipped]
                polish(flipped, shortest, flipped.inside(z[has_flipped]), None, polishing)

    def _scout(self, problem: Problem, shortest: Shortest) -> tuple[Tensor, Tensor]:
        """For each input, where the closest scouting ended, and its rival."""
        origin = problem.origin()
        each = problem.each()
        logits, pullback = problem.linearise(origin)
        candidates = problem.rivals(logits, max(_CANDIDATES, self.rivals))
        boundaries = linear_boundaries(problem, origin, logits, pullback, candidates)
        count = min(self.rivals, candidates.shape[1])
        nearest = boundaries.lengths.topk(count, largest=False).indices
        rivals = candidates.gather(1, nearest)

        steps = max(_LEAST_SCOUTING_STEPS, self._steps(problem) // _POLISHING_PER_SCOUTING_STEP)
        turns = schedule(WIDEST_TURN, _LAST_SCOUTING_TURN, steps)
        ends = []
        for rank in range(count):
            start = boundaries.moves[each, nearest[:, rank]]
            ends.append(follow_boundary(problem, shortest, start, rivals[:, rank], turns))

        lengths = torch.stack([problem.norm.length(z) for z in ends])
        closest = lengths.where(lengths > 0, torch.inf).argmin(0)
        return torch.stack(ends)[closest, each], rivals[each, closest]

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
