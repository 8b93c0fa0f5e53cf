"""DeepFool and DDN, in either norm."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.attacks.problem import Problem, Pullback, Shortest, require_counts, require_share
from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import dot, norms, per_row

_NUDGE = 1e-4  # Carries a step that lands exactly on the boundary across it.


def boundaries(
    problem: Problem, z: Tensor, logits: Tensor, pullback: Pullback, rivals: Tensor
) -> tuple[Tensor, Tensor]:
    """For each rival, the shortest move across its linearised boundary, and that move's length."""
    steps = []
    for rival in rivals.T:
        weights = problem.contrast(logits, rival)
        gradient = pullback(weights)
        # The nudge is a length in the input's own units, where rounding happens.
        per_unit = gradient if problem.threat.scale is None else problem.scaled(gradient)
        nudge = torch.minimum(_NUDGE * norms(per_unit), _NUDGE * problem.norm.dual(gradient))
        steps.append(problem.step(z, gradient, nudge - dot(weights, logits)))
    return torch.stack([move for move, _ in steps], 1), torch.stack(
        [length for _, length in steps], 1
    )


@dataclass
class DeepFool:
    """Moosavi-Dezfooli et al. 2016. After the first step only the nearest rivals are followed."""

    steps: int = 50
    overshoot: float = 0.02
    rivals: int = 5
    kept_rivals: int = 2
    attack = True

    def __post_init__(self) -> None:
        require_counts(steps=self.steps, rivals=self.rivals, kept_rivals=self.kept_rivals)
        if not 0 <= self.overshoot < math.inf:
            raise RayprobeError(
                f"The option 'overshoot' must not be negative; it is {self.overshoot}."
            )

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        return problem.threat.in_units(self.search(problem))

    def search(self, problem: Problem) -> Tensor:
        result = torch.full_like(problem.x, torch.nan)
        z = total = torch.zeros_like(problem.x)
        rows = torch.arange(len(problem), device=z.device)
        logits, pullback = problem.linearise(z)
        candidates = problem.rivals(logits, self.rivals)
        going = torch.ones_like(rows, dtype=torch.bool)
        for _ in range(self.steps):
            moves, lengths = boundaries(problem, z, logits, pullback, candidates)
            # A boundary that lies outside the box may still bend into it.
            lengths = lengths.where(
                lengths.isfinite(), 1e30 / moves.flatten(2).abs().amax(2).sign()
            )
            lengths, order = lengths.topk(min(self.kept_rivals, candidates.shape[1]), largest=False)
            going = going & lengths[:, 0].isfinite()
            if not going.any():
                break
            total = (total + moves[torch.arange(len(rows), device=z.device), order[:, 0]])[going]
            candidates = candidates.gather(1, order)[going]
            rows = rows[going]
            problem = problem[going]
            z = problem.inside((1 + self.overshoot) * total)
            logits, pullback = problem.linearise(z)  # One pass checks this step and aims the next.
            going = ~(problem.lead(logits) < 0)
            result[rows[~going]] = (1 + self.overshoot) * total[~going]
            if not going.any():
                break
        return result


@dataclass
class DDN:
    """Rony et al. 2019, with its first radius and step set by the model's own scale."""

    steps: int = 100
    gamma: float = 0.05
    attack = True

    def __post_init__(self) -> None:
        require_counts(steps=self.steps)
        require_share("gamma", self.gamma)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        z = torch.zeros_like(x)
        norm = problem.norm
        shortest = Shortest(problem)
        logits, pullback = problem.linearise(z)
        scale = boundaries(problem, z, logits, pullback, problem.rivals(logits, 1))[1][:, 0]
        radius = scale = scale.nan_to_num(1, 1).clamp(max=1 + norm.length(problem.scaled(x)))
        flipped = torch.zeros_like(problem.leader, dtype=torch.bool)
        sign, pivot = (1, problem.leader) if problem.target is None else (-1, problem.target)
        own = one_hot(pivot, logits.shape[1]).to(logits.dtype)
        for step in range(self.steps):
            # Proportional to the cross-entropy's gradient, which itself underflows when confident.
            gradient = pullback(
                sign * (logits.masked_fill(own.bool(), -torch.inf).softmax(1) - own)
            )
            rate = 0.01 + 0.99 * (1 + math.cos(math.pi * step / self.steps)) / 2
            z = z + per_row(rate * scale, z) * norm.steepest(gradient)
            radius = radius * torch.where(flipped, 1 - self.gamma, 1 + self.gamma)
            z = problem.inside(norm.resized(norm.within(z, radius), radius))
            logits, pullback = problem.linearise(z)
            flipped = shortest.offer(problem, z, logits) < 0
        return shortest.perturbation()
