"""Operations that are recorded as an equivalent function of simpler ones.

Each takes the operation's own arguments, and returns its first output or `NotImplemented`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _maximum(first: Tensor, second: Tensor) -> Tensor:
    # Either may be an integer, or a number that sits on the CPU beside a GPU's tensor.
    device = (first if first.ndim else second).device
    dtype = torch.result_type(first, second)
    both = torch.broadcast_tensors(first.to(device, dtype), second.to(device, dtype))
    return torch.stack(both, -1).max(-1).values


def _minimum(first: Tensor, second: Tensor) -> Tensor:
    return -_maximum(-first, -second)


def _clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else _maximum(x, low)
    return x if high is None else _minimum(x, high)


def _amax(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in axes or range(x.ndim)), reverse=True):
        x = x.max(axis, keep).values
    return x


def _vector_norm(x: Tensor, order: float, axes: list[int] | None, keep: bool, **_: Any) -> Any:
    if order == torch.inf:
        return _amax(x.abs(), axes or [], keep)
    return x.abs().sum(axes, keep) if order == 1 else NotImplemented


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    _momentum: float,
    eps: float,
) -> Any:
    if training or mean is None or variance is None:
        return NotImplemented
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    per_channel = (-1,) + (1,) * (x.ndim - 2)
    return torch.addcmul(shift.reshape(per_channel), x, scale.reshape(per_channel))


def _fixed_batch_norm(x: Tensor, *args: Any) -> Any:
    weight, bias, mean, variance, momentum, eps = args
    return _batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


def _rrelu(x: Tensor, _noise: Tensor, lower: float, upper: float, training: bool, *_: Any) -> Any:
    return NotImplemented if training else torch.nn.functional.leaky_relu(x, (lower + upper) / 2)


def _overwrite(target: Tensor, source: Tensor, *_: Any) -> Tensor:
    return source.to(target).expand(target.shape)


EQUIVALENTS: dict[str, Callable[..., Any]] = {
    "maximum": _maximum,
    "fmax": _maximum,
    "minimum": _minimum,
    "fmin": _minimum,
    "clamp.Tensor": _clamp,
    "clamp_min.Tensor": _maximum,
    "clamp_max.Tensor": _minimum,
    "amax": _amax,
    "amin": lambda x, axes, keep: -_amax(-x, axes, keep),
    "min.dim": lambda x, axis, keep: -(-x).max(axis, keep).values,
    "linalg_vector_norm": _vector_norm,
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "addcdiv": lambda x, top, bottom, value=1: x + top / bottom * value,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "miopen_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _fixed_batch_norm,
    "_batch_norm_no_update": _fixed_batch_norm,
    "rrelu_with_noise": _rrelu,
    # Older versions of torch cannot transpose these two.
    "narrow_copy": lambda x, axis, start, length: x.narrow(axis, start, length).clone(),
    "channel_shuffle": lambda x, groups: x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2),
    "copy": _overwrite,
    "fill.Tensor": _overwrite,
}
