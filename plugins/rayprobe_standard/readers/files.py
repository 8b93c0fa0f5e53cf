"""What the readers agree on about files, so that exactly one of them claims any path."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rayprobe import RayprobeError
from rayprobe_standard.readers.pictures import is_picture

TRAINING_NAMES = ("train", "training")
# Each name, by preference, with the split that it means.
HELD_OUT_NAMES = {
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
}

_HIDDEN = re.compile(r"\.|~\$|(__MACOSX|__pycache__|@eaDir)$")
_IDX_NAME = re.compile(r".*[-._]idx\d?([-._](u?byte|short|int|float|double))?(\.gz)?", re.I)
_CIFAR_NAME = re.compile(r"(data_batch_[1-5]|test_batch)(\.bin)?|(train|test)\.bin", re.I)
_CIFAR_100_RECORD = 3074
_HUB_SHARD = re.compile(r"-\d{5}-of-\d{5}")
_SHARD_DEPTH = 3  # As in <configuration>/<split>/0000.parquet.
_ILLUSTRATIONS = 10  # The pictures that a data set's description may bring along.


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


def cifar_files(path: Path) -> list[Path]:
    """`path` if it is a batch of CIFAR, binary or pickled, or the batches directly inside it."""

    def is_batch(file: Path) -> bool:
        if file.name in ("train", "test"):
            return file.is_file() and file.with_name("meta").is_file()
        if not (_CIFAR_NAME.fullmatch(file.name) and file.is_file()):
            return False
        # Other data is called train.bin too.
        named = "batch" in file.name.lower() or file.with_name("fine_label_names.txt").exists()
        return named or file.stat().st_size % _CIFAR_100_RECORD == 0

    entries = visible(path) if path.is_dir() else [path]
    likely = (entry for entry in entries if entry.name.lower().startswith(("data_", "tr", "te")))
    return [Path(entry) for entry in likely if not is_picture(entry.name) and is_batch(Path(entry))]


def parquet_files(path: Path) -> list[Path]:
    """`path` if it is a Parquet file, or those below it, unless it is a folder of pictures."""

    def below(folder: Path, depth: int) -> Iterator[Path]:
        for entry in visible(folder):
            if not entry.is_dir():
                yield Path(entry)
            elif depth > 1:
                yield from below(Path(entry), depth - 1)

    shards = []
    pictures = 0
    for file in below(path, _SHARD_DEPTH) if path.is_dir() else filter(Path.is_file, [path]):
        if file.suffix.lower() in (".parquet", ".pq"):
            shards.append(file)
        pictures += is_picture(file.name)
        if pictures > _ILLUSTRATIONS:
            return []
    return shards if not pictures or any(_HUB_SHARD.search(file.name) for file in shards) else []


def stamp(file: Path) -> tuple[int, int] | None:
    """A file's size and time of change. None if it cannot be reached, as with a broken link."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
