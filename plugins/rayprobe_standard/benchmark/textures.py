"""Random layers of one channel, for fog and frost."""

import math

import torch
from torch import Tensor

from rayprobe_standard.benchmark import draws
from rayprobe_standard.corruptions.photometry import Generators

# Needles of ice cross a pixel this often on average: sparse enough to be seen one by one.
_NEEDLES_PER_PIXEL = 1.0


def plasma(like: Tensor, decay: float, generators: Generators) -> Tensor:
    """Part of a diamond-square fractal (Fournier et al. 1982) that wraps round and spans [0, 1]."""
    height, width = like.shape[2:]
    doublings = math.ceil(math.log2(max(height, width, 2)))
    corners = like.new_zeros(len(like), 1, 1)
    for doubling in range(doublings):
        side = 2**doubling
        # The benchmark multiplies by its roughness twice.
        roughness = decay ** (-2 * doubling)
        bumps = roughness * draws.signed(generators, 3, side, side).to(like)

        top_ends = corners + corners.roll(-1, 2)
        left_ends = corners + corners.roll(-1, 1)
        centres = (top_ends + top_ends.roll(-1, 1)) / 4 + bumps[:, 0]
        tops = (top_ends + centres + centres.roll(1, 1)) / 4 + bumps[:, 1]
        lefts = (left_ends + centres + centres.roll(1, 2)) / 4 + bumps[:, 2]

        finer = like.new_empty(len(like), 2 * side, 2 * side)
        finer[:, ::2, ::2] = corners
        finer[:, ::2, 1::2] = tops
        finer[:, 1::2, ::2] = lefts
        finer[:, 1::2, 1::2] = centres
        corners = finer

    raised = corners - corners.amin((1, 2), keepdim=True)
    scaled = raised / raised.amax((1, 2), keepdim=True)
    return scaled[:, None, :height, :width]


def needles(like: Tensor, length: int, generators: Generators) -> Tensor:
    """Straight lines of random place, angle and brightness, added up. They wrap round."""
    height, width = like.shape[2:]
    count = math.ceil(_NEEDLES_PER_PIXEL * height * width / length)
    down, across, turn, brightness = draws.uniform(generators, 4, count, 1).unbind(1)
    steps = torch.arange(length)
    rows = (height * down + steps * (math.tau * turn).sin()).floor() % height
    columns = (width * across + steps * (math.tau * turn).cos()).floor() % width
    places = width * rows.long() + columns.long()

    # On the CPU, where the order of the additions is fixed.
    layer = torch.zeros(len(like), height * width)
    layer.scatter_add_(1, places.flatten(1), brightness.expand(places.shape).flatten(1))
    return layer.view(-1, 1, height, width).to(like)
