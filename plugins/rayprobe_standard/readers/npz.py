"""Reads NumPy's .npz and .npy files. Pickled objects in them are refused."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from rayprobe import Data, Model, RayprobeError
from rayprobe_standard.readers import arrays
from rayprobe_standard.readers.arrays import Stored
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.files import HELD_OUT_NAMES, TRAINING_NAMES
from rayprobe_standard.readers.labels import refuse_unrecognised
from rayprobe_standard.readers.reading import AUTO, Name, Reading

_INPUT_KEYS = ("x", "images", "image", "imgs", "inputs", "input", "data", "features", "arr0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr1")


def read(
    path: Path, model: Model, *, label: Name | None = AUTO, white: float | None = None
) -> Data | None:
    """Inputs and labels in a .npz file, or inputs alone in a .npy file."""
    if path.suffix.lower() not in (".npz", ".npy") or not path.is_file():
        return None
    reading = Reading(label, white=white)
    try:
        parts = _load(path, reading)
    except RayprobeError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy's own message advises allowing pickles.
        if re.search("pickle|Python objects", str(error)):
            raise RayprobeError(
                f"{path} is not a NumPy file, or holds pickled objects, which are never loaded. "
                "Save arrays of numbers, and labels as numbers or with dtype=str."
            ) from error
        raise RayprobeError(f"Cannot read {path}: {error}.") from error
    return arrays.array_data(parts, model, reading)


def _load(path: Path, reading: Reading) -> list[Stored]:
    """The analysed split, then the training split if there is one."""
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        if reading.label not in (AUTO, None):
            raise RayprobeError(f"{path} holds one array. Save it and its labels as a .npz file.")
        return [Stored(path, "", content, None)]
    with content:
        pairs = _choose_keys(content, path, reading.label)
        used = {key for pair in pairs for key in pair if key}
        arrays.require_fits_memory(sum(_size(content, key) for key in used), path)
        parts = [
            Stored(path, x, np.asarray(content[x]), np.asarray(content[y]) if y else None)
            for x, y in pairs
        ]
        unused = [key for key in content.files if key not in used]
        if parts[0].y is None and reading.label == AUTO:
            count = len(np.atleast_1d(parts[0].x))
            refuse_unrecognised([k for k in unused if _may_label(content, k, count)], path.name)
    if unused:
        reading.note(f"{parts[0].title} is analysed. Not used: {some(unused)}.")
    return parts


def _size(content: NpzFile, key: str) -> int:
    assert content.zip is not None
    members = content.zip.infolist()
    return sum(one.file_size for one in members if one.filename.removesuffix(".npy") == key)


def _may_label(content: NpzFile, key: str, count: int | None = None) -> bool:
    if _size(content, key) > arrays.MAX_BYTES:
        return False
    try:
        y = np.atleast_1d(content[key])
    except ValueError:  # It is pickled, as pandas' strings are, so it cannot be ruled out.
        return True
    return arrays.as_labels(y, count or len(y)) is not None


def _plain(name: Name) -> str:
    return re.sub(r"[\W_]", "", str(name).lower())


def _choose_keys(content: NpzFile, path: Path, label: Name | None) -> list[tuple[str, str | None]]:
    """The keys of the inputs and the labels, for each split."""
    keys = content.files
    spelt = {_plain(key): key for key in keys}

    def find(roles: Sequence[str], split: str) -> str | None:
        spellings = (name for role in roles for name in (role + split, split + role))
        return next((spelt[name] for name in spellings if name in spelt), None)

    inputs: dict[str, str] = {}
    for splits in ((*HELD_OUT_NAMES, ""), TRAINING_NAMES):
        found = [(split, x) for split in splits if (x := find(_INPUT_KEYS, split))]
        inputs.update(found[:1])
    if not inputs:
        others = [key for key in keys if len(keys) == 1 or not _may_label(content, key)]
        if len(others) != 1:
            raise RayprobeError(
                f"Cannot tell which array in {path} holds the inputs: it has {some(keys) or 'none'}"
                ". Call them x and y, or x_train, y_train, x_test and y_test."
            )
        inputs[""] = others[0]
    if label is None or label == AUTO:
        return [(x, find(_LABEL_KEYS, split) if label else None) for split, x in inputs.items()]
    # `truth_test` and `truth` both mean `truth_train` too.
    analysed, *training = inputs
    role = _plain(label).replace(analysed, "")
    chosen = spelt.get(_plain(label)) or find([role], analysed)
    if chosen is None:
        raise RayprobeError(f"{path} has no array {label!r}. It has {some(keys, 12)}.")
    rest = [(inputs[split], find([role, *_LABEL_KEYS], split)) for split in training]
    return [(inputs[analysed], chosen), *rest]
