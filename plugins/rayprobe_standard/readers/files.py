"""What the readers agree on about files, so that exactly one of them claims any path."""

import os
import re
from pathlib import Path

from rayprobe import RayprobeError

TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing", "t10k")  # By preference.

_HIDDEN = re.compile(r"\.|~\$|(__MACOSX|__pycache__|@eaDir)$")
_IDX_NAME = re.compile(r".*[-._]idx\d?([-._](u?byte|short|int|float|double))?(\.gz)?", re.I)


def visible(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries in order, without those that an operating system or editor left."""
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not _HIDDEN.match(entry.name)]
    except OSError as error:
        raise RayprobeError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: entry.name)


def idx_files(path: Path) -> list[Path]:
    """`path` if it is an IDX file, or the IDX files directly inside it."""
    entries = visible(path) if path.is_dir() else [path]
    return [Path(entry) for entry in entries if _IDX_NAME.fullmatch(entry.name) and entry.is_file()]


def stamp(file: Path) -> tuple[int, int] | None:
    """Changes when the file does. None if it cannot be reached, as with a broken link."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
