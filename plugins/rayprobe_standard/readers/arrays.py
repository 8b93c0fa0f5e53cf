"""Makes a split of an array of inputs, whichever way it stores images, and one of labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import pictures, pixels
from rayprobe_standard.readers.classes import class_indices
from rayprobe_standard.readers.files import stamp
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.reading import Reading
from rayprobe_standard.readers.splits import gathered

Array = NDArray[Any]

MAX_BYTES = 2 * 2**30
_PICTURE_CHANNELS = (1, 3, 4)
# Standardised pixels stay well below this, and pixels on a scale to 255 go well above it.
_LARGEST_STANDARDISED = 16
# A row may be a picture if it has the 8 × 8 values of scikit-learn's digits, and some near white.
_LEAST_PIXELS = 64
_NEAR_WHITE = 250


@dataclass(frozen=True)
class _Items:
    """Reads one input of an array by its index.

    `white` is None for values that are already in the model's units.
    """

    array: Array
    model: Model
    white: float | None = None
    as_picture: bool = False

    def __call__(self, index: int) -> Tensor:
        item = torch.from_numpy(np.array(self.array[index], np.float32, order="C"))
        if self.white is not None:
            pixels.require_within_white(float(item.max()), self.white)
        if self.as_picture:
            if not item.isfinite().all():
                raise RayprobeError(f"Image {index} has values that are not finite.")
            levels = (item / (self.white or 1)).clamp(0, 1) * 255
            picture = Image.fromarray(levels.round().byte().permute(1, 2, 0).squeeze(2).numpy())
            return pictures.to_input(pictures.as_shown(picture), self.model)
        if self.model.prepare_array is not None:
            return self.model.prepare_array(item / (self.white or 1))
        return item if self.white is None else pixels.to_model_range(item, self.white, self.model)

    def fingerprint(self, stored: str) -> str:
        if self.white is None:
            return stored
        usual = self.white == 255 and self.array.dtype == np.uint8 and self.array.ndim == 4
        return pixels.fingerprint(stored, self.model, None if usual else self.white)


def require_fits_memory(size: int, file: Path) -> None:
    if size > MAX_BYTES:
        raise RayprobeError(
            f"{file} unpacks to {size / 2**30:.3g} GiB, and the limit is {MAX_BYTES >> 30} GiB. "
            "Give a part of it, or a .npy file or a folder of pictures, which are streamed."
        )


@dataclass(frozen=True)
class Stored:
    """The inputs `x` and labels `y` of one split. `key` is the name of `x` in `file`, or empty."""

    file: Path
    key: str
    x: Array
    y: Array | None

    @property
    def title(self) -> str:
        return f"{self.key!r} in {self.file.name}" if self.key else self.file.name

    def place(self, row: int) -> str:
        return f"row {row} of {self.title}"


def array_data(parts: Sequence[Stored], model: Model, reading: Reading) -> Data:
    """Makes data of the split to analyse, and then the one for probes if there is one."""
    texts_by_part = [_checked_labels(part) for part in parts]
    model = with_own_classes(model, texts_by_part, reading)
    splits = []
    for part, texts in zip(parts, texts_by_part, strict=True):
        items = array_reader(part.x, _holds_images(part.x, model), model, part.title, reading)
        labels = class_indices(texts, model, part.file, part.place)
        stored = digest(part.file.name, part.key, part.x.shape, stamp(part.file), labels)
        splits.append(Split(len(part.x), items, items.fingerprint(stored), labels))
    return gathered(splits, model, reading)


def _checked_labels(part: Stored) -> list[str | None]:
    x = part.x
    if x.dtype.kind not in "biuf" or x.ndim < 2 or x.size == 0:
        raise RayprobeError(
            f"{part.title} has shape {x.shape} and type {x.dtype}. Inputs must be real numbers, "
            "with one input at each index of the first axis."
        )
    if part.y is None:
        return []
    texts = as_labels(part.y, len(x))
    if texts is None:
        raise RayprobeError(
            f"{part.title} has {len(x):,} inputs, but its labels have shape {part.y.shape} and "
            f"type {part.y.dtype}. Give whole numbers, class names or one-hot rows, one per input."
        )
    return texts


def array_reader(x: Array, images: bool, model: Model, title: str, reading: Reading) -> _Items:
    items = (_images if images else _plain)(x, model, title, reading)
    prepared = model.prepare_image if items.as_picture else model.prepare_array
    if items.white is not None and prepared is None:
        pixels.note_model_range(model, reading)
    return items


def _holds_images(x: Array, model: Model) -> bool:
    """Without an `input_shape`, four axes mean images, and with three the model's layers tell."""
    if model.input_shape is not None:
        return len(model.input_shape) == 3
    if x.ndim != 3:
        return x.ndim == 4
    # Grey images and signals with channels have the same rank, so the model has to tell.
    layers = list(model.module.modules())
    if any(isinstance(layer, nn.Conv1d | nn.RNNBase) for layer in layers):
        return False
    return x.dtype == np.uint8 or any(isinstance(layer, nn.Conv2d) for layer in layers)


def _plain(x: Array, model: Model, title: str, reading: Reading) -> _Items:
    shape = model.input_shape
    if shape is not None and model.prepare_array is None:
        if [n for n in x.shape[1:] if n > 1] != [n for n in shape if n > 1]:
            raise _misfit(x, model, title)
        x = x.reshape(len(x), *shape)
    if reading.white is None and _may_be_pixels(x, model):
        reading.doubt_white(f"{title} holds bytes that may be pixels, and they are not scaled.")
    return _Items(x, model, reading.white)


def _may_be_pixels(x: Array, model: Model) -> bool:
    """Whether values that are not read as images are bytes, for which the bounds do not vouch."""
    sample = _sample(x)
    highest = pixels.extremes(model)[1]
    if not _are_bytes(sample) or sample.max() <= highest < math.inf:
        return False
    if x.dtype == np.uint8 and sample.max() > highest:
        return True
    return bool(x[0].size >= _LEAST_PIXELS and sample.max() >= _NEAR_WHITE)


def _sample(x: Array) -> Array:
    sample = np.asarray(x[:: pixels.spread(len(x)).step], np.float32)
    finite = sample[np.isfinite(sample)]
    return finite if finite.size else np.zeros(1, np.float32)


def _are_bytes(sample: Array) -> bool:
    return bool(sample.min() >= 0 and sample.max() <= 255 and (sample == sample.round()).all())


def _images(x: Array, model: Model, title: str, reading: Reading) -> _Items:
    images = _channels_first(x, model, title)
    sample = _sample(images)
    white = reading.white or _white(sample, x.dtype, model, title, reading)
    if model.prepare_array is not None or model.input_shape in (None, images.shape[1:]):
        return _Items(images, model, white)
    assert model.input_shape is not None
    if white is None and pixels.extremes(model) == (0, 255) and sample.min() >= 0:
        white = 255
    if not (white or _in_unit_range(sample)) or model.input_shape[0] not in (1, 3):
        raise _misfit(x, model, title)
    reading.note(f"The images of {title} are converted to the model's shape, {model.input_shape}.")
    return _Items(images, model, white, as_picture=True)


def _channels_first(x: Array, model: Model, title: str) -> Array:
    shape = model.input_shape
    if x.ndim == 2 and shape and shape[0] == 1 and x.shape[1] == math.prod(shape):
        return x.reshape(len(x), *shape)
    if x.ndim == 3:
        if shape and shape[0] == 3 and 3 in (x.shape[0], x.shape[2]):
            raise _misfit(x, model, title)  # More likely one colour image than several grey ones.
        return x[:, None]
    if x.ndim != 4:
        raise _misfit(x, model, title)
    layouts = [x, np.moveaxis(x, 3, 1)]
    fitting = [layout for layout in layouts if layout.shape[1:] == shape]
    fitting = fitting or [layout for layout in layouts if layout.shape[1] in _PICTURE_CHANNELS]
    if len(fitting) == 1:
        return fitting[0]
    if not fitting and shape is not None:
        raise _misfit(x, model, title)
    if len(fitting) == 2 and fitting[0].shape == fitting[1].shape == (len(x), *(shape or ())):
        return x  # Nothing more could be stated, and this is the order that the model takes.
    raise RayprobeError(
        f"{title} has shape {x.shape}, so it is ambiguous whether its channels come first or last. "
        "State the model's input_shape, as (channels,height,width)."
    )


def _in_unit_range(sample: Array) -> bool:
    return bool(sample.min() >= -pixels.SLACK and sample.max() <= 1 + pixels.SLACK)


def _white(
    sample: Array, stored: np.dtype[Any], model: Model, title: str, reading: Reading
) -> float | None:
    """The value that stands for white, or None if the values are to be used as they are."""
    low = float(sample.min())
    high = float(sample.max())
    if stored.kind == "b":
        return 1
    if stored.kind == "u" and stored.itemsize <= 2:
        return pixels.choose_white(high, 256**stored.itemsize - 1, model, title, reading)
    # A model's own preparation takes pixels from 0 to 1, whatever it makes of them.
    lowest, highest = (0, 1) if model.prepare_array else pixels.extremes(model)
    if _in_unit_range(sample):
        if (lowest, highest) == (0, 1) or not math.isfinite(highest - lowest):
            return None
        found = f"{title} has values from 0 to 1, and the model takes {lowest:g} to {highest:g}."
        if lowest == 0 and highest > _LARGEST_STANDARDISED:
            reading.doubt_white(f"{found} They are stretched to that range.")
            return 1
        reading.note(f"{found} They are used as they are. To stretch them, add :white=1.")
        return None
    whole_bytes = _are_bytes(sample)
    lowest, highest = pixels.extremes(model)
    if lowest <= low and high <= highest and not (whole_bytes and model.prepare_array):
        if whole_bytes and not pixels.has_finite_range(model):
            reading.doubt_white(f"{title} holds whole numbers up to {high:g}. They are not scaled.")
        return None
    if whole_bytes:
        reading.doubt_white(f"{title} holds whole numbers up to {high:g}. 255 is taken as white.")
        return 255
    found = (
        f"{title} has values from {low:.3g} to {high:.3g}, outside the model's "
        f"({lowest:g}, {highest:g})"
    )
    if high > _LARGEST_STANDARDISED:
        raise RayprobeError(
            f"{found}, so its scale is ambiguous. Add :white=VALUE to the path to state the value "
            "of white, or state the model's bounds."
        )
    reading.doubt_white(f"{found}. They are used as they are, and may be normalised twice.")
    return None


def _misfit(x: Array, model: Model, title: str) -> RayprobeError:
    return RayprobeError(
        f"{title} has shape {x.shape}: {len(x):,} inputs of shape {x.shape[1:]}. The model takes "
        f"inputs of shape {model.input_shape}."
    )


def as_labels(y: Array, count: int) -> list[str | None] | None:
    """The labels as a table would have them, or None unless `y` labels `count` inputs."""
    is_numeric = y.dtype.kind in "biuf"
    if y.shape in ((count, 1), (1, count)):
        y = y.reshape(count)
    elif y.ndim == 2 and is_numeric and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.shape != (count,):
        return None
    if y.dtype.kind in "US":
        names = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in y.tolist()]
        return [name or None for name in names]
    if is_numeric and (np.isnan(y) | (np.isfinite(y) & (y == np.rint(y)))).all():
        return [None if math.isnan(value) else str(int(value)) for value in y.tolist()]
    return None
