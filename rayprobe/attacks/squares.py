"""A random search over the corners of the L∞ ball, with no gradient (Andriushchenko et al. 2020).

The numbers here were tuned on `madry_tiny` and `mnist_cnn_a`.
"""

import math

import torch
from torch import Tensor

from rayprobe.attacks.problem import Problem, Shortest, places_of
from rayprobe.rays.vectors import like, per_row

# The share of an input that the first squares cover: to refine a good point, and to start afresh.
SMALL_SQUARES = 0.08
WIDE_SQUARES = 0.6
_STEPS_TO_SHRINK = 3  # After so many steps, the area of a square is down by a factor of √2.
_PROPOSALS_PER_STEP = 12
_STEPS_IN_THE_FIRST_ROUND = 16
_WORTH_GOING_ON = 0.02  # The share of the remaining lead that a round must gain.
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
    signs = torch.where(z > 0, 1.0, -1.0).to(z.dtype)
    leads = problem.lead(problem.logits(problem.inside(per_row(radius, z) * signs)))
    gained_at_first = torch.zeros_like(leads, dtype=torch.bool)
    most_steps = math.ceil(queries / _PROPOSALS_PER_STEP)
    steps = range(_STEPS_IN_THE_FIRST_ROUND)
    while len(problem) and len(steps):
        leads_before = leads
        corners = _Corners(problem, radius)
        for step in steps:
            share = first_share / math.sqrt(1 + step / _STEPS_TO_SHRINK)
            squares = like(random_squares(z.shape[1:], share, source), z)
            signs, leads = corners.after_best_proposal(signs, leads, squares)
        found = problem.inside(per_row(radius, signs) * signs)
        shortest.offer(problem, found, problem.logits(found))

        is_going = (leads >= 0) & (leads_before - leads > _WORTH_GOING_ON * leads)
        if steps.start == 0:
            gained_at_first = is_going
        going = places_of(is_going)
        problem = problem[going]
        signs = signs[going]
        leads = leads[going]
        radius = radius[going]
        steps = range(steps.stop, min(2 * steps.stop, most_steps))
    return gained_at_first


class _Corners:
    """The corners of each input's ball. One is given by a sign for every feature."""

    def __init__(self, problem: Problem, radius: Tensor) -> None:
        self._problem = problem
        self._repeated = problem[problem.each().repeat_interleave(_PROPOSALS_PER_STEP)]
        self._reach = per_row(radius, problem.x).expand_as(problem.x)
        self._lowest = problem.points(problem.inside(-self._reach))
        self._highest = problem.points(problem.inside(self._reach))

    def after_best_proposal(
        self, signs: Tensor, leads: Tensor, squares: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Tries each square on each input. Gives the new signs, and the leads there."""
        # A square goes up where its features are mostly down, and otherwise down.
        goes_up = (signs.flatten(1) @ squares.flatten(1).T <= 0).to(signs.dtype)
        shares_up = (signs + 1) / 2
        filling = per_row(goes_up.flatten(), signs).unflatten(0, goes_up.shape)
        proposals = torch.lerp(shares_up[:, None], filling, squares)

        logits = self._logits(proposals)
        lowest, best = self._repeated.lead(logits).view_as(goes_up).min(1)
        is_better = lowest < leads
        chosen = 2 * proposals[self._problem.each(), best] - 1
        return chosen.where(per_row(is_better, signs), signs), lowest.where(is_better, leads)

    def _logits(self, shares_up: Tensor) -> Tensor:
        """By input and proposal, 1 stands for a feature's highest value and 0 for its lowest."""
        if self._problem.threat.subspace is not None:  # There, features do not move one by one.
            z = self._reach[:, None] * (2 * shares_up - 1)
            return self._repeated.logits(self._repeated.inside(z.flatten(0, 1)))
        points = torch.lerp(self._lowest[:, None], self._highest[:, None], shares_up)
        logits, _ = self._problem.context.linearise(points.flatten(0, 1), gradient=False)
        return logits


def stripes(problem: Problem, radius: Tensor) -> Tensor:
    """A corner of the L∞ ball that owes nothing to gradients: upright stripes on a picture."""
    noise = problem.noise()
    if noise.ndim > 2:
        noise = noise[..., :1, :].expand_as(noise)
    return per_row(radius, noise) * noise.sign()


def random_squares(shape: torch.Size, share: float, source: torch.Generator) -> Tensor:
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
