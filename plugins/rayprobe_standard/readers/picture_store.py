"""Reaches the picture in any row of some Parquet shards, at little cost in time and disk.

pyarrow reads a row group only from its start, and the Hub's groups hold 100 MB. So a group is
streamed as far as the wanted row, and that one picture is kept. Only a group that a shuffled order
keeps coming back to is copied whole. Either copy only saves time, and is skipped without room.
"""

import io
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rayprobe import RayprobeError
from rayprobe_standard.readers.arrays import Array
from rayprobe_standard.readers.shards import Shard
from rayprobe_standard.readers.spool import Spool

_PICTURES_AT_ONCE = 16
# Copying a group of 100 MB took about as long as streaming to a random row of it this often.
_STREAMS_BEFORE_A_COPY = 8


@dataclass(frozen=True)
class _Group:
    """A row group. `rows` counts through all the shards, and `first_row` within its own."""

    shard: Shard
    number: int
    rows: range
    first_row: int
    size: int


class _Stream:
    """Reads one row group forwards."""

    def __init__(self, group: _Group, column: str) -> None:
        self._group = group
        self._is_nested = group.shard.is_struct(column)
        self._batches = group.shard.batches([column], _PICTURES_AT_ONCE, group.number)
        self._batch: Any = None
        self._held = range(group.rows.start, group.rows.start)

    def reaches(self, row: int) -> bool:
        return self._held.start <= row < self._group.rows.stop

    def is_near(self, row: int) -> bool:
        return self.reaches(row) and row < self._held.stop + _PICTURES_AT_ONCE

    def content(self, row: int) -> bytes:
        while row not in self._held:
            self._batch = next(self._batches)
            self._held = range(self._held.stop, self._held.stop + len(self._batch))
        value = self._batch[row - self._held.start].as_py()
        if self._is_nested and value:
            value = value["bytes"]
        return value or b""


class PictureStore:
    """The pictures in one column of some shards. `rows` says which of their rows a split has."""

    def __init__(self, shards: Sequence[Shard], column: str) -> None:
        self._column = column
        self._groups = list(_groups(shards))
        self._stream: _Stream | None = None
        self._times_streamed: Counter[range] = Counter()
        self._spool = Spool()
        self._lock = threading.Lock()

    def place(self, rows: Array, index: int) -> str:
        row = int(rows[index])
        group = self._group_of(row)
        return f"{group.shard.name} row {group.first_row + row - group.rows.start}"

    def picture(self, rows: Array, index: int) -> tuple[str, io.BytesIO]:
        with self._lock:
            content = self._content(int(rows[index]))
        place = self.place(rows, index)
        if not content:
            raise RayprobeError(f"{place} holds no picture: its bytes are not in the file.")
        return place, io.BytesIO(content)

    def _group_of(self, row: int) -> _Group:
        return self._groups[bisect_right(self._groups, row, key=lambda group: group.rows.stop)]

    def _content(self, row: int) -> bytes:
        group = self._group_of(row)
        alone = range(row, row + 1)
        for rows in (group.rows, alone):
            if rows in self._spool:
                return self._spool.read(rows, row)

        # A stream is put back only after a read that succeeds: one that fails has ended.
        stream = self._stream
        self._stream = None
        is_near = stream is not None and stream.is_near(row)
        if stream is None or not stream.reaches(row):
            stream = _Stream(group, self._column)
            self._times_streamed[group.rows] += 1
            is_popular = self._times_streamed[group.rows] > _STREAMS_BEFORE_A_COPY
            if is_popular and self._spool.has_room(group.size):
                self._spool.keep(group.rows, map(stream.content, group.rows))
                return self._spool.read(group.rows, row)
        content = stream.content(row)
        self._stream = stream
        # A run reads each input several times. A pass from front to back needs no copy.
        if not is_near and self._spool.has_room(len(content)):
            self._spool.keep(alone, [content])
        return content


def _groups(shards: Sequence[Shard]) -> Iterator[_Group]:
    start = 0
    for shard in shards:
        shard_start = start
        for number in range(shard.metadata.num_row_groups):
            about = shard.metadata.row_group(number)
            rows = range(start, start + about.num_rows)
            yield _Group(shard, number, rows, start - shard_start, about.total_byte_size)
            start = rows.stop
