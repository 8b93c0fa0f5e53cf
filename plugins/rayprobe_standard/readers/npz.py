"""Reads NumPy's .npz and .npy files. Pickled objects in them are refused."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rayprobe import Data, Model, RayprobeError
from rayprobe_standard.readers.arrays import Stored, array_data, require_fits_memory
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.files import HELD_OUT_NAMES, TRAINING_NAMES

_INPUT_KEYS = ("x", "images", "image", "imgs", "inputs", "input", "data", "features", "arr0")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target", "arr1")


def read(path: Path, model: Model, *, white: float | None = None) -> Data | None:
    """Inputs and labels in a .npz file, or inputs alone in a .npy file."""
    if path.suffix.lower() not in (".npz", ".npy") or not path.is_file():
        return None
    notes: list[str] = []
    try:
        parts = _load(path, notes)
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
    return array_data(parts, model, white, notes)


def _load(path: Path, notes: list[str]) -> list[Stored]:
    """The analysed split, then the training split if there is one."""
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return [Stored(path, "", content, None)]
    with content:
        pairs = _choose_keys(content.files, path)
        used = {key for pair in pairs for key in pair}
        members = [m for m in content.zip.infolist() if m.filename.removesuffix(".npy") in used]
        require_fits_memory(sum(member.file_size for member in members), path)
        if unused := [key for key in content.files if key not in used]:
            notes.append(f"{pairs[0][0]!r} in {path.name} is analysed. Not used: {some(unused)}.")
        return [
            Stored(path, x, np.asarray(content[x]), np.asarray(content[y]) if y else None)
            for x, y in pairs
        ]


def _choose_keys(keys: Sequence[str], path: Path) -> list[tuple[str, str | None]]:
    spelt = {re.sub(r"[\W_]", "", key.lower()): key for key in keys}

    def find(roles: Sequence[str], split: str) -> str | None:
        spellings = (name for role in roles for name in (role + split, split + role))
        return next((spelt[name] for name in spellings if name in spelt), None)

    pairs = []
    for splits in ((*HELD_OUT_NAMES, ""), TRAINING_NAMES):
        found = [(x, find(_LABEL_KEYS, s)) for s in splits if (x := find(_INPUT_KEYS, s))]
        pairs += found[:1]
    if pairs:
        return pairs
    if len(keys) == 1:
        return [(keys[0], None)]
    raise RayprobeError(
        f"Cannot tell which array in {path} holds the inputs: it has {some(keys) or 'none'}. "
        "Call them x and y, or x_train, y_train, x_test and y_test."
    )
