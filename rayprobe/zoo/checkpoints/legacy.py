"""Reads the format of torch before 1.6: five pickles, and then the bytes of each storage."""

from pathlib import Path
from typing import Any

import torch

from rayprobe.zoo.checkpoints import pickles
from rayprobe.zoo.checkpoints.rebuilding import rebuild
from rayprobe.zoo.checkpoints.storages import Storages

MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")


def read(path: Path) -> Any:
    # This format is little-endian, whichever machine wrote it.
    storages = Storages(path)
    file_size = path.stat().st_size
    with path.open("rb") as file:
        for _header in ("magic number", "version", "system"):
            pickles.read(file, path)
        description = pickles.read(file, path)
        keys = pickles.read(file, path).content
        for key in keys:
            count = int.from_bytes(file.read(8), "little")
            size = count * description.dtypes[key].itemsize
            if file.tell() + size > file_size:
                raise EOFError("the file ends inside a tensor")
            storages.read(key, file, size)
    return rebuild(description.content, storages)
