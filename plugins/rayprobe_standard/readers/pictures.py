"""Decodes a picture as a viewer shows it, and makes it an input of the model."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from rayprobe import Model, RayprobeError
from rayprobe_standard.readers import pixels
from rayprobe_standard.readers.reading import Reading

# A format that Pillow lacks is listed too, so that its files are named and not silently ignored.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
MAX_PIXELS = 80_000_000
# Scaling the short side of a thinner strip up to a model's size takes gigabytes.
MAX_ASPECT = 200

Source = Callable[[int], tuple[str, Path | BinaryIO]]  # What to call a picture, and its content.

# The deep modes, which Pillow's own conversion clips at 255 and does not scale.
_FULL_SCALE = {"I": 65535, "F": 1}
# What sets a picture upright, for each orientation in the EXIF standard.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@dataclass(frozen=True)
class Pictures:
    """Reads the pictures of one split. `whites` has the white in use for each full scale."""

    source: Source
    model: Model
    whites: Mapping[int, float]

    def __call__(self, index: int) -> Tensor:
        with _opened(*self.source(index)) as image:
            full = _full_scale(image)
            shown = as_shown(image)
            white = self.whites.get(full, full)
            if (full, white) != (255, 255):
                levels = np.asarray(shown)
                if not levels.min() >= 0:
                    raise ValueError("it has pixels that are negative or not numbers")
                pixels.require_within_white(levels.max(), white)
        return to_input(shown, self.model, white)

    def fingerprint(self, stored: str) -> str:
        unusual = sorted(pair for pair in self.whites.items() if pair != (255, 255))
        return pixels.fingerprint(stored, self.model, unusual)


def reader(
    source: Source, count: int, model: Model, title: str, reading: Reading, *, cheap: bool
) -> Pictures:
    """`cheap` says that any picture is quick to open, so that many may judge the scale."""
    if model.prepare_image is None:
        pixels.note_model_range(model, reading)
    if reading.white is not None:
        return Pictures(source, model, dict.fromkeys((255, *_FULL_SCALE.values()), reading.white))
    brightest: dict[int, float] = {}
    for index in pixels.spread(count):
        # A bad picture is named when it is analysed.
        with suppress(RayprobeError, OSError), _opened(*source(index)) as image:
            full = _full_scale(image)
            if full > 1 and brightest.get(full, 0) < full / 4:
                level = float(np.asarray(as_shown(image)).max())
                brightest[full] = max(brightest.get(full, 0), level)
        # One bright picture settles the usual case, in which every picture has 8 bits.
        if not cheap and list(brightest) == [255] and brightest[255] >= 255 * pixels.DARK:
            break
    whites = {
        full: pixels.choose_white(level, full, model, title, reading)
        for full, level in brightest.items()
    }
    return Pictures(source, model, whites)


def _full_scale(image: Image.Image) -> int:
    return _FULL_SCALE.get(image.mode[0], 255)


@contextmanager
def _opened(name: str, content: Path | BinaryIO) -> Iterator[Image.Image]:
    """Opens a picture, and reports any failure as that picture's.

    The error keeps its cause, whose errno tells a passing fault.
    """
    # Pillow goes by content, and would hand PostScript under any name to an interpreter.
    formats = sorted(
        {kind for end, kind in Image.registered_extensions().items() if end in SUFFIXES}
    )
    too_large = f"it has more than {MAX_PIXELS:,} pixels"
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Of harmless tags, and of sizes, as below.
            # Given a path, Pillow maps a TIFF into memory, and scrambles it if it is turned.
            content.open("rb") if isinstance(content, Path) else content as stream,
            Image.open(stream, formats=formats) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            if max(image.size) > MAX_ASPECT * min(image.size):
                raise ValueError(f"one side is more than {MAX_ASPECT} times the other")
            yield image
    except Exception as error:
        causes = {
            Image.DecompressionBombError: too_large,
            UnidentifiedImageError: "it is damaged, or in a format that is not supported",
        }
        cause = causes.get(type(error)) or getattr(error, "strerror", None) or error
        raise RayprobeError(f"Cannot read {name}: {str(cause).rstrip('.')}.") from error


def as_shown(image: Image.Image) -> Image.Image:
    """The picture upright, in mode L or RGB, or in mode F if it has more than 8 bits."""
    image.load()
    # Pillow's `exif_transpose` also writes the tags back, and fails on any that is mistyped.
    if (orientation := _orientation(image)) in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if _full_scale(image) != 255:
        return Image.fromarray(np.asarray(image, dtype=np.float32))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image.convert(mode)


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation, whichever type it was stored as. Viewers ignore one that is damaged."""
    try:
        stored = image.getexif().get(ExifTags.Base.Orientation, 1)
        return stored[0] if isinstance(stored, bytes) else int(stored)
    except Exception:  # Pillow has no one error for damaged tags.
        return 1


def takes_pictures(model: Model) -> bool:
    """Whether the model may take pictures: true unless its input shape rules them out."""
    shape = model.input_shape
    return model.prepare_image is not None or not shape or (len(shape) == 3 and shape[0] in (1, 3))


def require_picture_model(model: Model, source: Path) -> None:
    if not takes_pictures(model):
        raise RayprobeError(
            f"{source} holds pictures, but the model's inputs have shape {model.input_shape}. "
            "Pictures need (1, height, width) or (3, height, width)."
        )


def to_input(image: Image.Image, model: Model, white: float = 255) -> Tensor:
    """Turns a picture, as `as_shown` gives it, into an input of the model."""
    if white != 255 and (image.mode != "F" or model.prepare_image is not None):
        # Stretched first, so that resizing does not round a few levels away.
        image = _as_bytes(image, white)
        white = 255
    if model.prepare_image is not None:
        return model.prepare_image(_as_bytes(image, white) if image.mode == "F" else image)
    channels = len(image.getbands())
    if model.input_shape is not None:
        channels, height, width = model.input_shape
        image = image.convert("L") if channels == 1 and image.mode == "RGB" else image
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    levels = torch.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1).float()
    return pixels.to_model_range(levels.expand(channels, -1, -1).contiguous(), white, model)


def _as_bytes(image: Image.Image, white: float) -> Image.Image:
    levels = np.rint(np.asarray(image, np.float32) * 255 / white)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
