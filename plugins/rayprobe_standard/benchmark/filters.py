"""Linear filters that several kinds share, with the borders of the benchmark's own libraries."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

_SIGMAS_IN_A_KERNEL = 4  # As in SciPy.


def correlate(x: Tensor, kernel: Tensor) -> Tensor:
    """With a square kernel and the border `c b | a b c`, by Fourier transform."""
    height, width = x.shape[2:]
    for axis in (2, 3):
        # Unlike torch's padding, this may be wider than the picture.
        sources = np.pad(np.arange(x.shape[axis]), len(kernel) // 2, "reflect")
        x = x.index_select(axis, torch.from_numpy(sources).to(x.device))
    size = [next_fast_len(side, real=True) for side in x.shape[2:]]
    spectrum = torch.fft.rfft2(x, size)
    spectrum *= torch.fft.rfft2(kernel.to(x), size).conj()
    return torch.fft.irfft2(spectrum, size)[:, :, :height, :width]


def gaussian_weights(steps: NDArray[np.int_], sigma: float) -> NDArray[np.float64]:
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    return weights / weights.sum()


def soften(x: Tensor, sigma: float) -> Tensor:
    """The stock Gaussian blur, but faster for the few pixels that a small σ reaches."""
    radius = int(_SIGMAS_IN_A_KERNEL * sigma + 0.5)
    steps = np.arange(-radius, radius + 1)
    weights = gaussian_weights(steps, sigma)
    blurred_down = _sum_of_shifts(x, weights, steps, 0 * steps)
    return _sum_of_shifts(blurred_down, weights, 0 * steps, steps)


def streak(x: Tensor, radius: float, sigma: float, degrees: Tensor) -> Tensor:
    """ImageMagick's motion blur: half a Gaussian, over 2 × radius + 1 pixels along one ray.

    Each picture has its own angle, clockwise from the right.
    """
    steps = np.arange(math.ceil(2 * radius) + 1)
    weights = gaussian_weights(steps, sigma)
    weights[-1] *= 2 * radius + 1 - steps[-1]  # The last pixel fades in as the radius grows.
    weights /= weights.sum()
    streaked = []
    for picture, angle in zip(x.split(1), degrees.deg2rad().tolist(), strict=True):
        down = np.rint(steps * math.sin(angle)).astype(int)
        right = np.rint(steps * math.cos(angle)).astype(int)
        streaked.append(_sum_of_shifts(picture, weights, down, right))
    return torch.cat(streaked)


def _sum_of_shifts(
    x: Tensor, weights: NDArray[np.float64], down: NDArray[np.int_], right: NDArray[np.int_]
) -> Tensor:
    """Weighs the pixels that lie `down` and `right` of each. Past a border, the last repeats."""
    height, width = x.shape[2:]
    tall = int(abs(down).max())
    wide = int(abs(right).max())
    padded = functional.pad(x, (wide, wide, tall, tall), "replicate")
    total = torch.zeros_like(x)
    for weight, top, left in zip(weights, tall + down, wide + right, strict=True):
        total.add_(padded[:, :, top : top + height, left : left + width], alpha=weight)
    return total


def magnify(x: Tensor, factor: float) -> Tensor:
    """Bilinear, about the centre. The benchmark crops, zooms and trims, each to whole pixels."""
    height, width = x.shape[2:]
    middle = _middle(x, math.ceil(height / factor), math.ceil(width / factor))
    size = [round(side * factor) for side in middle.shape[2:]]
    planes = middle.flatten(0, 1)[:, None]  # torch is twice as fast with one channel a picture.
    zoomed = functional.interpolate(planes, size, mode="bilinear", align_corners=True)
    return _middle(zoomed, height, width).view(x.shape)


def _middle(x: Tensor, height: int, width: int) -> Tensor:
    top = (x.shape[2] - height) // 2
    left = (x.shape[3] - width) // 2
    return x[:, :, top : top + height, left : left + width]
