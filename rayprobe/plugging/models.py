"""Loads a model plugin, and opens a model with the rules that plugins teach."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError, blamed
from rayprobe.graph.network import Network, open_network
from rayprobe.plugging import registry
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


def require_head(model: Model) -> None:
    """Refuses a model that gives features, which would otherwise be taken for logits."""
    if model.needs_head:
        raise RayprobeError(
            f"{model.name} has no head yet. A run fits one on labelled data: use `analyze` or "
            "`evaluate` with --out DIR, and then load the model with head=DIR instead of "
            "head=linear."
        )


@contextmanager
def open_model(
    model: Model,
    example: Tensor,
    *,
    device: str | torch.device | None = None,
    keep: Sequence[int] | None = None,
    batch_size: int | None = None,
) -> Iterator[Network]:
    """As `open_network`, with the custom operations of every installed plugin."""
    require_head(model)
    taught = registry.taught_rule
    with open_network(model.module, example, device, keep, batch_size, taught) as network:
        if network.module.is_multi_label:
            raise RayprobeError(
                "Each of the model's outputs has its own sigmoid, as in a multi-label head, so the "
                "largest is not its answer. To study whether label k is present, return that "
                "output alone; for an ONNX file, give the option label=k. If the largest is the "
                "answer, return the logits from before the sigmoid."
            )
        yield network
