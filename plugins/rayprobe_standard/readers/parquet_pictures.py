"""Reads pictures that are stored in Parquet files, as the Hugging Face Hub stores them."""

import io
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import columns, pictures
from rayprobe_standard.readers.arrays import Array
from rayprobe_standard.readers.classes import listed_class_indices, note_unlabelled
from rayprobe_standard.readers.columns import AUTO, Name
from rayprobe_standard.readers.files import stamp
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.places import Places
from rayprobe_standard.readers.shards import Shard, shared_class_names
from rayprobe_standard.readers.splits import gathered, partition
from rayprobe_standard.readers.spool import Spool

# A row can only be reached through its row group, and a larger group is not held in memory.
MAX_GROUP_BYTES = 32 * 2**20

_PICTURES_AT_ONCE = 16


def picture_column(shard: Shard, image: Name) -> str | None:
    header = shard.schema.names
    found = [field.name for field in shard.schema if _holds_files(field.type)]
    if image != AUTO:
        name = header[columns.position(header, image, shard.name)]
        if name not in found:
            raise RayprobeError(f"Column {name!r} of {shard.file} does not hold pictures' bytes.")
        return name
    # Old writers store any text as plain bytes.
    found = [name for name in found if _is_struct(shard, name) or _starts_with_picture(shard, name)]
    if len(found) > 1:
        raise RayprobeError(
            f"Several columns of {shard.file} hold pictures: {columns.quoted(found)}. Add "
            ":image=NAME to the path."
        )
    return found[0] if found else None


def _is_struct(shard: Shard, name: str) -> bool:
    return pa.types.is_struct(shard.schema.field(name).type)


def _starts_with_picture(shard: Shard, name: str) -> bool:
    named = columns.key(name) in ("image", "img", "picture", "jpg", "png", "bytes", "imagebytes")
    first = None if named else next(shard.batches([name], 1), None)
    content = first[0].as_py() if first else None
    return named or (content or b"").startswith((b"\x89PNG", b"\xff\xd8"))


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


class _Part(NamedTuple):
    """The rows of some shards that make up one split."""

    shards: Sequence[Shard]
    store: "_Store"
    rows: Array
    labels: list[str | None]


def read(
    path: Path,
    parts: Sequence[Sequence[Shard]],
    model: Model,
    column: str,
    label: Name | None,
    split: Name | None,
    white: float | None,
    notes: list[str],
) -> Data:
    pictures.require_picture_model(model, path)
    header = parts[0][0].schema.names
    label_at = columns.label_column(header, label, path.name, notes)
    split_at = None if parts[0][0].split else columns.split_column(header)
    label_name, split_name = (None if i is None else header[i] for i in (label_at, split_at))
    classes = shared_class_names(parts, label_name)
    chosen = []
    for shards in parts:
        store = _Store(shards, column)
        names = _whole_column(shards, label_name)
        values = [value or "" for value in _whole_column(shards, split_name)]
        for part in partition(values, split, path.name, notes):
            chosen.append(_Part(shards, store, np.array(part), [names[row] for row in part]))
    model = with_own_classes(
        model, [classes] if classes else [part.labels for part in chosen], notes
    )
    splits = []
    for shards, store, rows, texts in chosen:
        labels = None
        if label_name is not None:
            labels = listed_class_indices(texts, classes, model, path, notes)
            labels = note_unlabelled(labels, shards[0].split or path.name, notes)
        source = partial(store.picture, rows)
        read_one = pictures.reader(
            source, len(rows), model, path.name, white, notes, cheap_to_open=False
        )
        stamps = [(shard.name, stamp(shard.file)) for shard in shards]
        fingerprint = read_one.fingerprint(digest(stamps, column, torch.from_numpy(rows), labels))
        places = Places(len(rows), partial(store.place, rows))
        splits.append(Split(len(rows), read_one, fingerprint, labels, places))
    return gathered(splits, model, notes)


def _whole_column(shards: Sequence[Shard], column: str | None) -> list[str | None]:
    return [text for shard in shards for text in shard.texts(column)]


class _Group(NamedTuple):
    shard: Shard
    number: int
    first_row: int  # Within the shard.
    rows: int
    size: int


class _Store:
    """Reads the bytes of any row's picture. It keeps only row groups that were read to the end."""

    def __init__(self, shards: Sequence[Shard], column: str) -> None:
        self.column = column
        self.groups = [group for shard in shards for group in _groups(shard)]
        self.starts = [0, *accumulate(group.rows for group in self.groups)]
        self.recent: tuple[int, list[bytes]] = (-1, [])
        self.visited: set[int] = set()
        self.spool = Spool()
        self.lock = threading.Lock()

    def _locate(self, row: int) -> tuple[int, int]:
        group = bisect_right(self.starts, row) - 1
        return group, row - self.starts[group]

    def place(self, rows: Array, index: int) -> str:
        group, within = self._locate(int(rows[index]))
        return f"{self.groups[group].shard.name} row {self.groups[group].first_row + within}"

    def picture(self, rows: Array, index: int) -> tuple[str, io.BytesIO]:
        group, within = self._locate(int(rows[index]))
        with self.lock:
            content = self._content(group, within)
        place = self.place(rows, index)
        if not content:
            raise RayprobeError(f"{place} holds no picture: its bytes are not in the file.")
        return place, io.BytesIO(content)

    def _content(self, group: int, within: int) -> bytes:
        about = self.groups[group]
        if self.recent[0] != group and group not in self.spool:
            # Coming back to a group means a shuffled order, which would read it again for each row.
            again = group in self.visited and self.spool.has_room(about.size)
            if again or about.size > MAX_GROUP_BYTES:
                self.spool.keep(group, self._contents(about))
            else:
                self.recent = (-1, [])
                self.recent = (group, list(self._contents(about)))
                self.visited.add(group)
        return self.recent[1][within] if self.recent[0] == group else self.spool.read(group, within)

    def _contents(self, group: _Group) -> Iterator[bytes]:
        nested = _is_struct(group.shard, self.column)
        for batch in group.shard.batches([self.column], _PICTURES_AT_ONCE, group.number):
            for value in batch.to_pylist():
                yield (value["bytes"] if nested and value else value) or b""


def _groups(shard: Shard) -> Iterator[_Group]:
    first_row = 0
    for number in range(shard.metadata.num_row_groups):
        about = shard.metadata.row_group(number)
        yield _Group(shard, number, first_row, about.num_rows, about.total_byte_size)
        first_row += about.num_rows
