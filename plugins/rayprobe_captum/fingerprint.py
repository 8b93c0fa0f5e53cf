"""Describes a Captum object and its options in the same words in every process."""

import re
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType

import numpy as np
import torch
from torch import Tensor, nn

from rayprobe import digest

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# What an attribution records about its last call, and a module's mode, are not settings.
_TRANSIENT = re.compile(r"(handles|hooks|^training|^_is_output_shape_valid)$")


def describe(value: object, layers: Mapping[int, str], parents: tuple[int, ...] = ()) -> str:
    """Like `repr`, without addresses and abbreviated arrays. `layers` names modules by `id`."""
    if id(value) in parents:
        return "..."
    inner = partial(describe, layers=layers, parents=(*parents, id(value)))
    match value:
        case Tensor() | np.ndarray():
            return f"<{tuple(value.shape)} {digest(torch.as_tensor(value))[:12]}>"
        case nn.Module() if id(value) in layers:
            return f"<layer {layers[id(value)]}>"
        case nn.Module():
            contents = digest(inner(_settings(value, private=False)), *value.state_dict().values())
            return f"<{type(value).__name__} {contents[:12]}>"
        case Mapping():
            return ", ".join(sorted(f"{key}={inner(item)}" for key, item in value.items()))
        case tuple() | list():
            return f"({', '.join(map(inner, value))})"
        case set() | frozenset():
            return f"{{{', '.join(sorted(map(inner, value)))}}}"
        case MethodType():
            return inner((value.__self__, value.__name__))
        case partial():
            return inner((value.func, value.args, value.keywords))
        case FunctionType():
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            contents = inner((value.__code__, value.__defaults__, value.__kwdefaults__, closure))
            return f"<{value.__qualname__} {digest(contents)[:12]}>"
        case CodeType():
            return inner((value.co_code, value.co_consts, value.co_names))
    if repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):
        return f"{type(value).__name__}({inner(_settings(value, private=True))})"
    return _ADDRESS.sub("", repr(value))


def _settings(value: object, *, private: bool) -> dict[str, object]:
    return {
        name: item
        for name, item in vars(value).items()
        if not _TRANSIENT.search(name) and (private or not name.startswith("_"))
    }
