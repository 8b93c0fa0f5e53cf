"""The `torch` model plugin: the user's own module."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch

from rayprobe import Model, RayprobeError, load_weights
from rayprobe_standard.building import normalise_inside, read_class_names
from rayprobe_standard.factories import build

PerChannel = float | tuple[float, ...] | None


def load(
    name: str | None,
    weights: Path | None,
    *,
    input_shape: int | tuple[int, ...] | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
    baseline: PerChannel = None,
    bounds: tuple[float, float] | None = None,
    class_names: str | Path | None = None,
) -> Model:
    """Your own module, named as `file.py:factory` or `package.module:factory`.

    The factory takes no arguments and returns a `torch.nn.Module` or a `rayprobe.Model`. An option
    that is given replaces the field of that `Model`.

    Args:
        name: Where the factory is.
        weights: A checkpoint to load into the module.
        input_shape: The shape of one input, without the batch axis.
        mean: Subtracted inside the model: one value, or one per channel or tabular feature.
        std: Divides inside the model, likewise.
        baseline: The input that shows nothing, likewise.
        bounds: The lowest and highest value of an input.
        class_names: A text file with one name per line, in the order of the logits.
    """
    changes: dict[str, Any] = {}
    if input_shape is not None:
        changes["input_shape"] = _shape(input_shape)
    if bounds is not None:
        changes["bounds"] = _range(bounds)
    if class_names is not None:
        changes["class_names"] = read_class_names(str(class_names))

    built = build(name)
    model = built if isinstance(built, Model) else Model(built)
    if model.name == Model.name:
        changes["name"] = Path(str(name)).name
    if weights is not None:
        load_weights(model.module, weights)
    elif not isinstance(built, Model):
        changes["notes"] = ("No --weights were given: the weights are those that the factory set.",)
    model = dataclasses.replace(model, **changes)

    if mean is not None or std is not None:
        _normalise(model, 0.0 if mean is None else mean, 1.0 if std is None else std)
    if baseline is not None:
        model = dataclasses.replace(model, baseline=_baseline(baseline, model))
    return model


def _normalise(model: Model, mean: PerChannel, std: PerChannel) -> None:
    means, stds = _per_channel("mean", mean, model), _per_channel("std", std, model)
    if min(stds) <= 0:
        raise RayprobeError(f"Option 'std' must be positive, not {std!r}.")
    if len({len(means), len(stds)} - {1}) > 1:
        raise RayprobeError(f"Option 'mean' has {len(means)} values, but 'std' has {len(stds)}.")
    if isinstance(model.module, torch.jit.ScriptModule):
        raise RayprobeError("'mean' and 'std' cannot go inside TorchScript. Give the plain module.")
    normalise_inside(model.module, means, stds)


def _baseline(value: PerChannel, model: Model) -> float | torch.Tensor:
    values = _per_channel("baseline", value, model)
    if len(values) == 1:
        return values[0]
    if model.input_shape is None:
        raise RayprobeError("A baseline for each channel needs the option 'input_shape' too.")
    return torch.tensor(values).view(-1, *[1] * (len(model.input_shape) - 1))


def _per_channel(option: str, value: PerChannel, model: Model) -> list[float]:
    values = _listed(value)
    if not values or not all(isinstance(v, int | float) and math.isfinite(v) for v in values):
        raise RayprobeError(f"Option {option!r} must be finite numbers, not {value!r}.")
    if model.input_shape and len(values) not in (1, model.input_shape[0]):
        raise RayprobeError(
            f"Option {option!r} has {len(values)} values. Inputs of shape {model.input_shape} take "
            f"one, or one for each of the {model.input_shape[0]} channels on their first axis."
        )
    return [float(v) for v in values]


def _shape(value: int | tuple[int, ...]) -> tuple[int, ...]:
    sizes = _listed(value)
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise RayprobeError(f"Option 'input_shape' must be sizes like (3,32,32), not {value!r}.")
    return tuple(sizes)


def _range(value: tuple[float, float]) -> tuple[float, float]:
    match _listed(value):
        case [int() | float() as low, int() | float() as high] if low < high:
            return float(low), float(high)
    raise RayprobeError(f"Option 'bounds' must be (lowest,highest), not {value!r}.")


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]
