"""Snow, frost and fog."""

from typing import NamedTuple

import torch
from torch import Tensor

from rayprobe_standard.benchmark import draws, filters, textures
from rayprobe_standard.benchmark.kind import Kind
from rayprobe_standard.corruptions.photometry import Generators, by_picture

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601.

# These four are the benchmark's.
_GLARE_GAIN = 1.5
_GLARE_OFFSET = 0.5
_UPWARDS = -90  # Degrees.
_STEEPEST_WIND = 45


class Snow(NamedTuple):
    mean: float  # Of the noise that flakes are cut from.
    std: float
    zoom: float
    threshold: float
    radius: float  # Of the streaks.
    sigma: float
    kept: float  # The share of the picture that has no glare.


class Frost(NamedTuple):
    picture: float
    frost: float
    scale: float = 1  # CIFAR-10-C shrinks the photographs.


class Fog(NamedTuple):
    weight: float
    decay: float


class Pane(NamedTuple):
    colour: tuple[float, float, float]
    std: float


# The mean colour of each of the benchmark's five photographs, and its spread in a crop of 224 px.
_PANES = (
    Pane((0.33, 0.59, 0.65), 0.068),
    Pane((0.76, 0.78, 0.81), 0.083),
    Pane((0.78, 0.80, 0.83), 0.079),
    Pane((0.57, 0.63, 0.68), 0.103),
    Pane((0.40, 0.44, 0.49), 0.148),
)
# Chosen so that pixels 1, 2, 4, 8 and 16 apart correlate about as in those photographs: by 0.77,
# 0.58, 0.47, 0.37 and 0.31.
_NEEDLE_LENGTH = 30
_NEEDLE_SIGMA = 0.6
_HAZE_DECAY = 1.1
_HAZE_SHARE = 0.5  # Of the variance.


def add_snow(x: Tensor, constants: Snow, generators: Generators) -> Tensor:
    noise = constants.mean + constants.std * draws.normal(generators, 1, *x.shape[2:])
    # On the CPU, so that the threshold cuts the same flakes on every device.
    noise = filters.magnify(noise, constants.zoom)
    flakes = noise.clamp(max=1) * (noise >= constants.threshold)
    degrees = _UPWARDS + _STEEPEST_WIND * draws.signed(generators)
    streaks = filters.streak(flakes.to(x), constants.radius, constants.sigma, degrees)

    glare = torch.maximum(x, _GLARE_GAIN * _grey(x) + _GLARE_OFFSET)
    return glare.lerp(x, constants.kept) + (streaks + streaks.flip(2, 3))


def add_frost(x: Tensor, constants: Frost, generators: Generators) -> Tensor:
    """Needles of ice in a haze, with the colour and spread of one of the photographs."""
    choices = (len(_PANES) * draws.uniform(generators)).long()
    panes = [_PANES[choice] for choice in choices.tolist()]
    colour = x.new_tensor([pane.colour for pane in panes])[:, :, None, None]
    if x.shape[1] == 1:
        colour = _grey(colour)
    std = by_picture(x.new_tensor([pane.std for pane in panes]))

    needles = textures.needles(x, round(_NEEDLE_LENGTH * constants.scale), generators)
    needles = filters.soften(needles, _NEEDLE_SIGMA * constants.scale)
    haze = textures.plasma(x, _HAZE_DECAY, generators)
    texture = _with_variance(needles, 1 - _HAZE_SHARE) + _with_variance(haze, _HAZE_SHARE)
    frost = (colour + std * texture).clamp(0, 1)
    return constants.picture * x + constants.frost * frost


def add_fog(x: Tensor, constants: Fog, generators: Generators) -> Tensor:
    layer = constants.weight * textures.plasma(x, constants.decay, generators)
    largest = x.amax((1, 2, 3), keepdim=True)
    return (x + layer) * (largest / (largest + constants.weight))


def _grey(x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    return (x * x.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)


def _with_variance(layer: Tensor, variance: float) -> Tensor:
    """And a mean of 0. A flat layer stays flat."""
    centred = layer - layer.mean((2, 3), keepdim=True)
    own = centred.square().mean((2, 3), keepdim=True)
    return centred * (variance / own.clamp(min=torch.finfo(own.dtype).eps)).sqrt()


snow = Kind(
    "snow",
    add_snow,
    imagenet=[
        Snow(0.1, 0.3, 3, 0.5, 10, 4, 0.8),
        Snow(0.2, 0.3, 2, 0.5, 12, 4, 0.7),
        Snow(0.55, 0.3, 4, 0.9, 12, 8, 0.7),
        Snow(0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
        Snow(0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
    ],
    cifar=[
        Snow(0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        Snow(0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        Snow(0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        Snow(0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        Snow(0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    random=True,
)

frost = Kind(
    "frost",
    add_frost,
    imagenet=[Frost(1, 0.4), Frost(0.8, 0.6), Frost(0.7, 0.7), Frost(0.65, 0.7), Frost(0.6, 0.75)],
    cifar=[
        Frost(1, 0.2, scale=0.2),
        Frost(1, 0.3, scale=0.2),
        Frost(0.9, 0.4, scale=0.2),
        Frost(0.85, 0.4, scale=0.2),
        Frost(0.75, 0.45, scale=0.2),
    ],
    at_zero={"picture": 1, "frost": 0},
    random=True,
    note="Frost is a generated stand-in for the benchmark's photographs, with similar statistics.",
)

fog = Kind(
    "fog",
    add_fog,
    imagenet=[Fog(1.5, 2), Fog(2, 2), Fog(2.5, 1.7), Fog(2.5, 1.5), Fog(3, 1.4)],
    cifar=[Fog(0.2, 3), Fog(0.5, 3), Fog(0.75, 2.5), Fog(1, 2), Fog(1.5, 1.75)],
    at_zero={"weight": 0},
    random=True,
)
