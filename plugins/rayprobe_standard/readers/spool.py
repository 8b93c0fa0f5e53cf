"""Keeps the byte strings of some ranges of rows in a temporary file, to read any at once."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO

from rayprobe import RayprobeError

MAX_OPTIONAL_BYTES = 8 * 2**30


class Spool:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._offsets: dict[range, list[int]] = {}
        self._end = 0

    def __contains__(self, rows: range) -> bool:
        return rows in self._offsets

    def has_room(self, size: int) -> bool:
        """Whether `size` more bytes fit.

        The copy only saves time, so it must leave the disk mostly to others.
        """
        free = shutil.disk_usage(tempfile.gettempdir()).free
        return self._end + size <= min(MAX_OPTIONAL_BYTES, free // 4)

    def keep(self, rows: range, contents: Iterable[bytes]) -> None:
        """Writes a byte string for each row to the file.

        The rows are known only once all are written, so a failure can be tried again.
        """
        offsets = [self._end]
        try:
            if self._file is None:
                # Unbuffered, so that a later seek does not repeat a write that failed.
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            with open(self._file.fileno(), "r+b", closefd=False) as writer:
                writer.seek(self._end)
                for content in contents:
                    offsets.append(offsets[-1] + writer.write(content))
        except OSError as error:
            raise RayprobeError(
                f"Cannot keep pictures in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to "
                "a folder with room."
            ) from error
        self._offsets[rows] = offsets
        self._end = offsets[-1]

    def read(self, rows: range, row: int) -> bytes:
        assert self._file is not None
        index = row - rows.start
        start, end = self._offsets[rows][index : index + 2]
        self._file.seek(start)
        return self._file.read(end - start)
