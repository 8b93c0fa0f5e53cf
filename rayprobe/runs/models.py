"""Loads a model plugin, and identifies a model and the code of a plugin."""

import inspect
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from rayprobe.errors import RayprobeError, blamed
from rayprobe.interfaces import Model, digest
from rayprobe.options import Choice, choose


def load_model(
    plugin: str,
    name: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """The model that `--plugin`, `--model` and `--weights` name. `options` are the plugin's own."""
    path = None if weights is None else Path(weights).expanduser()
    factory = choose("model", (plugin, options))
    if path is not None and not path.is_file():
        raise RayprobeError(f"There is no weights file {path}.")
    with blamed(f"The model plugin {factory.name!r}"):
        model = factory.value(name, path)
    if not isinstance(model, Model):
        raise RayprobeError(
            f"The model plugin {factory.name!r} returned {type(model).__name__}, not a "
            "rayprobe.Model."
        )
    return replace(model, facts={**model.facts, "plugin": factory.name})


def as_model(model: Model | nn.Module) -> Model:
    if isinstance(model, Model):
        return model
    if not isinstance(model, nn.Module):
        raise RayprobeError(
            f"The model must be a torch.nn.Module or a rayprobe.Model, not {type(model).__name__}. "
            "rayprobe.load_model gives a plugin's."
        )
    return Model(model, type(model).__name__)


def weights_hash(module: nn.Module) -> str:
    tensors = (*module.named_parameters(), *module.named_buffers())
    return digest(*(part for named in tensors for part in named))


def code_hash(choice: Choice) -> str:
    """Changes when a plugin is edited, so that a run of the old code is not taken for a new one."""
    target = inspect.unwrap(choice.value)
    # The default repr holds only an address, so a plain object's simple attributes stand in.
    settings: object = repr(target)
    if " at 0x" in repr(target):
        state = getattr(target, "__dict__", {})
        settings = {k: v for k, v in state.items() if isinstance(v, float | str) and k[0] != "_"}
    owner = target if inspect.isroutine(target) else type(target)
    source = None
    with suppress(OSError, TypeError):  # Code that was typed at a prompt has no source.
        source = inspect.getsource((inspect.getmodule(owner) if choice.version else None) or owner)
    return digest(choice.version, source, settings)[:12]
