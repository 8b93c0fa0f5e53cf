"""Unpickles a checkpoint into a description of its content.

Nothing that a pickle names is imported or called, and it never holds a real tensor. It can only
say where one lies, and `rebuilding` checks what it says. torch's own `weights_only=True` lets a
pickle work on real tensors, and so could run code before torch 2.10 (CVE-2025-32434 and
CVE-2026-24747).
"""

import pickle
import pickletools
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import torch

from rayprobe.common.errors import RayprobeError

RESAVE = (
    "If you trust it, load it where it was made, and save the weights alone: "
    "safetensors.torch.save_model(model, 'weights.safetensors')"
)

# A storage's class says only what its elements are. Quantised ones are stored as integers.
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "QInt32Storage": torch.int32,
    "QInt8Storage": torch.int8,
    "QUInt8Storage": torch.uint8,
    "UntypedStorage": torch.uint8,
}
# A pickle can neither call nor alter these.
_CONSTANTS = {
    f"torch.{name}": value
    for name, value in vars(torch).items()
    if isinstance(value, torch.dtype | torch.qscheme)
}
# The calls that are recorded. `rebuilding` has its own way to make the result of each.
_REBUILT = {
    "_codecs.encode",
    "builtins.bytearray",
    "builtins.complex",
    "builtins.set",
    "collections.Counter",
    "torch.Size",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch.device",
    "torch.nn.parameter.Parameter",
    "torch.serialization._get_layout",
}
# What training scripts keep beside the weights. Stand-ins take its place.
_SETTINGS_PACKAGES = {"argparse", "datetime", "numpy", "omegaconf", "pathlib", "typing"}
_BUILTINS = "bool bytes dict float frozenset int list range slice str tuple"
_SETTINGS_TYPES = {
    *(f"builtins.{name}" for name in _BUILTINS.split()),
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch.torch_version.TorchVersion",
    "types.SimpleNamespace",
}
_TENSOR_CLASS = re.compile(r"torch(\.cuda)?(\.sparse)?\.\w*Tensor")
_DICTIONARY_CLASSES = {"AttributeDict", "CfgNode", "EasyDict", "OrderedDict", "defaultdict"}
_BUILTINS_OF_PYTHON_2 = {"long": "int", "unicode": "str", "xrange": "range"}


class Storage(NamedTuple):
    """Refers to a run of bytes elsewhere in the file. `start` counts elements."""

    key: str
    dtype: torch.dtype
    start: int


class PickledCall:
    """Records a call that a pickle asks for, instead of making it."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    # A pickle may create an object without calling `__init__`.
    def __new__(cls, *arguments: object) -> Self:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __setstate__(self, state: object) -> None:
        self.state = state


class Description(NamedTuple):
    """A pickle's content, with `PickledCall`s for tensors, and each storage's dtype by its key."""

    content: Any
    dtypes: dict[str, torch.dtype]


class _Inert:
    """Takes whatever a pickle hands it, and keeps nothing."""

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, _state: object) -> None:
        pass


class _Dictionary:
    """Gives an ordered dictionary in place of a dictionary of another class."""

    def __new__(cls, *_arguments: object) -> Any:
        return OrderedDict()


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, path: Path) -> None:
        # Python 2 wrote text and raw bytes alike, and Latin-1 decodes both.
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        # Protocol 2 writes the names of Python 2.
        if module == "__builtin__":
            module = "builtins"
            name = _BUILTINS_OF_PYTHON_2.get(name, name)
        full_name = f"{module}.{name}"
        if full_name == "collections.OrderedDict":
            return OrderedDict
        if full_name in _CONSTANTS:
            return _CONSTANTS[full_name]
        if module in ("torch", "torch.cuda", "torch.storage") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        # A new class each time, so that a pickle that alters one alters nothing of ours.
        if full_name in _REBUILT:
            return type("PickledCall", (PickledCall,), {"name": full_name})
        if name in _DICTIONARY_CLASSES:
            return type("StandIn", (_Dictionary,), {})
        if _is_a_setting(full_name):
            return type("StandIn", (_Inert,), {})
        raise _holds_code(self._path, full_name)

    def persistent_load(self, saved: Any) -> Storage:
        if saved[0] == "module":
            raise _holds_code(self._path, "the source of a module")
        _, dtype, key, _device, _size, *rest = saved
        if not isinstance(dtype, torch.dtype) or not isinstance(key, str):
            raise pickle.UnpicklingError("a storage has no dtype or no key")
        self.dtypes[key] = dtype
        # In the old format, a storage may be a part of another.
        part = rest[0] if rest else None
        return Storage(key, dtype, part[1] if part else 0)


def read(file: BinaryIO, path: Path) -> Description:
    """Reads the next pickle of `file`. Messages call the file `path`."""
    start = file.tell()
    _check_opcodes(file, path)
    file.seek(start)
    unpickler = _Unpickler(file, path)
    content = unpickler.load()
    return Description(content, unpickler.dtypes)


def _check_opcodes(file: BinaryIO, path: Path) -> None:
    """Refuses what Python's unpickler would do without asking `find_class`.

    It reserves memory for any length or memo index that a pickle states. `genops` fails on a
    length beyond the end of the file.
    """
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if opcode.name.startswith("EXT"):
            raise _holds_code(path, "an extension registered with copyreg")
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > count:
            raise pickle.UnpicklingError("it numbers more objects than it holds")


def _is_a_setting(name: str) -> bool:
    package = name.partition(".")[0]
    is_tensor_class = _TENSOR_CLASS.fullmatch(name) is not None
    return package in _SETTINGS_PACKAGES or name in _SETTINGS_TYPES or is_tensor_class


def _holds_code(path: Path, name: str) -> RayprobeError:
    return RayprobeError(
        f"{path} holds pickled code ({name[:100]}), which is never run. A whole model saved with "
        f"torch.save(model) is such a file. {RESAVE}"
    )
