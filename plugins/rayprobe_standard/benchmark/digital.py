"""The elastic transform and pixelation."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from rayprobe_standard.benchmark import draws, filters
from rayprobe_standard.benchmark.kind import Kind
from rayprobe_standard.corruptions.photometry import Generators

# These three are the benchmark's. ImageNet-C scales by 244, though its pictures have 224 px.
_IMAGENET_STRETCH = 244 / 224
_SIGMAS_IN_A_KERNEL = 3
_ANCHORS = ((1, 1), (1, -1), (-1, -1))  # Right of the centre and below it, in thirds of a side.


class Elastic(NamedTuple):
    """Each is a share of the picture's shorter side, times `stretch`."""

    amplitude: float
    sigma: float
    jitter: float
    stretch: float = 1


class Pixelation(NamedTuple):
    scale: float


def warp(x: Tensor, constants: Elastic, generators: Generators) -> Tensor:
    """Places are (column, row), as in `grid_sample`. The two steps reflect differently."""
    height, width = x.shape[2:]
    side = constants.stretch * min(height, width)
    size = x.new_tensor([width, height])[:, None, None]
    columns = torch.arange(width).to(x).expand(height, width)
    rows = torch.arange(height).to(x)[:, None].expand(height, width)
    places = torch.stack([columns, rows])

    jitter = side * constants.jitter * draws.signed(generators, len(_ANCHORS), 2)
    affine = _affine_maps(height, width, jitter).to(x)[..., None, None]
    sources = affine[:, 0] * columns + affine[:, 1] * rows + affine[:, 2]
    grid = 2 * sources / (size - 1).clamp(min=1) - 1
    x = functional.grid_sample(x, grid.movedim(1, 3), "bilinear", "reflection", align_corners=True)

    noise = draws.signed(generators, 2, height, width).to(x)
    down = _smoothing_matrix(height, side * constants.sigma).to(x)
    across = _smoothing_matrix(width, side * constants.sigma).to(x)
    sources = places + side * constants.amplitude * (down @ noise @ across.T)
    grid = (2 * sources + 1) / size - 1
    return functional.grid_sample(
        x, grid.movedim(1, 3), "bilinear", "reflection", align_corners=False
    )


def _affine_maps(height: int, width: int, jitter: Tensor) -> Tensor:
    """For each picture, the 3 × 2 matrix that takes (column, row, 1) of a moved anchor back."""
    centre = torch.tensor([width // 2, height // 2], dtype=torch.float64)
    third = max(1, min(height, width) // 3)
    anchors = centre + third * torch.tensor(_ANCHORS)
    moved = functional.pad(anchors + jitter, (0, 1), value=1)
    return torch.linalg.inv(moved) @ anchors


def _smoothing_matrix(size: int, sigma: float) -> Tensor:
    """A Gaussian blur of one axis, with the border `b a | a b`, however often that repeats."""
    radius = int(_SIGMAS_IN_A_KERNEL * sigma + 0.5)
    if radius == 0:
        return torch.eye(size)
    steps = np.arange(-radius, radius + 1)
    weights = torch.from_numpy(filters.gaussian_weights(steps, sigma)).float()
    padded = torch.from_numpy(np.pad(np.arange(size), radius, "symmetric")).long()
    sources = padded.unfold(0, len(weights), 1)
    return weights.new_zeros(size, size).scatter_add_(1, sources, weights.expand(sources.shape))


def coarsen(x: Tensor, constants: Pixelation) -> Tensor:
    """By Pillow, whose rounding decides which box a pixel on an edge belongs to."""
    height, width = x.shape[2:]
    few_rows = max(1, int(height * constants.scale))
    few_columns = max(1, int(width * constants.scale))
    planes = []
    for plane in x.flatten(0, 1).float().numpy(force=True):
        small = Image.fromarray(plane).resize((few_columns, few_rows), Image.Resampling.BOX)
        planes.append(np.asarray(small.resize((width, height), Image.Resampling.BOX)))
    return torch.from_numpy(np.stack(planes)).to(x).view(x.shape)


elastic_transform = Kind(
    "elastic_transform",
    warp,
    imagenet=[
        Elastic(2, 0.7, 0.1, _IMAGENET_STRETCH),
        Elastic(2, 0.08, 0.2, _IMAGENET_STRETCH),
        Elastic(0.05, 0.01, 0.02, _IMAGENET_STRETCH),
        Elastic(0.07, 0.01, 0.02, _IMAGENET_STRETCH),
        Elastic(0.12, 0.01, 0.02, _IMAGENET_STRETCH),
    ],
    cifar=[
        Elastic(0, 0, 0.08),
        Elastic(0.05, 0.2, 0.07),
        Elastic(0.08, 0.06, 0.06),
        Elastic(0.1, 0.04, 0.05),
        Elastic(0.1, 0.03, 0.03),
    ],
    at_zero={"amplitude": 0, "jitter": 0},
    random=True,
    words="an elastic transform",
)

pixelate = Kind(
    "pixelate",
    coarsen,
    imagenet=[Pixelation(scale) for scale in (0.6, 0.5, 0.4, 0.3, 0.25)],
    cifar=[Pixelation(scale) for scale in (0.95, 0.9, 0.85, 0.75, 0.65)],
    words="pixelation",
)
