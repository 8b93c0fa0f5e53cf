"""Decodes a picture as a viewer shows it, and makes it an input of the model."""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from rayprobe import Model, RayprobeError

# A format that Pillow lacks is listed too, so that its files are named and not silently ignored.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
MAX_PIXELS = 80_000_000
# Scaling the short side of a thinner strip up to a model's size takes gigabytes.
MAX_ASPECT = 200


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode(file: Path) -> Image.Image:
    """The picture in mode L or RGB."""
    # Pillow goes by content, and would hand PostScript under any name to an interpreter.
    formats = sorted(
        {kind for end, kind in Image.registered_extensions().items() if end in SUFFIXES}
    )
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(file, formats=formats) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ValueError(f"one side is more than {MAX_ASPECT} times the other")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return as_shown(image)
    except Exception as error:
        causes = {
            Image.DecompressionBombError: too_large,
            UnidentifiedImageError: "it is damaged, or in a format that is not supported",
        }
        cause = causes.get(type(error)) or getattr(error, "strerror", None) or error
        raise RayprobeError(f"Cannot read {file}: {cause}.") from error


def as_shown(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep pixels at 255 and does not scale them.
        white = 1 if image.mode == "F" else 65535
        levels = np.asarray(image, dtype=np.float32) / white
        if not (levels.min() >= 0 and levels.max() <= 1):
            raise ValueError(f"its pixel values are not all between 0 and {white}")
        return Image.fromarray(np.rint(levels * 255).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image.convert(mode)


def require_picture_model(model: Model, source: Path) -> None:
    shape = model.input_shape
    if model.prepare_image is None and shape and (len(shape) != 3 or shape[0] not in (1, 3)):
        raise RayprobeError(
            f"{source} holds pictures, but the model's inputs have shape {shape}. Pictures need "
            "(1, height, width) or (3, height, width)."
        )


def to_input(image: Image.Image, model: Model) -> Tensor:
    if model.prepare_image is not None:
        return model.prepare_image(image)
    if model.input_shape is not None:
        channels, height, width = model.input_shape
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return torch.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1).contiguous() / 255
