"""Loads a checkpoint into a module, strictly, and without running code from it."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.torch_version import TorchVersion

from rayprobe.errors import RayprobeError, describe

_PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".tar")
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model")
# DataParallel prefixes every name; torch.compile marks whichever submodule was compiled.
_WRAPPER_NAMES = re.compile(r"^(?:module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_MISMATCHES_SHOWN = 5
_RESAVE = "safetensors.torch.save_model(model, 'weights.safetensors')"


class MisshapenWeights(RayprobeError):
    """Some of the weights have the module's names, but other shapes."""


def load_weights(module: nn.Module, path: str | Path) -> None:
    """Load a safetensors or PyTorch checkpoint into `module`.

    The weights may sit under `state_dict` or `model`, and carry the prefixes that `DataParallel`
    and `torch.compile` add. Otherwise they must fit exactly.

    Raises:
        RayprobeError: If the file cannot be read safely or does not fit. `module` is unchanged.
    """
    path = Path(path)
    current = module.state_dict(keep_vars=True)
    saved = _renamed(_unwrapped(_read(path), path), current)
    shapes = {name: tuple(value.shape) for name, value in current.items() if _has_values(value)}
    before = _like(current, {name: current[name].detach().clone() for name in shapes})
    misshapen = {
        name: f"{name} is {tuple(value.shape)} in the file and {shapes[name]} in the model"
        for name, value in saved.items()
        if name in shapes and isinstance(value, Tensor) and tuple(value.shape) != shapes[name]
    }
    # Loading comes before judging, because a module may translate the names of its older versions.
    fitting = _like(saved, {name: saved[name] for name in saved if name not in misshapen})
    try:
        missing, unexpected = module.load_state_dict(fitting, strict=False)
    except (RuntimeError, ValueError) as error:
        problems = [describe(error)[:500]]
    else:
        # safetensors keeps one name of a tied weight, and evaluation never reads a batch count.
        given = {id(current[name]) for name in saved if name in current}
        missing = [
            name
            for name in missing
            if id(current.get(name)) not in given and not name.endswith("num_batches_tracked")
        ]
        found = {
            "missing from the file": missing,
            "unexpected in the file": unexpected,
            "of another shape": list(misshapen.values()),
        }
        problems = [_listed(kind, names) for kind, names in found.items() if names]
    if problems:
        module.load_state_dict(before, strict=False)
        heading = f"The weights in {path} do not fit this {type(module).__name__}."
        raise (MisshapenWeights if misshapen else RayprobeError)("\n  ".join([heading, *problems]))


def _read(path: Path) -> Any:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise RayprobeError(f"There is no weights file {path}.")
    if suffix != ".safetensors" and suffix not in _PICKLE_SUFFIXES:
        endings = ", ".join(_PICKLE_SUFFIXES)
        raise RayprobeError(f"The name of {path} must end in .safetensors or one of {endings}.")
    if suffix != ".safetensors" and TorchVersion(torch.__version__) < "2.6":
        raise RayprobeError(
            f"torch {torch.__version__} cannot read {path} without the risk of running code from "
            f"it. Upgrade to torch 2.6, or give the weights as safetensors: {_RESAVE}"
        )
    try:
        if suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        culprit = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"holds pickled code ({culprit[1]})" if culprit else "is damaged or holds code"
        raise RayprobeError(
            f"{path} {cause}, which is never run. Save the weights alone: {_RESAVE}"
        ) from error
    except Exception as error:
        # Later sentences of torch's messages advise turning the safety check off.
        cause = describe(error).partition(". ")[0]
        raise RayprobeError(f"{path} is damaged or is not a checkpoint ({cause}).") from error


def _unwrapped(content: Any, path: Path) -> Mapping[str, Any]:
    if not isinstance(content, Mapping):
        raise RayprobeError(f"{path} holds a {type(content).__name__}, not named weights.")
    for key in _WRAPPER_KEYS:
        if isinstance(content.get(key), Mapping):
            return _unwrapped(content[key], path)
    if not any(isinstance(value, Tensor) for value in content.values()):
        raise RayprobeError(
            f"{path} has no weights at its top level or under {' or '.join(_WRAPPER_KEYS)}. "
            f"It has {_listed('entries', list(map(str, content)))}"
        )
    return content


def _renamed(saved: Mapping[str, Any], current: Mapping[str, Any]) -> Mapping[str, Any]:
    """`saved` under the module's own names, whichever of the two was wrapped."""
    if hasattr(saved, "_metadata") and any(name in current for name in saved):
        versions = saved
    else:
        versions = current
    own = {_WRAPPER_NAMES.sub("", name): name for name in current}
    renamed = {}
    for name, value in saved.items():
        bare = _WRAPPER_NAMES.sub("", str(name))
        renamed[name if name in current else own.get(bare, bare)] = value
    return _like(versions, renamed)


def _like(original: Mapping[str, Any], entries: Mapping[str, Any]) -> Mapping[str, Any]:
    """`entries` with the layer versions of `original`, without which some modules do not load."""
    state = OrderedDict(entries)
    vars(state)["_metadata"] = getattr(original, "_metadata", None)
    return state


def _has_values(entry: Any) -> bool:
    return isinstance(entry, Tensor) and not is_lazy(entry)


def _listed(kind: str, names: list[str]) -> str:
    more = "; …" if len(names) > _MISMATCHES_SHOWN else ""
    return f"{len(names)} {kind}: {'; '.join(n[:200] for n in names[:_MISMATCHES_SHOWN])}{more}"
