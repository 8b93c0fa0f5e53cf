"""Builds a checkpoint's tensors and plain values from its pickle's description of them."""

import math
from collections import Counter, OrderedDict
from typing import Any

import torch
from torch import Tensor

from rayprobe.zoo.checkpoints.pickles import PickledCall, Storage
from rayprobe.zoo.checkpoints.storages import Storages

_SPARSE_LAYOUTS = {
    str(layout): layout
    for layout in (
        torch.sparse_coo,
        torch.sparse_csr,
        torch.sparse_csc,
        torch.sparse_bsr,
        torch.sparse_bsc,
    )
}
_QUANTISED_DTYPES = (torch.qint8, torch.qint32, torch.quint8, torch.quint4x2, torch.quint2x4)
_POINTER_BYTES = 8


def rebuild(content: Any, storages: Storages) -> Any:
    """`content` with a value for each `PickledCall`. Tensors are plain ones on the CPU."""
    return _Builder(storages).build(content)


class _Builder:
    """Builds each described value once, so that what the file shares stays shared."""

    def __init__(self, storages: Storages) -> None:
        self._storages = storages
        self._built: dict[int, Any] = {}

    def build(self, described: Any) -> Any:
        if id(described) in self._built:
            return self._built[id(described)]
        if isinstance(described, dict):
            return self._dictionary(described)
        if isinstance(described, list):
            return self._list(described)
        if type(described) is tuple:
            self._built[id(described)] = tuple(map(self.build, described))
        elif isinstance(described, PickledCall):
            arguments = tuple(map(self.build, described.arguments))
            state = self.build(described.state)
            self._built[id(described)] = self._result(described.name, arguments, state)
        else:
            return described
        return self._built[id(described)]

    def _list(self, described: list[Any]) -> list[Any]:
        result: list[Any] = []
        # Noted before it is filled, because it may contain itself.
        self._built[id(described)] = result
        result.extend(map(self.build, described))
        return result

    def _dictionary(self, described: dict[Any, Any]) -> dict[Any, Any]:
        result: Any = OrderedDict() if isinstance(described, OrderedDict) else {}
        self._built[id(described)] = result
        for key in described:
            result[self.build(key)] = self.build(described[key])
        if hasattr(described, "_metadata"):
            result._metadata = self.build(described._metadata)
        return result

    def _result(self, name: str, arguments: tuple[Any, ...], state: Any) -> Any:
        """What the function or class `name` would have returned."""
        match name.rpartition(".")[2], arguments:
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (Storage() as storage, *rest):
                offset, shape, strides = rest[:3]
                view = self._view(storage, offset, shape, strides)
                return self._with_flags(view, *rest[5:])
            case "_rebuild_tensor_v3", (Storage() as storage, *rest):
                offset, shape, strides, _requires_grad, _hooks, dtype = rest[:6]
                view = self._view(storage._replace(dtype=dtype), offset, shape, strides)
                return self._with_flags(view, *rest[6:])
            case "_rebuild_qtensor", (Storage() as storage, offset, shape, strides, scheme, *_):
                integers = self._view(storage, offset, shape, strides)
                return self._quantised(integers, scheme)
            case "_rebuild_sparse_tensor", (layout, tuple() as parts):
                return self._sparse(layout, parts)
            case "_rebuild_from_type_v2", (function, _class, tuple() as inner, _attributes):
                return self._result(function.name, inner, None)
            case (
                "Parameter"
                | "_rebuild_parameter"
                | "_rebuild_parameter_with_state"
                | "_rebuild_device_tensor_from_cpu_tensor",
                (Tensor() as data, *_),
            ):
                return data
            case "Parameter", ():
                # Before torch 0.4, a parameter was made empty, and its data came as its state.
                return state[0]
            case short_name, _:
                return self._plain_value(short_name, arguments)

    def _plain_value(self, name: str, arguments: tuple[Any, ...]) -> Any:
        """The values other than tensors that a module's extra state may hold."""
        if arguments and isinstance(arguments[0], str | bytes | list | tuple | dict):
            # A pickle can have one long argument copied again and again.
            self._storages.claim(_POINTER_BYTES * len(arguments[0]))
        match name, arguments:
            case "encode", (str() as text, "latin1"):
                return text.encode("latin1")
            case "bytearray", (str() as text, "latin-1"):
                return bytearray(text, "latin1")
            case "bytearray", (bytes() as data,):
                return bytearray(data)
            case "bytearray", _:
                return bytearray()
            case "complex", (float() as real, float() as imaginary):
                return complex(real, imaginary)
            case "set", (list() as members,):
                return set(members)
            case "Counter", (dict() as counts,):
                return Counter(counts)
            case "Size", (tuple() as lengths,):
                return torch.Size(lengths)
            case "device", (str(), *_):
                return torch.device(*arguments)
            case "_get_layout", (str() as layout,):
                return _SPARSE_LAYOUTS.get(layout, torch.strided)
        raise ValueError(f"{name} has arguments that torch.save does not write")

    def _view(self, storage: Storage, offset: Any, shape: Any, strides: Any) -> Tensor:
        if not isinstance(storage.dtype, torch.dtype) or storage.dtype in _QUANTISED_DTYPES:
            raise ValueError("a tensor has no plain dtype")
        if not isinstance(shape, tuple) or not isinstance(strides, tuple):
            raise ValueError("a tensor has no shape")
        numbers = (storage.start, offset, *shape, *strides)
        if not all(isinstance(number, int) and number >= 0 for number in numbers):
            raise ValueError("a tensor's place is not given in whole numbers")
        elements = self._storages.elements(storage.key, storage.dtype)
        # Checked here because Python's integers cannot overflow, and torch's can.
        first = storage.start + offset
        steps = zip(shape, strides, strict=True)
        last = first + sum((length - 1) * stride for length, stride in steps)
        count = math.prod(shape)
        if count and last >= len(elements):
            raise ValueError("a tensor lies outside its storage")
        if count > len(elements):
            # An expanded tensor takes its full size as soon as anything copies it.
            self._storages.claim(count * elements.itemsize)
        return elements.as_strided(shape, strides, first)

    def _with_flags(self, view: Tensor, flags: dict[str, bool] | None = None) -> Tensor:
        """Applies the conjugation or negation that torch saves as a flag beside the values."""
        if not flags:
            return view
        self._storages.claim(view.nbytes)
        if flags.get("conj"):
            view = view.conj_physical()
        if flags.get("neg"):
            view = view.neg()
        return view

    def _quantised(self, integers: Tensor, scheme: tuple[Any, ...]) -> Tensor:
        self._storages.claim(integers.nbytes)
        match scheme:
            case torch.per_tensor_affine, float() as scale, int() as zero:
                return torch._make_per_tensor_quantized_tensor(integers, scale, zero)
            case _, Tensor() as scales, Tensor() as zeros, int() as axis:
                if axis >= 0 and scales.shape == zeros.shape == (integers.shape[axis],):
                    return torch._make_per_channel_quantized_tensor(integers, scales, zeros, axis)
        raise ValueError("a quantised tensor has no scale for each of its channels")

    def _sparse(self, layout: Any, parts: tuple[Any, ...]) -> Tensor:
        self._storages.claim(sum(part.nbytes for part in parts if isinstance(part, Tensor)))
        # Without the checks, a false index would reach memory outside the tensor.
        match parts:
            case Tensor() as indices, Tensor() as values, tuple() as shape, *_:
                return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True)
            case Tensor() as starts, Tensor() as indices, Tensor() as values, tuple() as shape:
                return torch.sparse_compressed_tensor(
                    starts, indices, values, shape, layout=layout, check_invariants=True
                )
        raise ValueError("a sparse tensor has no indices or no values")
