"""Reads the zip archives of `torch.save` through torch's restricted unpickler."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch.torch_version import TorchVersion

from rayprobe.common.errors import RayprobeError, warn

_SAVE = "safetensors.torch.save_model(model, 'weights.safetensors')"
RESAVE = f"If you trust it, load it where it was made, and save the weights alone: {_SAVE}"

# What training scripts keep beside the weights. None of it is imported: stand-ins take its place.
_SETTINGS_PACKAGES = {"argparse", "datetime", "numpy", "omegaconf", "pathlib", "typing"}
_BUILTINS = "bool bytearray bytes complex dict float frozenset int list range set slice str tuple"
_SETTINGS_TYPES = {
    *(f"builtins.{name}" for name in _BUILTINS.split()),
    "_codecs.encode",
    "collections.Counter",
    "torch.Size",
    "torch.device",
    "torch.torch_version.TorchVersion",
    "types.SimpleNamespace",
}
_DICTIONARY_CLASSES = {"AttributeDict", "CfgNode", "EasyDict", "OrderedDict", "defaultdict"}


class Inert:
    """Takes whatever a pickle hands it, and keeps nothing."""

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, _state: object) -> None:
        pass


class _Dictionary:
    """Gives a plain dictionary, the only kind that torch's unpickler will fill."""

    def __new__(cls, *_arguments: object) -> Any:
        return OrderedDict()


def stand_in(name: str, path: Path) -> type:
    """What replaces the class or function `name`, if it is known to carry only settings."""
    if name.rpartition(".")[2] in _DICTIONARY_CLASSES:
        return _Dictionary
    if name in _SETTINGS_TYPES or name.partition(".")[0] in _SETTINGS_PACKAGES:
        return Inert
    raise holds_code(path, name)


def holds_code(path: Path, name: str) -> RayprobeError:
    return RayprobeError(
        f"{path} holds pickled code ({name[:100]}), which is never run. A whole model saved with "
        f"torch.save(model) is such a file. {RESAVE}"
    )


def warn_if_unsafe(source: object) -> None:
    """Say so where this torch's `weights_only=True` is known not to hold."""
    version = TorchVersion(torch.__version__)
    if version < "2.10":
        advisories = "CVE-2025-32434 and " * (version < "2.6") + "CVE-2026-24747"
        warn(
            f"torch {version} reads {source} as a pickle, and a crafted one can run code "
            f"({advisories}). Unless you trust it, upgrade to torch 2.10 or use safetensors."
        )


def read(path: Path) -> Any:
    _require_checkpoint(path)
    if TorchVersion(torch.__version__) < "2.6":
        raise RayprobeError(
            f"torch {torch.__version__} cannot read {path} without the risk of running code from "
            f"it. Upgrade to torch 2.10, or give the weights as safetensors: {_SAVE}"
        )
    try:
        names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
        stand_ins: list[Any] = [(stand_in(name, path), name) for name in names]
        warn_if_unsafe(path)
        # An open file, because torch would go by the name's suffix.
        with torch.serialization.safe_globals(stand_ins), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise RayprobeError(
            f"{path} is pickled in a way that torch cannot read safely, such as with a "
            f"pickle_protocol other than 2, and code from it is never run. {RESAVE}"
        ) from error


def _require_checkpoint(path: Path) -> None:
    """Tells apart the other zip archives that pass for one."""
    with zipfile.ZipFile(path) as archive:
        members = {name.split("/", 1)[-1] for name in archive.namelist()}
    if members & {"archive_format", "serialized_exported_program.json"}:
        raise RayprobeError(
            f"{path} is a torch.export archive, and torch.export.load can run code from one. If "
            "you trust it, give --plugin torch a factory that returns "
            "torch.export.load(path).module(). Otherwise ask for ONNX or safetensors."
        )
    if "constants.pkl" in members:
        raise RayprobeError(
            f"{path} is a TorchScript archive, whose code is never run. If you trust it, give "
            "--plugin torch a factory that loads it. Otherwise ask for ONNX or safetensors."
        )
    if "data.pkl" not in members:
        raise RayprobeError(
            f"{path} is a zip archive that torch.save did not write. If it holds a checkpoint, "
            "unpack it first."
        )
