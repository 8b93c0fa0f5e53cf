"""Defocus, glass, motion and zoom blur."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from rayprobe_standard.benchmark import draws, filters
from rayprobe_standard.benchmark.kind import Kind
from rayprobe_standard.corruptions.photometry import Generators

# These two are the benchmark's.
_LEAST_GRID_RADIUS = 8
_STEEPEST_MOTION = 45  # Degrees.


class Defocus(NamedTuple):
    radius: float
    sigma: float  # Of the blur that softens the disc's edge.


class Glass(NamedTuple):
    sigma: float
    shift: int
    passes: int


class Motion(NamedTuple):
    radius: float
    sigma: float


class Zoom(NamedTuple):
    """Of `numpy.arange` from 1, whose rounding lets in a stop of 1.06 or 1.11."""

    stop: float
    step: float


def defocus(x: Tensor, constants: Defocus) -> Tensor:
    if constants.radius <= _LEAST_GRID_RADIUS:
        margin, softening = _LEAST_GRID_RADIUS, 1
    else:
        margin, softening = int(constants.radius), 2
    offsets = np.arange(-margin, margin + 1)
    disc = offsets[:, None] ** 2 + offsets**2 <= constants.radius**2
    # A disc that touches the grid's edge gains about 1% from this border, as the benchmark's does.
    kernel = ndimage.gaussian_filter(
        disc / disc.sum(), constants.sigma, mode="mirror", radius=softening
    )
    return filters.correlate(x, torch.from_numpy(kernel))


def see_through_glass(x: Tensor, constants: Glass, generators: Generators) -> Tensor:
    pixels = filters.soften(x, constants.sigma).flatten(2)
    for _ in range(constants.passes):
        lots = draws.uniform(generators, 2, *x.shape[2:]).to(x.device)
        sources = _glass_sources(lots, constants.shift)
        pixels = pixels.gather(2, sources[:, None].expand(pixels.shape))
    return filters.soften(pixels.view(x.shape), constants.sigma)


def _glass_sources(lots: Tensor, shift: int) -> Tensor:
    """For each pixel in reading order, the pixel whose value it has after one pass.

    The benchmark visits pixels from the bottom right, and each copies a neighbour. (It is written
    as a swap, but of NumPy's views, so the neighbour keeps its value.)
    """
    height, width = lots.shape[2:]
    steps = (2 * shift * lots).int() - shift
    offsets = width * steps[:, 0] + steps[:, 1]
    visited = torch.zeros(height, width, dtype=torch.bool, device=lots.device)
    visited[shift + 1 : height - shift + 1, shift + 1 : width - shift + 1] = True
    offsets = (offsets * visited).flatten(1)
    places = torch.arange(height * width, device=lots.device)

    # A later neighbour has already taken its own copy. Pointer jumping follows all such chains at
    # once, to the pixel that copied an untouched value.
    ends = places + offsets.clamp(min=0)
    while not torch.equal(further := ends.gather(1, ends), ends):
        ends = further
    return ends + offsets.gather(1, ends)


def shake(x: Tensor, constants: Motion, generators: Generators) -> Tensor:
    degrees = _STEEPEST_MOTION * draws.signed(generators)
    return filters.streak(x, constants.radius, constants.sigma, degrees)


def average_zooms(x: Tensor, constants: Zoom) -> Tensor:
    factors = np.arange(1, constants.stop, constants.step).tolist()
    total = x.clone()
    for factor in factors:
        total += filters.magnify(x, factor)
    return total / (len(factors) + 1)


defocus_blur = Kind(
    "defocus_blur",
    defocus,
    imagenet=[Defocus(3, 0.1), Defocus(4, 0.5), Defocus(6, 0.5), Defocus(8, 0.5), Defocus(10, 0.5)],
    cifar=[
        Defocus(0.3, 0.4),
        Defocus(0.4, 0.5),
        Defocus(0.5, 0.6),
        Defocus(1, 0.2),
        Defocus(1.5, 0.1),
    ],
)

glass_blur = Kind(
    "glass_blur",
    see_through_glass,
    imagenet=[
        Glass(0.7, 1, 2),
        Glass(0.9, 2, 1),
        Glass(1, 2, 3),
        Glass(1.1, 3, 2),
        Glass(1.5, 4, 2),
    ],
    cifar=[
        Glass(0.05, 1, 1),
        Glass(0.25, 1, 1),
        Glass(0.4, 1, 1),
        Glass(0.25, 1, 2),
        Glass(0.4, 1, 2),
    ],
    random=True,
)

motion_blur = Kind(
    "motion_blur",
    shake,
    imagenet=[Motion(10, 3), Motion(15, 5), Motion(15, 8), Motion(15, 12), Motion(20, 15)],
    cifar=[Motion(6, 1), Motion(6, 1.5), Motion(6, 2), Motion(8, 2), Motion(9, 2.5)],
    at_zero={"radius": 0, "sigma": 0},
    random=True,
)

zoom_blur = Kind(
    "zoom_blur",
    average_zooms,
    imagenet=[
        Zoom(1.11, 0.01),
        Zoom(1.16, 0.01),
        Zoom(1.21, 0.02),
        Zoom(1.26, 0.02),
        Zoom(1.31, 0.03),
    ],
    cifar=[Zoom(stop, 0.01) for stop in (1.06, 1.11, 1.16, 1.21, 1.26)],
)
