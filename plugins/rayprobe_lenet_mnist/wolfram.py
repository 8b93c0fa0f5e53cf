"""Reads the MXNet `.params` file in which Wolfram Language exports the essay's network."""

import io
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayprobe import RayprobeError

_LIST_MAGIC = 0x112
_ARRAY_V1 = 0xF993FAC8
_ARRAY_V2 = 0xF993FAC9
_ARRAY_V3 = 0xF993FACA
_MAX_BYTES = 16_000_000  # LeNet takes 1.7 MB.
_LAYERS = {"1": "conv1", "4": "conv2", "8": "linear1", "10": "linear2"}
_PARTS = {"Weights": "weight", "Biases": "bias"}


def is_mxnet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == struct.pack("<QQ", _LIST_MAGIC, 0)


def read_params(path: Path) -> dict[str, Tensor]:
    """The arrays of the file, under the names of this plugin's LeNet where they have one."""
    if path.stat().st_size > _MAX_BYTES:
        raise RayprobeError(f"{path} is over {_MAX_BYTES:,} bytes, far too large for LeNet.")
    stream = io.BytesIO(path.read_bytes()[16:])
    try:
        arrays = [_array(stream) for _ in range(*_unpack(stream, "Q"))]
        names = [stream.read(*_unpack(stream, "Q")).decode() for _ in range(*_unpack(stream, "Q"))]
        return dict(zip(map(_our_name, names), arrays, strict=True))
    except (struct.error, ValueError, OverflowError) as error:
        raise RayprobeError(f"{path} is a truncated or damaged MXNet file: {error}") from error


def _unpack(stream: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))


def _array(stream: io.BytesIO) -> Tensor:
    (head,) = _unpack(stream, "I")
    if head in (_ARRAY_V2, _ARRAY_V3) and _unpack(stream, "i") != (0,):
        raise ValueError("an array is sparse")
    if head in (_ARRAY_V1, _ARRAY_V2, _ARRAY_V3):
        shape = _unpack(stream, f"{_unpack(stream, 'I')[0]}q")
    else:  # The oldest form starts with the number of axes.
        shape = _unpack(stream, f"{head}I")
    *_, dtype = _unpack(stream, "3i")
    if dtype != 0:
        raise ValueError("an array is not float32")
    return torch.tensor(np.frombuffer(stream.read(4 * math.prod(shape)), "<f4").reshape(shape))


def _our_name(name: str) -> str:
    layer, _, part = name.removeprefix("arg:").partition(".")
    return f"{_LAYERS[layer]}.{_PARTS[part]}" if layer in _LAYERS and part in _PARTS else name
