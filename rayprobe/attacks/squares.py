"""A random search over the corners of the L∞ ball, with no gradient (Andriushchenko et al. 2020).

The numbers here were tuned on `madry_tiny` and `mnist_cnn_a`.
"""

import math

import torch
from torch import Tensor

from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.rays.vectors import like, per_row

# The share of an input that the first squares cover: to refine a good point, and to start afresh.
SMALL_SQUARES = 0.08
WIDE_SQUARES = 0.6
_STEPS_TO_SHRINK = 4  # After so many steps, the area of a square is down by a factor of √2.
_PROPOSALS_PER_STEP = 8
_STEPS_IN_THE_FIRST_ROUND = 24
_WORTH_GOING_ON = 0.01  # The share of the remaining lead that a round must gain.
_LEAST_SIDE = 4  # An input with a shorter side is no picture, and gets scattered features instead.


def square_search(
    problem: Problem,
    shortest: Shortest,
    z: Tensor,
    radius: Tensor,
    queries: int,
    first_share: float = SMALL_SQUARES,
) -> Tensor:
    """Flips squares of `z`, and keeps what lowers the lead. Gives whether that helped at first.

    The rounds double in length, and an input leaves after one that gains little. Every input gets
    the same squares, so none depends on the rest of its batch.
    """
    source = torch.Generator().manual_seed(problem.context.seed)
    corner = z.where(z != 0, -per_row(radius, z))
    leads = problem.lead(problem.logits(problem.inside(corner)))
    gained_at_first = torch.zeros_like(leads, dtype=torch.bool)
    most_steps = math.ceil(queries / _PROPOSALS_PER_STEP)
    steps = range(_STEPS_IN_THE_FIRST_ROUND)
    while len(problem) and len(steps):
        leads_before = leads.clone()
        repeated = problem[problem.each().repeat_interleave(_PROPOSALS_PER_STEP)]
        for step in steps:
            share = first_share / math.sqrt(1 + step / _STEPS_TO_SHRINK)
            squares = _squares(z.shape[1:], share, source).to(z.device)
            _take_best_proposal(repeated, corner, leads, radius, squares)
        found = problem.inside(corner)
        shortest.offer(problem, found, problem.logits(found))

        going = (leads >= 0) & (leads_before - leads > _WORTH_GOING_ON * leads)
        if steps.start == 0:
            gained_at_first = going
        problem = problem[going]
        corner = corner[going]
        leads = leads[going]
        radius = radius[going]
        steps = range(steps.stop, min(2 * steps.stop, most_steps))
    return gained_at_first


def _take_best_proposal(
    repeated: Problem, corner: Tensor, leads: Tensor, radius: Tensor, squares: Tensor
) -> None:
    """Tries each square on each input, and updates `corner` and `leads` where one does better.

    `repeated` holds every input once for each square.
    """
    sums_under_squares = corner.flatten(1) @ like(squares, corner).flatten(1).T
    opposite = torch.where(sums_under_squares > 0, -1, 1) * radius[:, None]
    opposite = per_row(opposite.flatten(), corner).unflatten(0, opposite.shape)
    proposals = torch.where(squares, opposite, corner[:, None])

    logits = repeated.logits(repeated.inside(proposals.flatten(0, 1)))
    lowest, best = repeated.lead(logits).view_as(sums_under_squares).min(1)
    is_better = lowest < leads
    corner[is_better] = proposals[is_better, best[is_better]]
    leads[is_better] = lowest[is_better]


def stripes(problem: Problem, radius: Tensor) -> Tensor:
    """A corner of the L∞ ball that owes nothing to gradients: upright stripes on a picture."""
    noise = problem.noise()
    if noise.ndim > 2:
        noise = noise[..., :1, :].expand_as(noise)
    return per_row(radius, noise) * noise.sign()


def _squares(shape: torch.Size, share: float, source: torch.Generator) -> Tensor:
    """A mask for each proposal. It covers up to a `share` of a picture, in some of its channels."""
    if len(shape) < 2 or min(shape[-2:]) < _LEAST_SIDE:
        draws = torch.rand(_PROPOSALS_PER_STEP, shape.numel(), generator=source)
        at_least_one = draws.amin(1, keepdim=True).clamp(min=share)
        return (draws <= at_least_one).reshape(-1, *shape)

    longest_side = math.sqrt(share * shape[-2:].numel())
    sides = (torch.rand(_PROPOSALS_PER_STEP, 1, generator=source) * longest_side).ceil()
    rows = _spans(shape[-2], sides, source)
    columns = _spans(shape[-1], sides, source)
    draws = torch.rand(_PROPOSALS_PER_STEP, shape[:-2].numel(), generator=source)
    half_or_at_least_one = draws.amax(1, keepdim=True).clamp(max=0.5)
    channels = draws >= half_or_at_least_one
    squares = channels[:, :, None, None] & rows[:, None, :, None] & columns[:, None, None, :]
    return squares.reshape(-1, *shape)


def _spans(size: int, lengths: Tensor, source: torch.Generator) -> Tensor:
    """For each length, a mask of so many neighbours at a random place along an axis."""
    first = (torch.rand(lengths.shape, generator=source) * (size + 1 - lengths)).floor()
    offsets = torch.arange(size) - first
    return (offsets >= 0) & (offsets < lengths)
