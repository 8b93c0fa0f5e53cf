"""Follows one ray's pieces through the first layers of a convolutional network, patch by patch.

It gives the polyline that splitting layer by layer would give, for a fraction of the work.
"""

from itertools import pairwise

import torch
from torch import Tensor

from rayprobe.graph.program import Program
from rayprobe.graph.rules.affine import Affine
from rayprobe.graph.rules.base import Call
from rayprobe.graph.rules.kinked import Kinked
from rayprobe.graph.steps import Step, is_convolution_2d
from rayprobe.rays.provers.bands import BOX, box_call
from rayprobe.rays.provers.patches import (
    Bends,
    Patches,
    Places,
    added,
    at_points,
    count,
    filtered,
    scaled,
    tidied,
)
from rayprobe.rays.provers.polyline import Polyline
from rayprobe.rays.provers.rectifying import Crowded, rectified
from rayprobe.rays.threat import Threat

aten = torch.ops.aten

_ROWS = 0
_COLUMNS = 1
_AXES = (_ROWS, _COLUMNS)


def is_local(program: Program, step: Step) -> bool:
    """Whether patches can pass through this step."""
    op = step.node.op
    shape = step.node.shape
    if len(shape) != 4 or not all(isinstance(size, int) for size in shape[1:]):
        return False
    if is_convolution_2d(step):
        _x, _weight, _bias, _stride, _padding, _dilation, is_transposed, *_ = step.args
        return len(step.sources) == 1 and not is_transposed
    if op is aten.max_pool2d_with_indices.default:
        _x, _window, _stride, _padding, dilation, *_ = step.args
        return set(dilation) == {1}
    is_affine_by_unit = isinstance(step.rule, Affine) and torch.Tag.pointwise in op.tags
    same_shapes = all(program.graph.nodes[index].shape == shape for index in step.sources)
    return same_shapes and (is_affine_by_unit or isinstance(step.rule, Kinked))


def traced(
    program: Program,
    threat: Threat,
    line: Polyline,
    until: int,
    most_points: int,
    most_pairs: float,
) -> Polyline | None:
    """From the two unclipped ends of one stretch, its polyline before the step at place `until`.

    It is `None` if the stretch is too crowded for the two limits.
    """
    ends = {0: line.values[0]}
    bends = {0: Bends()}
    try:
        if threat.box:
            bends[0] = _kinked(BOX, box_call(threat, ends[0]), Bends(), most_pairs)
            ends[0] = threat.clip(ends[0])
        for step in program.steps[:until]:
            if len(bends) == 1:  # No other map shares the keys, so they may change.
                bends = {index: tidied(alone) for index, alone in bends.items()}
            if max(map(count, bends.values())) > most_points:
                return None
            sources = [bends[index] for index in step.sources]
            bends[step.index] = _through(step, program.call(step, ends, 2), sources, most_pairs)
            program.walk(ends, 2, program.run, [step])
            bends = {index: bends[index] for index in ends}
    except Crowded:
        return None

    inner_points = [patches.at for of_a_map in bends.values() for patches in of_a_map.values()]
    points = torch.cat([torch.tensor([0.0, 1.0], dtype=torch.float64), *inner_points]).unique()
    if len(points) > most_points:
        return None
    return Polyline(
        owner=torch.zeros(len(points), dtype=torch.long),
        eps=line.eps[0].lerp(line.eps[1], points),
        joined=points < 1,
        values={index: at_points(bends[index], ends[index], points) for index in ends},
    )


def _through(step: Step, call: Call, sources: list[Bends], most_pairs: float) -> Bends:
    """The bends of a step's output, from those of its sources."""
    if isinstance(step.rule, Kinked):
        return _kinked(step.rule, call, sources[0], most_pairs)
    if step.node.op is aten.max_pool2d_with_indices.default:
        return _pooled(call, sources[0], most_pairs)
    if not any(sources):
        return Bends()
    if is_convolution_2d(step):
        return _convolved(call, sources[0])
    # Each unit is a sum of multiples of the sources' same unit, and the pullback gives them.
    output, pullback = step.rule.linearise(call)
    factors = pullback(torch.ones_like(output))
    total = Bends()
    for bends, factor in zip(sources, factors, strict=True):
        total = added(total, scaled(bends, factor[:1], output), output.shape[2:])
    return total


def _kinked(rule: Kinked, call: Call, bends: Bends, most_pairs: float) -> Bends:
    """Such a function is a line, plus a multiple of max(0, x − knot) for each knot."""
    x = call.args[0].value
    knots, slopes = rule.shape(*call.args[1:])
    total = scaled(bends, slopes[0], x)
    for knot, (slope_before, slope_after) in zip(knots, pairwise(slopes), strict=True):
        ramp = rectified(bends, x - knot, most_pairs)
        total = added(total, scaled(ramp, slope_after - slope_before, x), x.shape[2:])
    return total


def _for_both_axes(setting: list[int]) -> list[int]:
    """torch lets one number stand for both axes."""
    return [setting[0], setting[-1]]


def _convolved(call: Call, bends: Bends) -> Bends:
    _x, weight, _bias, stride, padding, dilation, _transposed, _output_padding, groups = call.args
    stride = _for_both_axes(stride)
    padding = _for_both_axes(padding)
    dilation = _for_both_axes(dilation)
    # Along each axis, the first and the last input that each output reads.
    firsts = []
    lasts = []
    for axis in _AXES:
        first = torch.arange(call.node.shape[2 + axis]) * stride[axis] - padding[axis]
        firsts.append(first)
        lasts.append(first + (weight.shape[2 + axis] - 1) * dilation[axis])

    def compute(patches: Patches, outputs: Places) -> Tensor:
        inputs = []
        for axis in _AXES:
            output_size = outputs[axis].shape[1]
            input_size = int(lasts[axis][output_size - 1] - firsts[axis][0]) + 1
            inputs.append(firsts[axis][outputs[axis][:, :1]] + torch.arange(input_size))
        seen = patches.read(inputs).permute(0, 3, 1, 2)
        return torch.conv2d(seen, weight, None, stride, 0, dilation, groups).permute(0, 2, 3, 1)

    return filtered(bends, firsts, lasts, compute)


def _pooled(call: Call, bends: Bends, most_pairs: float) -> Bends:
    """Along the rows and then the columns, by max(a, b) = a + max(0, b − a)."""
    x, window, stride, padding, *_ = call.args
    ends = x.value
    stride = _for_both_axes(stride or window)
    window = _for_both_axes(window)
    padding = _for_both_axes(padding)
    for axis in _AXES:
        firsts = torch.arange(call.node.shape[2 + axis]) * stride[axis] - padding[axis]
        entries = []
        for offset in range(window[axis]):
            # Past the edge, the edge stands in: it is in the same window, so no maximum changes.
            chosen = (firsts + offset).clamp(0, ends.shape[2 + axis] - 1)
            entries.append(_picked(bends, ends, axis, chosen))
        bends, ends = entries[0]
        for rival, rival_ends in entries[1:]:
            shape = ends.shape[2:]
            gap = added(rival, scaled(bends, -1, ends), shape)
            top = torch.maximum(ends, rival_ends)
            # On a flat part of a picture, rounding alone would swap winners in every stretch.
            rounding = 2 * torch.finfo(top.dtype).eps * top.abs().sum(0)
            gained = rectified(gap, rival_ends - ends, most_pairs, rounding)
            bends = added(bends, gained, shape)
            ends = top
    return bends


def _picked(bends: Bends, ends: Tensor, axis: int, chosen: Tensor) -> tuple[Bends, Tensor]:
    """The bends and the ends of the map of only the `chosen` rows or columns."""
    sources = [torch.arange(side) for side in ends.shape[2:]]
    sources[axis] = chosen

    def compute(patches: Patches, outputs: Places) -> Tensor:
        return patches.read([sources[_ROWS][outputs[_ROWS]], sources[_COLUMNS][outputs[_COLUMNS]]])

    picked = ends.permute(0, 2, 3, 1).index_select(1 + axis, chosen.to(ends.device))
    return filtered(bends, sources, sources, compute), picked.permute(0, 3, 1, 2)
