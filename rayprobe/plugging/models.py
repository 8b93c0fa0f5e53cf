"""Loads a model plugin."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from rayprobe.common.errors import RayprobeError, blamed
from rayprobe.plugging.choices import choose
from rayprobe.plugging.interfaces import Model


def load_model(
    plugin: str,
    name: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """The model that `--plugin`, `--model` and `--weights` name. `options` are the plugin's own."""
    path = None if weights is None else Path(weights).expanduser()
    factory = choose("model", (plugin, options))
    if path is not None and not path.exists():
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
