"""Splits an image processor into the part that resizes and the part that normalises.

Processors have many settings for scaling, and each family adds its own. So none is read: the
scaling is measured, on pictures of one colour.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from rayprobe import RayprobeError
from rayprobe.zoo import Preprocessing

_USUAL_SIDE = 224


def preprocessing(
    processor: Any, config: Any, crop_pct: float | None
) -> tuple[Preprocessing, bool]:
    """The preprocessing of RGB pixels, and whether the network wants the channels reversed."""
    mode = "L" if _channels(config) == 1 else "RGB"
    side = getattr(config, "image_size", None) or _USUAL_SIDE
    size = (side, side) if isinstance(side, int) else (side[1], side[0])
    black, white, red, grey = (
        _processed(processor, Image.new("RGB", size, colour).convert(mode))
        for colour in ("#000000", "#ffffff", "#ff0000", "#333333")
    )
    if black.ndim != 3:
        raise _not_pixels(processor)
    shape = tuple(black.shape)
    mid = (slice(None), black.shape[1] // 2, black.shape[2] // 2)
    std = 1 / (white[mid] - black[mid])
    mean = -black[mid] * std
    if not torch.allclose(grey[mid] * std + mean, torch.tensor(0.2).double(), atol=1e-4):
        raise _not_pixels(processor)
    reverse = bool((red[mid] * std + mean).argmax() == 2)

    resize: Any = _OwnResize(processor, shape, mean, std, reverse)
    if crop_pct is not None:
        resample = getattr(processor, "resample", None)
        resample = Image.Resampling(resample if isinstance(resample, int) else 3)
        resize = partial(_central_crop, shape=shape, share=crop_pct, resample=resample)
    if reverse:
        mean = mean.flip(0)
        std = std.flip(0)
    return Preprocessing(shape, resize, mean.tolist(), std.tolist()), reverse


def _channels(config: Any) -> int:
    if "input_size" in (of_timm := getattr(config, "pretrained_cfg", {})):
        return of_timm["input_size"][0]
    return getattr(config, "num_channels", 3)


@dataclass(frozen=True)
class _OwnResize:
    """Resizes a picture by running the whole image processor and undoing its normalisation."""

    processor: Any
    shape: tuple[int, ...]
    mean: Tensor
    std: Tensor
    reverse: bool

    def __call__(self, picture: Image.Image) -> Tensor:
        values = _processed(self.processor, picture)
        # Some processors keep the picture's own shape, but a batch needs one.
        if values.shape != self.shape:
            values = _processed(self.processor, ImageOps.fit(picture, self.shape[:0:-1]))  # type: ignore[arg-type]
        levels = 255 * (values * self.std[:, None, None] + self.mean[:, None, None])
        # Undoing leaves rounding errors, and black must not end up below 0.
        levels = torch.where((levels - levels.round()).abs() < 1e-3, levels.round(), levels)
        return (levels.flip(0) if self.reverse else levels).float() / 255


def _central_crop(
    picture: Image.Image, shape: tuple[int, ...], share: float, resample: Image.Resampling
) -> Tensor:
    _, height, width = shape
    whole = ImageOps.fit(picture, (int(width / share), int(height / share)), resample)
    left = (whole.width - width) // 2
    top = (whole.height - height) // 2
    pixels = np.atleast_3d(np.array(whole.crop((left, top, left + width, top + height))))
    return torch.tensor(pixels).permute(2, 0, 1) / 255


def _processed(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt").get("pixel_values", torch.empty(1))[0].double()


def _not_pixels(processor: Any) -> RayprobeError:
    return RayprobeError(
        f"{type(processor).__name__} does more than resize and scale a picture, so a distance in "
        "pixels cannot be followed through it."
    )
