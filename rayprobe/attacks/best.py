"""Turns a ray along the boundary until it meets it squarely."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.classic import DeepFool, boundaries
from rayprobe.attacks.problem import Problem, Shortest, require_counts
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import dot, per_row

_STEPS = {"l2": 30, "linf": 20}


def schedule(first: float, last: float, steps: int) -> list[float]:
    return torch.logspace(math.log10(first), math.log10(last), steps).tolist()


def turned(
    problem: Problem, z: Tensor, gradient: Tensor, turn: float, old: Tensor, length: Tensor
) -> Tensor:
    """`z` turned towards `gradient` by about the share `turn` of its `old` length, at a new one."""
    norm = problem.norm
    along = norm.steepest(gradient)
    if problem.target is not None:
        # Signs alone cannot balance the several classes that stand in a target's way.
        along = norm.resized(
            gradient, torch.full_like(old, 1 if problem.threat.norm == "l2" else 5)
        )
    moved = norm.resized(norm.within(z + per_row(turn * old, z) * along, old), length)
    if problem.room and problem.threat.norm == "l2":
        for _ in range(4):  # What clipping takes, the other features make up.
            moved = moved * per_row((length / norm.length(problem.inside(moved))).clamp(max=2), z)
    return problem.inside(moved.nan_to_num(0))


def follow(
    problem: Problem, shortest: Shortest, z: Tensor, rival: Tensor | None, turns: list[float]
) -> Tensor:
    """Takes Newton's step along the ray to just past the boundary, and turns towards its normal.

    At the nearest point the ray and the normal coincide. Fixing the length apart from the turn
    keeps the search on the boundary, where steps along the gradient alone fall short of it.
    """
    norm = problem.norm
    for turn in turns:
        logits, pullback = problem.linearise(z)
        shortest.offer(problem, z, logits)
        weights = problem.contrast(logits, rival)
        length = norm.length(z)
        gradient = pullback(weights)
        slope = torch.maximum(dot(gradient, z) / length, 0.3 * norm.dual(gradient))
        wanted = (
            (length - dot(weights, logits) / slope).nan_to_num(0).clamp(0.7 * length, 1.3 * length)
        )
        z = turned(problem, z, gradient, turn, length, wanted * (1 + 0.03 * turn))
    return z


def polishing(problem: Problem, steps: int) -> list[float]:
    """A target must pass every other class, and settling among them takes many small turns."""
    if problem.target is None:
        return schedule(0.8, 0.05, steps)
    return schedule(0.8, 0.002, (6 if problem.threat.norm == "l2" else 16) * steps)


@dataclass
class Best:
    """Scouts the boundary of each of the nearest rivals, then polishes the closest.

    Attributes:
        steps: Of polishing. By default 30 in L2 and 20 in L∞, or 14 for inputs of over 20,000
            values.
    """

    steps: int | None = None
    rivals: int = 4
    attack = True
    beside_deepfool = True

    def __post_init__(self) -> None:
        require_counts(steps=self.steps, rivals=self.rivals)

    @torch.no_grad()
    def __call__(self, x: Tensor, context: Context) -> Tensor:
        problem = Problem(x, context)
        shortest = Shortest(problem)
        self.search(problem, shortest)
        return shortest.perturbation()

    def search(self, problem: Problem, shortest: Shortest) -> None:
        steps = self.steps or (14 if problem.is_large else _STEPS[problem.threat.norm])
        origin = torch.zeros_like(problem.x)
        logits, pullback = problem.linearise(origin)
        candidates = problem.rivals(logits, max(9, self.rivals))
        moves, lengths = boundaries(problem, origin, logits, pullback, candidates)
        order = lengths.topk(min(self.rivals, candidates.shape[1]), largest=False).indices
        candidates = candidates.gather(1, order)
        rows = torch.arange(len(problem), device=origin.device)

        scouting = schedule(0.8, 0.5, max(2, steps // 7))
        scouted = torch.stack(
            [
                follow(problem, shortest, moves[rows, place], rival, scouting)
                for place, rival in zip(order.T, candidates.T, strict=True)
            ]
        )
        lengths = torch.stack([problem.norm.length(z) for z in scouted])
        closest = lengths.where(lengths > 0, torch.inf).argmin(0)
        follow(
            problem,
            shortest,
            scouted[closest, rows],
            candidates[rows, closest],
            polishing(problem, steps),
        )

        if (missed := shortest.length[problem.rows].isinf()).any():
            part = problem[missed]
            z = part.inside(DeepFool().search(part).nan_to_num(0))
            follow(part, shortest, z, None, polishing(part, steps))
