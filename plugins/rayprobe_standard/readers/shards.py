"""Opens Parquet files, sorts them into splits, and streams their columns."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rayprobe import RayprobeError
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.columns import quoted
from rayprobe_standard.readers.features import require_few_rows
from rayprobe_standard.readers.reading import Reading
from rayprobe_standard.readers.shard_names import missing_shards, splits_of
from rayprobe_standard.readers.splits import TRAINING, partition, split_in_name

_BUFFER_BYTES = 2**20
_TEXTS_AT_ONCE = 10_000
_HUB_PARTIAL = "partial-"
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Shard:
    """One Parquet file. `split` is what its name or folder says, if anything."""

    file: Path
    name: str
    split: str
    metadata: Any
    schema: Any

    def batches(
        self, columns: Sequence[str], size: int, group: int | None = None, most: int | None = None
    ) -> Iterator[Any]:
        """Streams one column after another, as each open column costs pyarrow megabytes."""
        groups = range(self.metadata.num_row_groups) if group is None else [group]
        # Opened for each read, so that one which fails leaves no handle behind.
        with _blamed(self.file), self.file.open("rb") as stream:
            # Without a buffer, pyarrow reads a row group's whole column at once.
            content = pq.ParquetFile(
                stream, metadata=self.metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            for column, one in product(columns, groups):
                batches = content.iter_batches(size, [one], [column], use_threads=False)
                for batch in islice(batches, most):
                    yield batch.column(column)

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

    def plain_columns(self) -> list[str]:
        return [field.name for field in self.schema if not pa.types.is_nested(field.type)]

    def head(self, rows: int) -> dict[str, list[str | None]]:
        names = self.plain_columns()
        batches = zip(names, self.batches(names, rows, 0, most=1), strict=False)
        return {name: [*map(_text, batch.to_pylist())] for name, batch in batches}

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


def open_shards(path: Path, files: Sequence[Path], reading: Reading) -> list[list[Shard]]:
    """The shards to analyse, then those for probes if there are any."""
    if path.is_dir():
        parts = _open_folder(path, files, reading)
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


def _open_folder(path: Path, files: Sequence[Path], reading: Reading) -> list[list[Shard]]:
    names = [file.relative_to(path).as_posix() for file in files]
    splits = splits_of(names)
    chosen = partition(
        splits, reading.split if any(splits) else None, f"the files in {path}", reading
    )
    for part in chosen:
        own_names = [names[i] for i in part]
        tops = {name.partition("/")[0] for name in own_names if "/" in name}
        if any(splits) and sum(split_in_name(top) is None for top in tops) > 1:
            raise RayprobeError(f"{path} holds several data sets: {some(sorted(tops))}. Give one.")
        missing = some(missing_shards(path, own_names))
        if part is chosen[0]:
            _check_analysed(path, own_names, missing, any(splits), reading)
        elif missing:
            reading.note(f"These shards for probes are missing: {missing}.")
    return [[_open(files[i], names[i], splits[i]) for i in part] for part in chosen]


def _check_analysed(
    path: Path, names: Sequence[str], missing: str, has_splits: bool, reading: Reading
) -> None:
    if missing and not reading.incomplete:
        raise RayprobeError(
            f"{path} lacks shards: {missing}. Fetch them, or add :incomplete=true to the path to "
            "analyse those that are there."
        )
    if missing:
        reading.doubt_incomplete(f"These shards are missing: {missing}.")
    folders = sorted({f"{PurePosixPath(name).parent}/" for name in names})
    if cut := [folder for folder in folders if PurePosixPath(folder).name.startswith(_HUB_PARTIAL)]:
        reading.doubt_incomplete(f"The Hub put only the first part of the split in {cut[0]}.")
    if len(folders) > 1 and not has_splits and reading.split is None:
        text = f"The files in {some(folders)} are read as one split, and may hold training data."
        reading.doubt("split", text, "Give one folder, or add :split=all to the path.")


def row_splits(parts: Sequence[Sequence[Shard]], column: str | None) -> list[str]:
    """The split of every row. A file's name overrules the column."""
    splits: list[str] = []
    for part, role in zip(parts, ("test", TRAINING), strict=False):
        for shard in part:
            splits += [role if shard.split else text or "" for text in shard.texts(column)]
    return splits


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
