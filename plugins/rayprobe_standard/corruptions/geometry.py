"""Moves or hides parts of pictures. What comes into view has the grey level `fill`.

torchvision takes one angle for a whole batch. These give each picture its own, through the same
`grid_sample`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rayprobe_standard.corruptions.photometry import Generators, by_picture


def rotate(x: Tensor, degrees: Tensor, *, fill: float) -> Tensor:
    """Anticlockwise, about the centre."""
    cos = degrees.deg2rad().cos()
    sin = degrees.deg2rad().sin()
    aspect = x.shape[3] / x.shape[2]
    return _resampled(x, torch.stack([cos, -sin / aspect, sin * aspect, cos], 1), fill)


def zoom(x: Tensor, factor: Tensor, *, fill: float) -> Tensor:
    zero = torch.zeros_like(factor)
    return _resampled(x, torch.stack([1 / factor, zero, zero, 1 / factor], 1), fill)


def _resampled(x: Tensor, matrices: Tensor, fill: float) -> Tensor:
    """Each row of `matrices` is 2 × 2, and maps a place in the result to its source in [−1, 1]²."""
    without_shift = functional.pad(matrices.view(-1, 2, 2), (0, 1))
    grid = functional.affine_grid(without_shift, list(x.shape), align_corners=False)
    return fill + functional.grid_sample(x - fill, grid, "bilinear", align_corners=False)


def shift(x: Tensor, pixels: Tensor, *, axis: int, fill: float) -> Tensor:
    """To the right, or down. Between two whole pixels it is a straight line."""
    size = x.shape[axis]
    whole = pixels.floor()
    places = torch.arange(size, device=x.device).view(-1, *[1] * (-1 - axis))

    def by_whole_pixels(steps: Tensor) -> Tensor:
        sources = places - by_picture(steps.long())
        moved = x.gather(axis, sources.clamp(0, size - 1).expand(x.shape))
        return moved.where((sources >= 0) & (sources < size), fill)

    return by_whole_pixels(whole).lerp(by_whole_pixels(whole + 1), by_picture(pixels - whole))


def occlude(x: Tensor, area: Tensor, generators: Generators, *, fill: float) -> Tensor:
    """A patch of the picture's own proportions grows from a random point, and stays inside."""
    anchors = torch.stack([torch.rand(2, generator=generator) for generator in generators]).to(x)
    side = area.clamp(0, 1).sqrt()

    def covered(size: int, anchor: Tensor) -> Tensor:
        """The share of each row or column of pixels."""
        first = (size * anchor * (1 - side))[:, None]
        last = first + size * side[:, None]
        edges = torch.arange(size).to(x)
        return (torch.minimum(edges + 1, last) - torch.maximum(edges, first)).clamp(min=0)

    rows = covered(x.shape[2], anchors[:, 0])
    columns = covered(x.shape[3], anchors[:, 1])
    return x + (rows[:, :, None] * columns[:, None])[:, None] * (fill - x)
