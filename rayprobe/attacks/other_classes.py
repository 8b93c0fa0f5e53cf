"""Starts beyond the boundary, at an input of another class, and follows the boundary inwards.

Such a start owes nothing to the gradients at the input, so it gets round those that are masked.
"""

import torch
from torch import Tensor

from rayprobe.attacks.best import LAST_POLISHING_TURN, WIDEST_TURN
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.turns import polish, schedule
from rayprobe.plugging.interfaces import References
from rayprobe.rays.vectors import like, per_row

_BISECTIONS = 6
_NOISE_LENGTH = 2  # Without a reference, it starts from noise of this many far distances.


def from_another_class(problem: Problem, shortest: Shortest, attempt: int, steps: int) -> Tensor:
    """Gives the shortest flip on the way. Each `attempt`, from 0, starts from another class."""
    own = shortest.fresh()
    z = _way_to_another_class(problem, attempt)
    own.offer(problem, z, problem.logits(z))

    # The boundary lies between these fractions of the way.
    inner = problem.x.new_zeros(len(problem))
    outer = problem.x.new_ones(len(problem))
    for _ in range(_BISECTIONS):
        middle = (inner + outer) / 2
        between = per_row(middle, z) * z
        has_flipped = own.offer(problem, between, problem.logits(between)) < 0
        inner = inner.where(has_flipped, middle)
        outer = middle.where(has_flipped, outer)

    turns = schedule(WIDEST_TURN, LAST_POLISHING_TURN, steps)
    polish(problem, own, per_row(outer, z) * z, None, turns)
    shortest.merge(own)
    return own.length(problem)


def _way_to_another_class(problem: Problem, attempt: int) -> Tensor:
    """The `z` that leads to a reference, or else far into noise."""
    noise = problem.norm.resized(problem.noise(), _NOISE_LENGTH * problem.far_distance())
    references = problem.context.references
    if references is None or not len(references.inputs):
        return problem.inside(noise)
    inputs = like(references.inputs, problem.x)
    distance, chosen = _distances_to_unused(problem, references, attempt).min(1)
    to_reference = problem.scaled(inputs[chosen] - problem.x)
    return problem.inside(to_reference.where(per_row(distance.isfinite(), noise), noise))


def _distances_to_unused(problem: Problem, references: References, attempt: int) -> Tensor:
    """By input and reference. It is `inf` for one that is of no use, or that was used before."""
    inputs = like(references.inputs, problem.x)
    classes = references.classes.to(problem.x.device)
    # `cdist` expands the square, which a large offset in the inputs would swamp.
    x = problem.x - inputs[0]
    inputs = inputs - inputs[0]
    if problem.threat.scale is not None:
        scale = like(problem.threat.scale, x)
        x = x / scale
        inputs = inputs / scale
    distances = torch.cdist(x.flatten(1), inputs.flatten(1))

    if problem.target is None:
        distances = distances.masked_fill(classes == problem.leader[:, None], torch.inf)
    else:
        distances = distances.masked_fill(classes != problem.target[:, None], torch.inf)
    for _ in range(attempt):
        least, nearest = distances.min(1, keepdim=True)
        if problem.target is None:
            is_used = classes == classes[nearest]  # The next attempt takes the next class.
        else:
            is_used = distances <= least  # There is only one class, so it takes the next input.
        distances = distances.masked_fill(is_used, torch.inf)
    return distances
