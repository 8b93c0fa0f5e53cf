"""Leaves a local optimum in L∞ by a hop: a few squares jump to a far corner, and descent resumes.

A model that thresholds its input has no gradient across the threshold, so descent never crosses
it. A random search does, but pays a pass for each square. A hop takes the jump from the one and the
rest from the other. The numbers here were tuned on digits from 1,000 on, for `madry_tiny`,
`mnist_cnn_a` and `wong_pgd_mnist`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.descent import Descent
from rayprobe.attacks.problem import Problem, places_of
from rayprobe.attacks.squares import random_squares
from rayprobe.attacks.turns import schedule
from rayprobe.rays.vectors import per_row

_SQUARES_PER_HOP = 3
_LARGEST_SQUARE = 0.2  # As a share of the input.
_TURNS_AFTER_A_HOP = (schedule(0.6, 0.15, steps=6), schedule(0.25, 0.1, steps=6))
_WORTH_GOING_ON = 0.005  # The share of its clean lead that an input must lose at first.
_NEARLY_FLIPPED = 0.08  # With less left, it goes on anyway. From the first digits on `mnist_cnn_a`.


@dataclass(frozen=True)
class Hops:
    """`close` is the share of its clean lead that an input may have left, if it is to take part."""

    close: float
    hops: int


_FIRST_ROUND = Hops(close=0.45, hops=8)
_LATER_ROUNDS = (Hops(close=0.3, hops=24), Hops(close=0.15, hops=48))


def hop(descent: Descent) -> Tensor:
    """Gives the places of the inputs that the first round brought closer to a flip.

    Every input gets the same squares, so none depends on the rest of its batch.
    """
    source = torch.Generator().manual_seed(descent.problem.context.seed)
    shares_at_first = descent.shares_left()
    hop_round(descent, torch.arange(len(descent.problem)), _FIRST_ROUND, source)
    has_gained = shares_at_first - descent.shares_left() > _WORTH_GOING_ON
    going_on = places_of(has_gained | (descent.shares_left() < _NEARLY_FLIPPED))
    for one_round in _LATER_ROUNDS:
        hop_round(descent, going_on, one_round, source)
    return places_of(has_gained)


def hop_round(descent: Descent, rows: Tensor, one_round: Hops, source: torch.Generator) -> None:
    rows = descent.standing_among(rows, one_round.close)
    for number in range(one_round.hops):
        rows = descent.standing_among(rows)
        squares = random_squares(descent.problem.x.shape[1:], _LARGEST_SQUARE, source)
        if len(rows):
            turns = _TURNS_AFTER_A_HOP[number % len(_TURNS_AFTER_A_HOP)]
            _hop_once(descent, rows, squares[:_SQUARES_PER_HOP].any(0), turns)


def _hop_once(descent: Descent, rows: Tensor, jumps: Tensor, turns: list[float]) -> None:
    part = descent.problem[rows]
    z = descent.z[rows]
    corner = per_row(descent.radius[rows], z) * _far_signs(part, z)
    descent.run(rows, part.inside(corner.where(jumps.to(z.device), z)), None, turns)


def _far_signs(problem: Problem, z: Tensor) -> Tensor:
    """Towards the further bound of each feature, or without bounds away from `z`."""
    if problem.room is None:
        goes_up = z <= 0
    else:
        goes_up = problem.room.up > -problem.room.down
    return torch.where(goes_up, 1.0, -1.0).to(z.dtype)
