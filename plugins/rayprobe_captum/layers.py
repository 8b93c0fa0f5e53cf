"""Finds the layer that Grad-CAM reads, and brings a layer's map to the input's shape."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Literal

import torch
from captum.attr import LayerAttribution
from torch import Tensor, nn

from rayprobe import RayprobeError, watching
from rayprobe_captum.explained import Explained

Interpolation = Literal["linear", "nearest"]
_LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def upsample(coarse: Tensor, x: Tensor, interpolation: Interpolation) -> Tensor:
    """Sums a layer's map over its channels, and gives the result to each channel of `x`."""
    if _channels_last(coarse.shape, x.shape):
        coarse = coarse.movedim(-1, 1)
    if not _is_spatial(coarse.shape, x.shape):
        raise RayprobeError(
            f"Its map has shape {tuple(coarse.shape)}, which cannot be laid over an input of shape "
            f"{tuple(x.shape)}. Choose a layer with channels and the input's spatial axes."
        )
    mode = _LINEAR_MODES[x.ndim] if interpolation == "linear" else interpolation
    plane = LayerAttribution.interpolate(coarse.sum(1, keepdim=True), tuple(x.shape[2:]), mode)
    return plane.expand_as(x)


def route_layer(explained: Explained, x: Tensor, wanted: str | None) -> nn.Module:
    """Passes the layer's output, channels first, through a new module that Captum can hook.

    Hooking the layer itself would read its last call, whichever call was named.
    """
    name = _choose(explained, x, wanted)
    window = nn.Identity()

    def through_window(called: str, output: Tensor) -> Tensor | None:
        if called != name:
            return None
        if _channels_last(output.shape, x.shape):
            return window(output.movedim(-1, 1)).movedim(1, -1)
        return window(output)

    explained.hooks.enter_context(_watch(explained, through_window))
    return window


def _choose(explained: Explained, x: Tensor, wanted: str | None) -> str:
    shapes: dict[str, torch.Size] = {}

    def record(name: str, output: Tensor) -> None:
        last = _channels_last(output.shape, x.shape)
        shapes[name] = (output.movedim(-1, 1) if last else output).shape

    with _watch(explained, record):
        explained(x)
    spatial = [name for name, shape in shapes.items() if _is_spatial(shape, x.shape)]
    if wanted is None:
        return _default(explained, x, {name: shapes[name] for name in spatial if name != "input"})
    if wanted not in shapes:
        nearest = ", ".join(get_close_matches(wanted, spatial, 3) or spatial[-3:]) or "none"
        raise RayprobeError(f"The model runs no layer {wanted!r}. Spatial layers: {nearest}.")
    if wanted not in spatial:
        raise RayprobeError(
            f"Layer {wanted!r} gives shape {tuple(shapes[wanted][1:])}, which is not a spatial map "
            f"of an input of shape {tuple(x.shape[1:])}."
        )
    return wanted


def _default(explained: Explained, x: Tensor, spatial: dict[str, torch.Size]) -> str:
    model = explained.context.model
    # Attention's tensors of heads and tokens also have four axes. They surface in placeholders.
    placeholders = {
        name
        for name, part in model.module.named_modules()
        if isinstance(part, nn.Identity | nn.Dropout | nn.Softmax)
    }
    others = [name for name in spatial if name.partition("#")[0] not in placeholders]
    candidates = [name for name in model.taps or () if name in spatial] or others
    if not candidates:
        raise RayprobeError(
            f"No layer gives a spatial map larger than 1×1 of an input of shape "
            f"{tuple(x.shape[1:])}. Grad-CAM needs a convolutional layer; use occlusion."
        )
    return candidates[-1]


@contextmanager
def _watch(
    explained: Explained, on_output: Callable[[str, Tensor], Tensor | None]
) -> Iterator[None]:
    with (
        explained.register_forward_pre_hook(lambda _, inputs: on_output("input", inputs[0])),
        watching(explained.context.model.module, on_output),
    ):
        yield


def _channels_last(shape: torch.Size, inputs: torch.Size) -> bool:
    """Whether a layer's output has its channels last, as Swin's (N, 7, 7, 768) has."""
    four_axes = len(shape) == len(inputs) == 4
    return four_axes and inputs[2] == inputs[3] and shape[1] == shape[2] != shape[3]


def _is_spatial(shape: torch.Size, inputs: torch.Size) -> bool:
    same_axes = len(shape) == len(inputs) and len(shape) in _LINEAR_MODES
    return same_axes and shape[0] == inputs[0] and math.prod(shape[2:]) > 1
