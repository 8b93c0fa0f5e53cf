"""Keeps fitted probes and heads between runs."""

import json
import os
from pathlib import Path

import platformdirs
import safetensors
import torch
from safetensors.torch import save
from torch import Tensor

from rayprobe.common.errors import warn
from rayprobe.common.files import write_atomically
from rayprobe.plugging.interfaces import digest

States = dict[str, dict[str, Tensor]]

# Nearest-neighbour probes hold all their features, and take longer to store than to fit.
_MAX_BYTES = 256 * 2**20


def path_for(kind: str, key: str) -> Path:
    """Where the `probes` or `heads` of this key are kept."""
    folder = os.environ.get("RAYPROBE_CACHE") or platformdirs.user_cache_dir("rayprobe")
    return Path(folder) / kind / f"{key[:32]}.safetensors"


def _checksum(tensors: dict[str, Tensor]) -> str:
    return digest(*(part for name in sorted(tensors) for part in (name, tensors[name])))


def recall(key: str, logits: Tensor) -> States | None:
    """`logits` are a last check that the model is the same."""
    path = path_for("probes", key)
    if not os.path.exists(path):  # Unlike Path.exists, this is false in a folder that is closed.
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if file.metadata()["checksum"] != _checksum(tensors):
                raise ValueError("wrong checksum")
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
        warn(f"The cached probes in {path} are damaged, so they are fitted again.")
        return None
    seen = tensors.pop("logits")
    if seen.shape != logits.shape or not _same_behaviour(seen, logits):
        return None
    states: States = {}
    for name, tensor in tensors.items():
        tap, entry = json.loads(name)
        states.setdefault(tap, {})[entry] = tensor
    return states


def _same_behaviour(first: Tensor, second: Tensor) -> bool:
    """Equal logits, but for the rounding of another device."""
    slack = 1e-3 * float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=slack, equal_nan=True)


def remember(key: str, logits: Tensor, states: States) -> None:
    entries = {
        json.dumps([tap, entry]): tensor
        for tap, state in states.items()
        for entry, tensor in state.items()
    }
    if sum(tensor.nbytes for tensor in entries.values()) > _MAX_BYTES:
        return
    tensors = {name: tensor.contiguous().clone() for name, tensor in entries.items()}
    tensors["logits"] = logits.contiguous()
    write("probes", key, save(tensors, {"checksum": _checksum(tensors)}))


def write(kind: str, key: str, content: bytes) -> None:
    """A cache that cannot be written to only costs time, so that is a warning."""
    path = path_for(kind, key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        warn(f"The {kind} could not be cached in {path.parent}: {error.strerror}.")
