"""Applies what the user says about a model's inputs and classes."""

import math
from dataclasses import replace
from typing import Any

import torch

from rayprobe.errors import RayprobeError
from rayprobe.interfaces import Model
from rayprobe.zoo.building import normalise_inside, read_class_names


def with_options(model: Model, **options: Any) -> Model:
    """`model` with the options of the `torch` plugin applied, except those that are None."""
    parsers: Any = {"input_shape": _shape, "bounds": _range, "class_names": read_class_names}
    given = {name: value for name, value in options.items() if value is not None}
    model = replace(model, **{name: parsers[name](given[name]) for name in parsers.keys() & given})
    if "mean" in given or "std" in given:
        _normalise(model, given.get("mean", 0.0), given.get("std", 1.0))
    if "baseline" in given:
        model = replace(model, baseline=_baseline(given["baseline"], model))
    return model


def _normalise(model: Model, mean: object, std: object) -> None:
    means, stds = _per_channel("mean", mean, model), _per_channel("std", std, model)
    if min(stds) <= 0:
        raise RayprobeError(f"Option 'std' must be positive, not {std!r}.")
    if len({len(means), len(stds)} - {1}) > 1:
        raise RayprobeError(f"Option 'mean' has {len(means)} values, but 'std' has {len(stds)}.")
    if isinstance(model.module, torch.jit.ScriptModule):
        raise RayprobeError("'mean' and 'std' cannot go inside TorchScript. Give the plain module.")
    normalise_inside(model.module, means, stds)


def _baseline(value: object, model: Model) -> float | torch.Tensor:
    values = _per_channel("baseline", value, model)
    if len(values) == 1:
        return values[0]
    if model.input_shape is None:
        raise RayprobeError("A baseline for each channel needs the option 'input_shape' too.")
    return torch.tensor(values).view(-1, *[1] * (len(model.input_shape) - 1))


def _per_channel(option: str, value: object, model: Model) -> list[float]:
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
