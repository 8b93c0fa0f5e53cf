"""Reads IDX, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from rayprobe import Data, Model, RayprobeError
from rayprobe_standard.readers.arrays import Array, Stored, array_data, require_fits_memory
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.files import HELD_OUT_NAMES, TRAINING_NAMES, idx_files
from rayprobe_standard.readers.labels import refuse_unrecognised
from rayprobe_standard.readers.reading import AUTO, Name, Reading

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read(
    path: Path, model: Model, *, label: Name | None = AUTO, white: float | None = None
) -> Data | None:
    """An IDX file of inputs with its labels beside it, or a folder of such files."""
    files = idx_files(path)
    if not files:
        return None
    # A file and its gzipped original often lie side by side.
    inputs = list({_words(file): file for file in files if not _holds_labels(file)}.values())
    if not inputs:
        raise RayprobeError(f"{path} holds only labels. Give the IDX file of the images.")
    training = [file for file in inputs if set(_words(file)) & set(TRAINING_NAMES)]
    others = [file for file in inputs if file not in training]
    held_out = [file for name in HELD_OUT_NAMES for file in others if name in _words(file)]
    if len(training) > 1 or len(held_out or others) > 1:
        raise RayprobeError(
            f"{path} holds several IDX data sets: {some([file.name for file in inputs])}. Give one "
            "file as --data, and another as --probe-data."
        )
    reading = Reading(label, white=white)
    analysed, *rest = (held_out or others) + training
    parts = [_with_labels(analysed, label)]
    parts += [_with_labels(file, None if label is None else AUTO) for file in rest]
    return array_data(parts, model, reading)


def _words(file: Path) -> tuple[str, ...]:
    """The words of a name before `idx`, which a file shares with its labels."""
    words = re.findall(r"[^\W_]+", file.name.lower().rpartition("idx")[0])
    return tuple(word for word in words if word not in ("images", "labels"))


def _holds_labels(file: Path) -> bool:
    return bool(re.search("labels|idx1", file.name.lower()))


def _with_labels(file: Path, label: Name | None) -> Stored:
    if label is None:
        return Stored(file, "", _decode(file), None)
    if label != AUTO:
        return Stored(file, "", _decode(file), _decode(file.parent / str(label)))
    beside = idx_files(file.parent)
    labels = [other for other in beside if _holds_labels(other)]
    own = [other for other in labels if _words(other) == _words(file)]
    if not own:
        taken = [_words(other) for other in beside if other not in labels]
        refuse_unrecognised([one.name for one in labels if _words(one) not in taken], file.name)
    return Stored(file, "", _decode(file), _decode(own[0]) if own else None)


def _decode(file: Path) -> Array:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            zeros, kind, rank = struct.unpack(">HBB", stream.read(4))
            if zeros or kind not in _TYPES or not 1 <= rank <= 5:
                raise RayprobeError(
                    f"{file} does not start as IDX files do. If it is gzipped, end its name in .gz."
                )
            shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
            size = math.prod(shape) * np.dtype(_TYPES[kind]).itemsize
            require_fits_memory(size, file)
            content = stream.read(size + 1)
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise RayprobeError(f"{file} is missing, truncated or damaged: {error}.") from error
    if len(content) != size:
        raise RayprobeError(f"{file} is truncated or damaged: its size does not fit shape {shape}.")
    return np.frombuffer(content, _TYPES[kind]).reshape(shape)
