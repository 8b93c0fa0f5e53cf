"""Applies what the user says about a model's inputs and classes."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Model
from rayprobe.zoo.building import normalise_inside
from rayprobe.zoo.classes import read_class_names
from rayprobe.zoo.heads import with_named_head

PerChannel = float | Sequence[float] | str | Path


def with_options(
    model: Model,
    *,
    input_shape: int | Sequence[int] | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    baseline: PerChannel | None = None,
    bounds: Sequence[Any] | str | None = None,
    class_names: str | Path | None = None,
    head: str | Path | None = None,
    feature_names: str | Path | None = None,
) -> Model:
    """`model`, with the checked options of a user in place of its own fields.

    Args:
        model: Its module is changed in place by `mean` and `std`.
        input_shape: The shape of one input, without the batch axis.
        mean: Subtracted inside the model: one value, or one per channel or tabular feature, or a
            .npy file of them.
        std: Divides inside the model, likewise.
        baseline: The input that shows nothing, likewise.
        bounds: The lowest and the highest input. Each is a number, one per channel or feature, or
            an array that broadcasts against one input. None or an infinity means no bound.
        class_names: A text file with one name per line, in the order of the logits.
        head: For a module that gives features: `linear`, for a head that a run fits, or the file or
            run folder of a stored head.
        feature_names: A text file with a table's column names, one per line, in the model's order.
    """
    if head is not None and class_names is not None:
        raise RayprobeError("A head brings its own classes. Leave out the option 'class_names'.")
    if input_shape is not None:
        model = replace(model, input_shape=_shape(input_shape))
    if bounds is not None:
        model = replace(model, bounds=_bounds(bounds, model.input_shape))
    if class_names is not None:
        model = replace(model, class_names=read_class_names(class_names))
    if feature_names is not None:
        model = replace(model, feature_names=read_class_names(feature_names))
    if baseline is not None:
        model = replace(model, baseline=_baseline(baseline, model))
    if mean is not None or std is not None:
        normalise_inside(model.module, *means_and_stds(mean, std, model))
    if head is not None:
        model = with_named_head(model, head)
    return model


def means_and_stds(mean: object, std: object, model: Model) -> tuple[list[float], list[float]]:
    means = _per_channel("mean", 0.0 if mean is None else mean, model)
    stds = _per_channel("std", 1.0 if std is None else std, model)
    if min(stds) <= 0:
        raise RayprobeError(f"Option 'std' must be positive, not {std!r}.")
    if len({len(means), len(stds)} - {1}) > 1:
        raise RayprobeError(f"Option 'mean' has {len(means)} values, but 'std' has {len(stds)}.")
    if isinstance(model.module, torch.jit.ScriptModule):
        raise RayprobeError("'mean' and 'std' cannot go inside TorchScript. Give the plain module.")
    return means, stds


def _baseline(value: object, model: Model) -> float | Tensor:
    values = _per_channel("baseline", value, model)
    if len(values) == 1:
        return values[0]
    if model.input_shape is None:
        raise RayprobeError("A baseline for each channel needs the option 'input_shape' too.")
    return torch.tensor(values).view(-1, *[1] * (len(model.input_shape) - 1))


def _values_in(value: object) -> list[Any]:
    """Of a number, several, an array, a .npy file, or text with commas between them."""
    try:
        if isinstance(value, str | Path) and str(value).lower().endswith(".npy"):
            value = np.load(Path(value).expanduser(), allow_pickle=False)
        elif isinstance(value, str):
            value = [float(part) for part in value.strip("()[] ").split(",")]
    except (OSError, ValueError, EOFError) as error:
        raise RayprobeError(f"{value!r} gives no numbers: {error}") from error
    if isinstance(value, Tensor | np.ndarray):
        return list(value.flatten().tolist())
    return _listed(value)


def _per_channel(option: str, value: object, model: Model) -> list[float]:
    values = _values_in(value)
    if not values or not all(isinstance(v, int | float) and math.isfinite(v) for v in values):
        raise RayprobeError(f"Option {option!r} must be finite numbers, not {value!r}.")
    if model.input_shape and len(values) not in (1, model.input_shape[0]):
        raise RayprobeError(
            f"Option {option!r} has {len(values)} values. Inputs of shape {model.input_shape} take "
            f"one, or one for each of the {model.input_shape[0]} channels on their first axis."
        )
    return [float(v) for v in values]


def _shape(value: object) -> tuple[int, ...]:
    sizes = _listed(value)
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        raise RayprobeError(f"Option 'input_shape' must be sizes like (3,32,32), not {value!r}.")
    return tuple(sizes)


def _bounds(value: Any, shape: tuple[int, ...] | None) -> Any:
    malformed = RayprobeError(
        "Option 'bounds' must be (lowest,highest), each a number or one per feature, as in "
        f"((0,-inf),(1,5)), not {str(value)[:200]}."
    )
    try:
        # `inf` is no Python literal, so such an option arrives as text.
        if isinstance(value, str):
            value = ast.literal_eval(re.sub(r"\binf\b", "1e999", value.replace("none", "None")))
        lowest, highest = value
        low = _side(lowest, -math.inf)
        high = _side(highest, math.inf)
    except (ValueError, TypeError, SyntaxError, RuntimeError, OverflowError):
        raise malformed from None
    try:
        low, high = torch.broadcast_tensors(_aligned(low, shape), _aligned(high, shape))
        low.broadcast_to(shape or low.shape)
    except RuntimeError:
        raise RayprobeError(
            f"Option 'bounds' has sides of shape {tuple(low.shape)} and {tuple(high.shape)}, which "
            f"do not fit {f'inputs of shape {shape}' if shape else 'each other'}."
        ) from None
    ordered = (low <= high) & (low < math.inf) & (high > -math.inf)
    if not ordered.all() or not (low < high).any():
        raise malformed
    if low.numel() == 1:
        return low.item(), high.item()
    return low.float().contiguous(), high.float().contiguous()


def _side(value: Any, unbounded: float) -> Tensor:
    def filled(item: Any) -> Any:
        if isinstance(item, tuple | list):
            return list(map(filled, item))
        return unbounded if item is None else item

    return torch.as_tensor(filled(value), dtype=torch.float64)


def _aligned(side: Tensor, shape: tuple[int, ...] | None) -> Tensor:
    """A flat list holds one value per channel, as `mean` does, or one per value of an input."""
    if shape and side.ndim == 1 and len(side) == shape[0]:
        return side.view(-1, *[1] * (len(shape) - 1))
    if shape and side.ndim == 1 and len(side) == math.prod(shape):
        return side.view(shape)
    return side


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]
