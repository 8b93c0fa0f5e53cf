"""Changes to the values of pixels. Each picture of a batch has its own strength."""

import io
import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Generators = Sequence[torch.Generator]

_WHITE = 255
_SIGMAS_IN_A_KERNEL = 4  # As in SciPy.


def by_picture(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def noise_line(x: Tensor, generators: Generators) -> tuple[Tensor, None]:
    draws = [torch.randn(x.shape[1:], generator=generator) for generator in generators]
    return torch.stack(draws).to(x), None


def add_noise(x: Tensor, sigma: Tensor, generators: Generators) -> Tensor:
    noise, _ = noise_line(x, generators)
    return x + by_picture(sigma) * noise


def contrast_line(x: Tensor) -> tuple[Tensor, None]:
    return x - x.mean((2, 3), keepdim=True), None


def scale_contrast(x: Tensor, factor: Tensor) -> Tensor:
    mean = x.mean((2, 3), keepdim=True)
    return mean + by_picture(factor) * (x - mean)


def brightness_line(x: Tensor) -> tuple[Tensor, Tensor]:
    """HSV's value is the largest channel. Hue and saturation fix the others' shares of it."""
    value = x.amax(1, keepdim=True)
    shares = (x / value).where(value > 0, 1)  # Black has no hue, and brightens to grey.
    return shares, shares


def brighten(x: Tensor, added: Tensor) -> Tensor:
    shares, _ = brightness_line(x)
    return shares * (x.amax(1, keepdim=True) + by_picture(added)).clamp(0, 1)


def raise_to(x: Tensor, exponent: Tensor) -> Tensor:
    return x ** by_picture(exponent)


def blur(x: Tensor, sigma: Tensor) -> Tensor:
    """Past a border, the last pixel is repeated, as in ImageNet-C."""
    down = _blurring_matrices(x.shape[2], sigma)
    across = _blurring_matrices(x.shape[3], sigma)
    return down[:, None] @ x @ across[:, None].mT


def _blurring_matrices(size: int, sigma: Tensor) -> Tensor:
    """For each picture, the matrix that blurs one axis. Its cost does not grow with σ."""
    radii = (_SIGMAS_IN_A_KERNEL * sigma.abs() + 0.5).floor()
    widest = math.ceil(float(radii.max()))
    offsets = torch.arange(-widest, widest + 1, device=sigma.device)
    weights = (-0.5 * (offsets / sigma[:, None]) ** 2).exp()
    weights = weights.where(offsets.abs() <= radii[:, None], 0)
    weights = weights / weights.sum(1, keepdim=True)

    sources = (torch.arange(size, device=sigma.device)[:, None] + offsets).clamp(0, size - 1)
    matrices = sigma.new_zeros(len(sigma), size, size)
    shape = (len(sigma), *sources.shape)
    return matrices.scatter_add(2, sources.expand(shape), weights[:, None].expand(shape))


def as_jpeg(x: Tensor, quality: Tensor) -> Tensor:
    levels = (_WHITE * x).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
    decoded = np.empty_like(levels)
    for row, own_quality in enumerate(quality.round().tolist()):
        file = io.BytesIO()
        is_grey = levels.shape[3] == 1
        picture = Image.fromarray(levels[row, :, :, 0] if is_grey else levels[row])
        picture.save(file, "JPEG", quality=int(own_quality))
        decoded[row] = np.asarray(Image.open(file)).reshape(levels.shape[1:])
    return torch.from_numpy(decoded).to(x.device).permute(0, 3, 1, 2).to(x.dtype) / _WHITE
