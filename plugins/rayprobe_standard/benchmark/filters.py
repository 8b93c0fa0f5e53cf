"""Linear filters that several kinds share, with the borders of the benchmark's own libraries."""

import math

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional


def correlate(padded: Tensor, kernels: Tensor) -> Tensor:
    """Where a kernel lies wholly inside. By Fourier transform, as kernels are up to 81 px wide."""
    height, width = padded.shape[2:]
    size = (next_fast_len(height, real=True), next_fast_len(width, real=True))
    response = torch.fft.rfft2(kernels.to(padded), size).conj()
    spectrum = torch.fft.rfft2(padded, size) * response
    result = torch.fft.irfft2(spectrum, size)
    return result[:, :, : height - kernels.shape[-2] + 1, : width - kernels.shape[-1] + 1]


def mirror(x: Tensor, margin: int) -> Tensor:
    """Pads as `c b | a b c`. Unlike torch's padding, the margin may be wider than the picture."""
    for axis in (2, 3):
        sources = np.pad(np.arange(x.shape[axis]), margin, "reflect")
        x = x.index_select(axis, torch.from_numpy(sources).to(x.device))
    return x


def streak(x: Tensor, radius: float, sigma: float, degrees: Tensor) -> Tensor:
    """ImageMagick's motion blur: half a Gaussian, over 2 × radius + 1 pixels along one ray.

    `degrees` is on the CPU, with an angle for each picture, clockwise from the right.
    """
    reach = math.ceil(2 * radius)
    steps = torch.arange(reach + 1, dtype=torch.float64)
    weights = (-0.5 * (steps / sigma) ** 2).exp()
    weights *= (2 * radius + 1 - steps).clamp(max=1)  # The last pixel fades in as the radius grows.
    weights /= weights.sum()

    angles = degrees.deg2rad()[:, None]
    rows = reach + (steps * angles.sin()).round().long()
    columns = reach + (steps * angles.cos()).round().long()
    pictures = torch.arange(len(x))[:, None]
    kernels = weights.new_zeros(len(x), 2 * reach + 1, 2 * reach + 1)
    kernels.index_put_((pictures, rows, columns), weights, accumulate=True)
    return correlate(functional.pad(x, [reach] * 4, "replicate"), kernels[:, None])


def magnify(x: Tensor, factor: float) -> Tensor:
    """Bilinear, about the centre. The benchmark crops, zooms and trims, each to whole pixels."""
    height, width = x.shape[2:]
    middle = _middle(x, math.ceil(height / factor), math.ceil(width / factor))
    size = [round(side * factor) for side in middle.shape[2:]]
    zoomed = functional.interpolate(middle, size, mode="bilinear", align_corners=True)
    return _middle(zoomed, height, width)


def _middle(x: Tensor, height: int, width: int) -> Tensor:
    top = (x.shape[2] - height) // 2
    left = (x.shape[3] - width) // 2
    return x[:, :, top : top + height, left : left + width]
