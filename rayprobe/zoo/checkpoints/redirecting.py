"""Makes a zoo's library read its pickles through rayprobe's reader."""

import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any
from unittest.mock import patch

import torch

from rayprobe.zoo.checkpoints import files


def replacing_torch_load() -> AbstractContextManager[object]:
    """While this lasts, `torch.load` runs no code from a file, whatever options it is given.

    Zoos choose between safetensors and a pickle deep inside, and offer no hook for the reading.
    """
    return patch.object(torch, "load", _load)


# `f` is torch's name for the argument. Tensors come on the CPU, where a zoo builds its network.
def _load(f: str | os.PathLike[str] | IO[bytes], *_arguments: object, **_options: object) -> Any:
    if isinstance(f, str | os.PathLike):
        return files.read_file(Path(f))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "download")
        with path.open("wb") as copy:
            shutil.copyfileobj(f, copy)
        return files.read_file(path)
