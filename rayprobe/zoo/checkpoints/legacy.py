"""Reads the format of torch before 1.6, which newer versions read only with their checks off.

The file is five pickles, and then the bytes of each storage. Nothing that a pickle names is
imported, and it never holds a real tensor: it can only describe where one lies.
"""

import pickle
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

from rayprobe.zoo.checkpoints.pickles import holds_code, stand_in

MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_RENAMED = {
    "__builtin__.long": "builtins.int",
    "__builtin__.unicode": "builtins.str",
    "__builtin__.xrange": "builtins.range",
}


class _Storage(NamedTuple):
    key: str
    start: int


@dataclass
class _View:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, path: Path) -> None:
        # Python 2 wrote text and raw bytes alike, and Latin-1 decodes both.
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        """New objects each time, so that a pickle that alters one alters nothing of ours."""
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _View(*arguments[:4])
            case ("torch._utils", "_rebuild_parameter") | ("torch.nn.parameter", "Parameter"):
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return name
        # Protocol 2 writes the names of Python 2.
        modern = _RENAMED.get(f"{module}.{name}", f"{module}.{name}")
        replacement = stand_in(modern.replace("__builtin__.", "builtins."), self._path)
        return type("StandIn", (replacement,), {})

    def persistent_load(self, saved: Any) -> _Storage:
        if saved[0] == "module":
            raise holds_code(self._path, "the source of a module")
        _, kind, key, _device, _size, part = saved
        self.dtypes[key] = _DTYPES[kind]
        return _Storage(key, part[1] if part else 0)


def read(path: Path) -> Any:
    size = path.stat().st_size
    with path.open("rb") as file:
        for _header in ("magic number", "version", "system"):
            _Unpickler(file, path).load()
        unpickler = _Unpickler(file, path)
        content = unpickler.load()
        storages = {}
        for key in _Unpickler(file, path).load():
            dtype = unpickler.dtypes[key]
            length = int.from_bytes(file.read(8), "little") * dtype.itemsize
            if file.tell() + length > size:
                raise EOFError("the file ends inside a tensor")
            data = bytearray(file.read(length))
            storages[key] = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0)
    return _with_tensors(content, storages, {})


def _with_tensors(value: Any, storages: dict[str, Tensor], done: dict[int, Any]) -> Any:
    if id(value) in done:
        return done[id(value)]
    result: Any = value
    if isinstance(value, _View):
        key, start = value.storage
        result = storages[key].as_strided(value.shape, value.strides, start + value.offset)
    elif isinstance(value, list | tuple):
        result = [_with_tensors(item, storages, done) for item in value]
    elif isinstance(value, dict):
        result = OrderedDict((k, _with_tensors(v, storages, done)) for k, v in value.items())
        if hasattr(value, "_metadata"):
            result._metadata = value._metadata
    done[id(value)] = result
    return result
