"""NumPy archives that hold the arrays of many records, and that know where they belong."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprobe.common.errors import warn
from rayprobe.store.entries import Arrays

_OWNER = "_row"


def text_as_array(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def packed(by_record: Sequence[Arrays]) -> Arrays:
    """Each name's arrays end to end, beside a twin that says whose each entry is."""
    arrays: Arrays = {}
    for name in sorted({name for own in by_record for name in own}):
        owners = [place for place, own in enumerate(by_record) if name in own]
        pieces = [by_record[place][name] for place in owners]
        arrays[name] = np.concatenate(pieces)
        arrays[name + _OWNER] = np.repeat(owners, [len(one) for one in pieces]).astype(np.int32)
    return arrays


def unpacked(arrays: Arrays, records: int) -> list[Arrays]:
    """The reverse of `packed`. An array with no entries is left out."""
    by_record: list[Arrays] = [{} for _ in range(records)]
    for name, values in arrays.items():
        if name + _OWNER not in arrays:
            continue
        owners, starts = np.unique(arrays[name + _OWNER], return_index=True)
        for owner, piece in zip(owners.tolist(), np.split(values, starts[1:]), strict=False):
            by_record[owner][name] = piece
    return by_record


def as_archive(key: str, arrays: Arrays) -> bytes:
    content = io.BytesIO()
    members: dict[str, Any] = {"key": np.array(key), **arrays}
    np.savez(content, **members)
    return content.getvalue()


def read_archive(path: Path, key: str) -> Arrays | None:
    """`None` if it is missing, or with a warning if it is damaged or belongs elsewhere."""
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
            is_sound = zipfile.ZipFile(file).testzip() is None and arrays.pop("key") == key
    except Exception:  # NumPy and zipfile raise a dozen kinds, by where the damage lies.
        is_sound = False
    if not is_sound:
        warn_of_damage(path)
        return None
    return arrays


def warn_of_damage(path: Path) -> None:
    warn(f"{path} is damaged. Running the same analysis recomputes it.")
