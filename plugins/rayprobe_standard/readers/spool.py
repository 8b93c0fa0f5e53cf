"""Keeps groups of byte strings in a temporary file, from which any one is read at once."""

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
        self._offsets: dict[int, list[int]] = {}
        self._end = 0

    def __contains__(self, group: int) -> bool:
        return group in self._offsets

    def has_room(self, size: int) -> bool:
        """Whether `size` more bytes fit.

        The copy only saves time, so it must leave the disk mostly to others.
        """
        free = shutil.disk_usage(tempfile.gettempdir()).free
        return self._end + size <= min(MAX_OPTIONAL_BYTES, free // 4)

    def keep(self, group: int, contents: Iterable[bytes]) -> None:
        """Writes a group's byte strings to the file.

        The group is known only once all of it is written, so a failure can be tried again.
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
        self._offsets[group] = offsets
        self._end = offsets[-1]

    def read(self, group: int, index: int) -> bytes:
        assert self._file is not None
        start, end = self._offsets[group][index : index + 2]
        self._file.seek(start)
        return self._file.read(end - start)
