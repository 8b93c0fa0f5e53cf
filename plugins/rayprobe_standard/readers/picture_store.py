"""Reaches the picture in any row of some Parquet shards, at little cost in time and disk.

pyarrow reads a row group only from its start, and the Hub's groups hold 100 MB. So a group is
streamed as far as the wanted row, and copied only if a shuffled order keeps coming back to it.
"""

import io
import shutil
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rayprobe import RayprobeError
from rayprobe_standard.readers.shards import Shard

MAX_COPIED_BYTES = 8 * 2**30
_PICTURES_AT_ONCE = 16
_PICTURES_REMEMBERED = 256  # A run reads each input several times. These take 30 MB of ImageNet.
# Copying a group of 100 MB took about as long as streaming to a random row of it this often.
_STREAMS_BEFORE_A_COPY = 8


@dataclass
class _Group:
    """A row group. `start` counts through all the shards, and `first_row` within its own."""

    shard: Shard
    number: int
    start: int
    first_row: int
    times_streamed: int = 0
    offsets: Sequence[int] = ()  # Of its pictures in the temporary file, once it is copied.

    def contents(self, column: str) -> Iterator[tuple[int, bytes]]:
        batches = self.shard.batches([column], _PICTURES_AT_ONCE, self.number)
        values = (value for batch in batches for value in batch.to_pylist())
        for row, value in enumerate(values, self.start):
            content = value["bytes"] if isinstance(value, dict) else value
            yield row, content or b""


class PictureStore:
    """The pictures in one column of some shards."""

    def __init__(self, shards: Sequence[Shard], column: str) -> None:
        self._column = column
        self._groups = list(_groups(shards))
        self._stream: Iterator[tuple[int, bytes]] = iter(())
        self._stream_at: tuple[_Group, int] | None = None  # The last row that it gave.
        self._copies = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._copies.close)
        self._content = lru_cache(_PICTURES_REMEMBERED)(self._fetch)
        self._lock = threading.Lock()

    def place(self, row: int) -> str:
        group = self._group_of(row)
        return f"{group.shard.name} row {group.first_row + row - group.start}"

    def picture(self, row: int) -> tuple[str, io.BytesIO]:
        with self._lock:
            content = self._content(row)
        place = self.place(row)
        if not content:
            raise RayprobeError(f"{place} holds no picture: its bytes are not in the file.")
        return place, io.BytesIO(content)

    def _group_of(self, row: int) -> _Group:
        return self._groups[bisect_right(self._groups, row, key=lambda group: group.start) - 1]

    def _fetch(self, row: int) -> bytes:
        group = self._group_of(row)
        at = self._stream_at
        self._stream_at = None  # A stream that fails has ended.
        if not group.offsets and not (at and at[0] is group and at[1] < row):
            self._stream = group.contents(self._column)
            group.times_streamed += 1
            if group.times_streamed > _STREAMS_BEFORE_A_COPY:
                self._copy(group)
        if group.offsets:
            start, end = group.offsets[row - group.start : row - group.start + 2]
            self._copies.seek(start)
            return self._copies.read(end - start)
        content = next(content for reached, content in self._stream if reached == row)
        self._stream_at = (group, row)
        return content

    def _copy(self, group: _Group) -> None:
        """A copy only saves time, so it is skipped unless it leaves the disk mostly to others."""
        offsets = [self._copies.seek(0, io.SEEK_END)]
        size = group.shard.metadata.row_group(group.number).total_byte_size
        free = shutil.disk_usage(tempfile.gettempdir()).free
        if offsets[0] + size <= min(MAX_COPIED_BYTES, free // 4):
            for _, content in self._stream:
                offsets.append(offsets[-1] + self._copies.write(content))
            group.offsets = offsets


def _groups(shards: Sequence[Shard]) -> Iterator[_Group]:
    start = 0
    for shard in shards:
        shard_start = start
        for number in range(shard.metadata.num_row_groups):
            yield _Group(shard, number, start, start - shard_start)
            start += shard.metadata.row_group(number).num_rows
