"""Opens Parquet files, sorts them into splits, and streams their columns."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rayprobe import RayprobeError
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.columns import Name, quoted
from rayprobe_standard.readers.features import require_few_rows
from rayprobe_standard.readers.shard_names import check_folders, missing_shards, splits_of
from rayprobe_standard.readers.splits import partition

_BUFFER_BYTES = 2**20
_TEXTS_AT_ONCE = 10_000
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Shard:
    """One Parquet file of a data set.

    `split` is what the file's name or folder says, if anything.
    """

    file: Path
    name: str
    split: str
    metadata: Any
    schema: Any

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Opens the file for one read, so that a read that fails leaves no handle behind."""
        with _blamed(self.file), self.file.open("rb") as stream:
            # Without a buffer, pyarrow reads a row group's whole column at once.
            yield pq.ParquetFile(
                stream, metadata=self.metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )

    def batches(self, columns: Sequence[str], size: int, group: int | None = None) -> Iterator[Any]:
        """Streams all of one column, then all of the next.

        Each open column costs pyarrow megabytes.
        """
        groups = range(self.metadata.num_row_groups) if group is None else [group]
        with self._opened() as content:
            for column, one in product(columns, groups):
                for batch in content.iter_batches(size, [one], [column], use_threads=False):
                    yield batch.column(column)

    def is_struct(self, column: str) -> bool:
        return bool(pa.types.is_struct(self.schema.field(column).type))

    def texts(self, column: str | None) -> list[str | None]:
        """A column of labels or splits, as a CSV file would have it."""
        if column is None:
            return [None] * self.metadata.num_rows
        if pa.types.is_nested(kind := self.schema.field(column).type):
            raise RayprobeError(
                f"Column {column!r} of {self.file} holds {kind}, and not one class for each row. "
                "Add :label=NAME or :label=none to the path."
            )
        batches = self.batches([column], _TEXTS_AT_ONCE)
        return [_text(value) for batch in batches for value in batch.to_pylist()]

    def _noted(self, key: bytes, *steps: str) -> Any:
        try:
            found = json.loads(self.schema.metadata[key])
            for step in steps:
                found = found[step]
        except (TypeError, KeyError, ValueError):
            return None
        return found

    def class_names(self, column: str) -> list[str]:
        """The names of a column's classes, if the Hugging Face Hub listed them in the file."""
        names = self._noted(b"huggingface", "info", "features", column, "names")
        return [str(name) for name in names] if isinstance(names, list) else []

    def index_columns(self) -> list[str]:
        """The columns that pandas marked as the index."""
        return [n for n in self._noted(b"pandas", "index_columns") or () if isinstance(n, str)]


def open_shards(
    path: Path, files: Sequence[Path], split: Name | None, incomplete: bool, notes: list[str]
) -> list[list[Shard]]:
    """The shards to analyse, then those for probes if there are any."""
    if path.is_dir():
        parts = _open_folder(path, files, split, incomplete, notes)
    else:
        parts = [[_open(path, path.name, "")]]
    for part in parts:
        require_few_rows(sum(shard.metadata.num_rows for shard in part), path)
        if not any(shard.metadata.num_rows for shard in part):
            raise RayprobeError(f"{part[0].file} has no rows.")
    first = parts[0][0]
    if len(set(first.schema.names)) < len(first.schema.names):
        raise RayprobeError(f"Several columns of {first.file} have the same name. Rename them.")
    for shard in (shard for part in parts for shard in part):
        if different := sorted({*shard.schema.names} ^ {*first.schema.names}):
            raise RayprobeError(
                f"In {path}, {first.name} and {shard.name} differ in {quoted(different)}. "
                "Give one as --data, and the other as --probe-data."
            )
    return parts


def _open_folder(
    path: Path, files: Sequence[Path], split: Name | None, incomplete: bool, notes: list[str]
) -> list[list[Shard]]:
    names = [file.relative_to(path).as_posix() for file in files]
    splits = splits_of(names)
    chosen = partition(splits, split if any(splits) else None, f"the files in {path}", notes)
    for part in chosen:
        own_names = [names[i] for i in part]
        check_folders(path, own_names, any(splits), notes)
        missing = missing_shards(path, own_names)
        # Shards are often sorted by class, so some of them are no fair sample. Probes need none.
        if missing and part is chosen[0] and not incomplete:
            raise RayprobeError(
                f"{path} lacks shards: {some(missing)}. Fetch them, or add :incomplete=true to the "
                "path to analyse those that are there."
            )
        if missing:
            notes.append(f"These shards are missing, so their rows are not used: {some(missing)}.")
    return [[_open(files[i], names[i], splits[i]) for i in part] for part in chosen]


def shared_class_names(parts: Sequence[Sequence[Shard]], column: str | None) -> list[str]:
    listed = {
        tuple(names): shard.name
        for part in parts
        for shard in part
        if column and (names := shard.class_names(column))
    }
    if len(listed) > 1:
        raise RayprobeError(
            f"These files number their classes differently: {some([*listed.values()])}."
        )
    return list(next(iter(listed), ()))


def _text(value: object) -> str | None:
    if value is None or value != value:
        return None
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return sys.intern(text.strip()) or None


def _open(file: Path, name: str, split: str) -> Shard:
    with _blamed(file), file.open("rb") as stream:
        if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise RayprobeError(f"{file} is a Git LFS pointer. Fetch the data with: git lfs pull")
        content = pq.ParquetFile(stream)
        return Shard(file.absolute(), name, split, content.metadata, content.schema_arrow)


@contextmanager
def _blamed(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or is not Parquet ({error})"
        raise RayprobeError(f"Cannot read {file}: {cause}.") from error
