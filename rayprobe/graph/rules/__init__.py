"""The rule table. An operation that is not in it is not verified."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from rayprobe.graph.rules import affine
from rayprobe.graph.rules.affine import Affine, Quotient, Resampled, Scaled
from rayprobe.graph.rules.base import Rule
from rayprobe.graph.rules.curved import CURVES
from rayprobe.graph.rules.equivalents import EQUIVALENTS
from rayprobe.graph.rules.kinked import Kinked, Relu, Threshold, clamp_shape
from rayprobe.graph.rules.selection import AlongAxis, Pooling

T = TypeVar("T")

Taught = Callable[[str], Callable[..., Any] | None]
"""Gives the equivalent that a plugin offers for an operation, named as `namespace::name`."""


def nothing_taught(_name: str) -> None:
    return None


def _each(names: str, entry: T) -> dict[str, T]:
    return dict.fromkeys(names.split(), entry)


# Linear in the first argument, with no negative coefficient.
_REARRANGE_AND_AVERAGE = """
    permute transpose t expand slice select split split_with_sizes unsafe_split unbind
    as_strided diagonal diag_embed tril triu unfold im2col col2im flip roll rot90 repeat cat stack
    index _unsafe_index index_select gather take _to_copy pixel_shuffle pixel_unshuffle
    reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    sum mean cumsum _adaptive_avg_pool2d _adaptive_avg_pool3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d _upsample_bilinear2d_aa
"""

RULES: dict[str, Rule] = {
    **_each(_REARRANGE_AND_AVERAGE, Affine()),
    **_each("slice_scatter select_scatter diagonal_scatter", Affine((0, 1))),
    **_each("constant_pad_nd masked_fill index_put masked_scatter", Affine((0, 2))),
    **_each("index_add index_copy index_fill scatter_add", Affine((0, 3))),
    **_each("scatter.src scatter.value", Affine((0, 3))),
    "add": Scaled((0, 1), magnitude=torch.add, signs=(1, 1)),
    "sub": Scaled((0, 1), magnitude=torch.add, signs=(1, -1)),
    "rsub": Scaled((0, 1), magnitude=affine.rsub_magnitude),
    "avg_pool2d": Affine(magnitude=affine.average_magnitude(torch.ops.aten.avg_pool2d)),
    "avg_pool3d": Affine(magnitude=affine.average_magnitude(torch.ops.aten.avg_pool3d)),
    **_each("bmm mv dot", Affine((), (0, 1))),
    "mul": Affine((), (0, 1), transpose=affine.transpose_scaling),
    **_each("addmv baddbmm addcmul addr", Affine((0,), (1, 2))),
    "clone": Affine(transpose=lambda _call, gradient: gradient),
    "reshape": Affine(transpose=affine.transpose_reshape),
    **_each("where.self where.Scalar where.ScalarSelf where.ScalarOther", Affine((1, 2))),
    "neg": Affine(magnitude=torch.clone),
    "div": Quotient((), (0, 1), transpose=affine.transpose_scaling),
    "mm": Affine((), (0, 1), transpose=affine.transpose_product),
    "addmm": Affine((0,), (1, 2), transpose=affine.transpose_product),
    "convolution": Affine((2,), (0, 1), transpose=affine.transpose_convolution),
    "_convolution": Affine((2,), (0, 1)),
    "upsample_bicubic2d": Affine(magnitude=affine.bicubic_magnitude),
    "grid_sampler_2d": Resampled(),
    "relu": Relu(lambda: ([0], [0, 1])),
    "abs": Kinked(lambda: ([0], [-1, 1])),
    **_each("leaky_relu _prelu_kernel", Kinked(lambda slope: ([0], [slope, 1]))),
    **_each("clamp.default clamp_min.default hardtanh", Kinked(clamp_shape)),
    "clamp_max.default": Kinked(lambda high: clamp_shape(None, high)),
    "hardsigmoid": Kinked(lambda: ([-3, 3], [0, 1 / 6, 0])),
    "softshrink": Kinked(lambda width: ([-width, width], [1, 0, 1])),
    "threshold": Threshold(lambda knot, _: ([knot], [0, 1])),
    **_each("max_pool2d_with_indices adaptive_max_pool2d", Pooling(2)),
    **_each("max_pool3d_with_indices adaptive_max_pool3d", Pooling(3)),
    "max.dim": AlongAxis(),
    **CURVES,
}

# These only word the refusal.
_WHY_NOT = {
    **_each(
        "mish log_sigmoid_forward glu exp log "
        "log1p sin cos erf sqrt rsqrt pow reciprocal _softmax _log_softmax _safe_softmax logsumexp",
        "is curved",
    ),
    **_each(
        "native_layer_norm native_group_norm _fused_rms_norm linalg_vector_norm var std var_mean",
        "takes a variance or norm of values that depend on the input",
    ),
    **_each(
        "native_batch_norm cudnn_batch_norm miopen_batch_norm",
        "normalises by statistics of the batch or the instance",
    ),
    **_each(
        "round floor ceil trunc frac sign sgn hardshrink heaviside remainder fmod floor_divide "
        "gt ge lt le eq ne argmax argmin",
        "jumps",
    ),
    **_each("max.default min.default", "takes a statistic of the whole batch"),
}

_FIXED_SHAPE = _each(
    "sort topk median kthvalue any all prod cumprod mkldnn_rnn_layer _cudnn_rnn", True
)


def _find(table: Mapping[str, T], op: Any) -> T | None:
    name = op._schema.name.removeprefix("aten::")
    return table.get(f"{name}.{op._overloadname}") or table.get(name)


def rule_for(op: Any) -> Rule | None:
    return _find(RULES, op)


def equivalent_for(op: Any, taught: Taught) -> Callable[..., Any] | None:
    if rule_for(op):
        return None
    return taught(op._schema.name) or _find(EQUIVALENTS, op)


def why_not(op: Any) -> str:
    if "attention" in op._schema.name:
        return "multiplies values that depend on the input, through a softmax"
    return _find(_WHY_NOT, op) or "is not in the rule table, and unknown means not verified"


def has_fixed_shape(op: Any, taught: Taught) -> bool:
    """Whether its result's shape is known to follow from its arguments' shapes alone."""
    if rule_for(op) or equivalent_for(op, taught) or _find(_WHY_NOT, op) or _find(_FIXED_SHAPE, op):
        return True
    return torch.Tag.pointwise in op.tags or "attention" in op._schema.name
