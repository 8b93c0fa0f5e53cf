"""A quick attack for a model in training, which starts where it last left each input.

The numbers here were tuned on a small CNN that was trained on PGD, with digits from 1,000 on.
"""

import torch
from torch import Tensor

from rayprobe.attacks.descent import Descent
from rayprobe.attacks.hops import Hops, hop_round
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.turns import schedule
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import like, per_row

_WARM_TURNS = schedule(first=0.5, last=0.3, steps=2)
_FRESH_TURNS = schedule(first=0.8, last=0.3, steps=6)
_FINISHING_TURNS = schedule(first=0.5, last=0.05, steps=8)
_FINEST_TURNS = schedule(first=0.2, last=0.005, steps=30)
_RIVALS_AT_FIRST = 9
_RIVALS_ALWAYS = 2  # The highest. Each of the others comes in turn.
# The shares of its clean lead that an input may have left, if it is to get those last turns.
_CLOSE = 0.35
_VERY_CLOSE = 0.05
_HOPS = Hops(close=0.07, hops=14)


class WarmStart:
    """It remembers, by sample and budget, the point that came closest to flipping."""

    name = "monitor"
    attack = True
    needs_budgets = True
    needs_gradient = True

    def __init__(self) -> None:
        self._closest: dict[tuple[int, float], Tensor] = {}
        self.calls = 0

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        (budget,) = context.budgets
        keys = [(sample, budget) for sample in context.samples]
        descent = Descent(problem, Shortest(problem), x.new_full((len(x),), budget))

        none = torch.zeros(x.shape[1:])
        earlier = like(torch.stack([self._closest.get(key, none) for key in keys]), x)
        descent.run(problem.each(), problem.inside(earlier), None, _WARM_TURNS)
        for rival in self._rivals(problem).T:
            rows = descent.standing()
            descent.run(rows, problem.origin()[rows], rival[rows], _FRESH_TURNS)
        rows = descent.standing(_CLOSE)
        descent.run(rows, descent.z[rows], None, _FINISHING_TURNS)
        if problem.norm.limits_each_feature:
            source = torch.Generator().manual_seed(context.seed + self.calls)
            hop_round(descent, problem.each(), _HOPS, source)
        rows = descent.standing(_VERY_CLOSE)
        descent.run(rows, descent.z[rows], None, _FINEST_TURNS)

        self._closest.update(zip(keys, descent.z.float().cpu(), strict=True))
        has_flipped = (descent.shares_left() < 0) | context.random
        change = problem.threat.in_units(descent.z)
        return change.where(per_row(has_flipped, change), torch.nan)

    def _rivals(self, problem: Problem) -> Tensor:
        highest = problem.rivals(problem.clean, _RIVALS_AT_FIRST)
        count = highest.shape[1]
        if self.calls == 0 or count <= _RIVALS_ALWAYS:
            return highest
        in_turn = _RIVALS_ALWAYS + self.calls % (count - _RIVALS_ALWAYS)
        return highest[:, [*range(_RIVALS_ALWAYS), in_turn]]
