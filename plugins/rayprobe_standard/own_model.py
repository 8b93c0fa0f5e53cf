"""The `torch` model plugin: the user's own module."""

import dataclasses
from pathlib import Path
from typing import Any

from torch import nn

from rayprobe import Doubt, Model, load_weights
from rayprobe.zoo import with_options
from rayprobe_standard.factories import build

PerChannel = float | tuple[float, ...] | str | Path | None

_EMPTY_NAMES = ("build", "make", "create", "load", "factory", "get_model", "build_model")
_NO_WEIGHTS = Doubt(
    "no-weights",
    "No --weights were given: the weights are those that the factory set.",
    "Give them, or say that the factory loads them with `--accept no-weights`.",
)


def load(
    name: str | None,
    weights: Path | None,
    *,
    weights_key: str | int | None = None,
    input_shape: int | tuple[int, ...] | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    baseline: PerChannel = None,
    bounds: tuple[Any, Any] | str | None = None,
    class_names: str | Path | None = None,
    head: str | Path | None = None,
    feature_names: str | Path | None = None,
) -> Model:
    """Your own module, named as `file.py:factory` or `package.module:factory`.

    The factory takes no arguments and returns a `torch.nn.Module` or a `rayprobe.Model`. An option
    that is given replaces the field of that `Model`.

    Args:
        name: Where the factory is.
        weights: A checkpoint to load into the module.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
        input_shape: The shape of one input, without the batch axis.
        mean: Subtracted inside the model: one value, or one per channel or tabular feature, or a
            .npy file of them.
        std: Divides inside the model, likewise.
        baseline: The input that shows nothing, likewise.
        bounds: The lowest and highest value of an input: numbers, or one per feature.
        class_names: A text file with one name per line, in the order of the logits.
        head: For a module that gives features: `linear`, or the run folder of a stored head.
        feature_names: A text file with a table's column names, one per line, in the model's order.
    """
    built = build(name)
    model = built if isinstance(built, Model) else Model(built)
    if model.name == Model.name:
        model = dataclasses.replace(model, name=_title(str(name)))
    if weights is not None:
        notes = load_weights(model.module, weights, key=weights_key)
        model = dataclasses.replace(model, notes=(*model.notes, *notes))
    elif not isinstance(built, Model) and _has_weights(model.module):
        model = dataclasses.replace(model, doubts=(_NO_WEIGHTS,))
    return with_options(
        model,
        input_shape=input_shape,
        mean=mean,
        std=std,
        baseline=baseline,
        bounds=bounds,
        class_names=class_names,
        head=head,
        feature_names=feature_names,
    )


def _title(name: str) -> str:
    """The factory's name, or its module's where the factory's says nothing."""
    module, _, factory = name.rpartition(":")
    if factory.lower() in _EMPTY_NAMES and module:
        return Path(module).name.removesuffix(".py")
    return factory


def _has_weights(module: object) -> bool:
    return isinstance(module, nn.Module) and any(True for _ in module.parameters())
