"""Holds the bytes of a checkpoint's tensors, and limits the memory that a file can claim."""

import sys
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.zoo.checkpoints.pickles import RESAVE

# torch.save does not compress, and zipping trained weights again saves about a tenth. These
# leave room for pruned weights and small expanded buffers. A zip bomb grows a thousandfold.
_MOST_GROWTH = 16
_BYTES_FOR_ANY_FILE = 64 * 2**20
# zipfile makes a copy of whatever it reads at once.
_BYTES_AT_ONCE = 2**20


class Storages:
    """The storages of one file, by key. `byte_order` is the file's: `little` or `big`."""

    def __init__(self, path: Path) -> None:
        self.byte_order = "little"
        self._path = path
        self._most_bytes = max(_BYTES_FOR_ANY_FILE, _MOST_GROWTH * path.stat().st_size)
        self._claimed_bytes = 0
        self._bytes: dict[str, Tensor] = {}
        self._elements: dict[tuple[str, torch.dtype], Tensor] = {}

    def claim(self, size: int) -> None:
        """Counts `size` bytes before they are taken, and refuses a file that takes too many."""
        self._claimed_bytes += size
        if self._claimed_bytes > self._most_bytes:
            raise RayprobeError(
                f"{self._path} would take over {_MOST_GROWTH} times its size in memory, so it is "
                f"not read. {RESAVE}"
            )

    def read(self, key: str, file: IO[bytes], size: int) -> None:
        """Keeps the next `size` bytes of `file` as the storage `key`."""
        self.claim(size)
        data = torch.empty(size, dtype=torch.uint8, device="cpu")
        buffer = data.numpy().data
        for start in range(0, size, _BYTES_AT_ONCE):
            wanted = min(_BYTES_AT_ONCE, size - start)
            piece = file.read(wanted)
            if len(piece) < wanted:
                raise EOFError("the file ends inside a tensor")
            buffer[start : start + wanted] = piece
        self._bytes[key] = data

    def elements(self, key: str, dtype: torch.dtype) -> Tensor:
        """A whole storage as a flat tensor, which all the views of it share."""
        if (key, dtype) not in self._elements:
            data = self._bytes[key]
            count = len(data) // dtype.itemsize
            data = data[: count * dtype.itemsize]
            if self.byte_order != sys.byteorder:
                self.claim(len(data))
                data = _with_bytes_swapped(data, dtype)
            self._elements[key, dtype] = data.view(dtype)
        return self._elements[key, dtype]


def _with_bytes_swapped(data: Tensor, dtype: torch.dtype) -> Tensor:
    # The two parts of a complex number keep their order.
    width = dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize
    return data.view(len(data) // width, width).flip(1).flatten()
