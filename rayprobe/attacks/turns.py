"""Turns a perturbation along the decision boundary, towards the boundary's nearest point.

At the nearest point, the perturbation and the boundary's normal point the same way. So each step
turns the perturbation a little towards the gradient, and sets its length apart from that, to end
just past the boundary. Steps along the gradient alone would fall short of it.

The numbers here were tuned on LeNet in L2 and on the robust LeNet in L∞.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.rays.vectors import dot

# A ray that runs along the boundary has next to no slope, and Newton's step would be wild. So its
# slope counts as at least this share of the steepest, and its length changes by at most that share.
_LEAST_SLOPE = 0.3
_MOST_CHANGE = 0.3
_OVERSHOOT = 0.03  # How far past the boundary a step aims, as a share of its turn.


def schedule(first: float, last: float, steps: int) -> list[float]:
    """Turns that shrink geometrically. Each is a share of the perturbation's length."""
    return torch.logspace(math.log10(first), math.log10(last), steps).tolist()


def turned(
    problem: Problem, z: Tensor, gradient: Tensor, turn: float, length: Tensor, new_length: Tensor
) -> Tensor:
    """`z` turned towards `gradient` by about the share `turn` of its `length`, then resized."""
    norm = problem.norm
    step = norm.step(z, gradient, turn * length, problem.room, problem.target is not None)
    moved = norm.stretched(norm.within(z + step, length), new_length, problem.room)
    moved = moved.nan_to_num(nan=0)
    return problem.inside(moved) if problem.room is None else moved


def follow_boundary(
    problem: Problem, shortest: Shortest, z: Tensor, rival: Tensor | None, turns: Sequence[float]
) -> Tensor:
    """Takes one step for each of the `turns`, and gives the last `z`.

    It follows the boundary with `rival`, or else with whichever class is highest at each step.
    """
    for turn in turns:
        logits, pullback = problem.linearise(z)
        shortest.offer(problem, z, logits)
        weights = problem.contrast(logits, rival)
        gradient = pullback(weights)
        length = problem.norm.length(z)
        on_the_boundary = _newtons_length(problem, z, length, gradient, dot(weights, logits))
        z = turned(problem, z, gradient, turn, length, on_the_boundary * (1 + _OVERSHOOT * turn))
    return z


def polish(
    problem: Problem, shortest: Shortest, z: Tensor, rival: Tensor | None, turns: Sequence[float]
) -> None:
    """As `follow_boundary`, where only `shortest` is wanted: the last point needs no gradient."""
    z = follow_boundary(problem, shortest, z, rival, turns[:-1])
    shortest.offer(problem, z, problem.logits(z))


def _newtons_length(
    problem: Problem, z: Tensor, length: Tensor, gradient: Tensor, rival_ahead_by: Tensor
) -> Tensor:
    """The length at which the ray through `z` meets the linearised boundary."""
    slope = torch.maximum(dot(gradient, z) / length, _LEAST_SLOPE * problem.norm.dual(gradient))
    wanted = (length - rival_ahead_by / slope).nan_to_num(nan=0)
    return wanted.clamp((1 - _MOST_CHANGE) * length, (1 + _MOST_CHANGE) * length)
