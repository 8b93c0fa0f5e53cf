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
    Crowded,
    Patches,
    Places,
    added,
    at_points,
    count,
    filtered,
    rectified,
    scaled,
    tidied,
)
from rayprobe.rays.provers.polyline import Polyline
from rayprobe.rays.threat import Threat

aten = torch.ops.aten


def is_local(program: Program, step: Step) -> bool:
    """Whether patches can pass through this step."""
    op = step.node.op
    shape = step.node.shape
    nodes = program.graph.nodes
    if len(shape) != 4 or not all(isinstance(size, int) for size in shape[1:]):
        return False
    if is_convolution_2d(step):
        return len(step.sources) == 1 and not step.args[6]  # The seventh says "transposed".
    if op is aten.max_pool2d_with_indices.default:
        return set(step.args[4]) == {1}  # No dilation.
    is_by_unit = isinstance(step.rule, Affine) and torch.Tag.pointwise in op.tags
    same_shapes = all(nodes[index].shape == shape for index in step.sources)
    return (is_by_unit or isinstance(step.rule, Kinked)) and same_shapes


def traced(
    program: Program, threat: Threat, line: Polyline, until: int, most: int
) -> Polyline | None:
    """From the two unclipped ends of one stretch, its polyline before the step at place `until`.

    `None` if that has more than `most` points.
    """
    ends = {0: line.values[0]}
    bends = {0: Bends()}
    try:
        if threat.box:
            bends[0] = _kinked(BOX, box_call(threat, ends[0]), {})
            ends[0] = threat.clip(ends[0])
        for step in program.steps[:until]:
            if len(bends) == 1:  # No other map shares the keys, so they may change.
                bends = {index: tidied(alone) for index, alone in bends.items()}
            if max(map(count, bends.values())) > most:
                return None
            sources = [bends[index] for index in step.sources]
            bends[step.index] = _through(step, program.call(step, ends, 2), sources)
            program.walk(ends, 2, program.run, [step])
            bends = {index: bends[index] for index in ends}
    except Crowded:
        return None
    inner = [patches.at for each in bends.values() for patches in each.values()]
    points = torch.cat([torch.tensor([0.0, 1.0], dtype=torch.float64), *inner]).unique()
    if len(points) > most:
        return None
    return Polyline(
        torch.zeros(len(points), dtype=torch.long),
        line.eps[0].lerp(line.eps[1], points),
        points < 1,
        {index: at_points(bends[index], ends[index], points) for index in ends},
    )


def _through(step: Step, call: Call, sources: list[Bends]) -> Bends:
    if isinstance(step.rule, Kinked):
        return _kinked(step.rule, call, sources[0])
    if step.node.op is aten.max_pool2d_with_indices.default:
        return _pooled(call, sources[0])
    if not any(sources):
        return {}
    if is_convolution_2d(step):
        return _convolved(call, sources[0])
    # Each unit is a sum of multiples of the sources' same unit, and the pullback gives them.
    output, pullback = step.rule.linearise(call)
    total = Bends()
    for bends, factor in zip(sources, pullback(torch.ones_like(output)), strict=True):
        total = added(total, scaled(bends, factor[:1], output), output.shape[2:])
    return total


def _kinked(rule: Kinked, call: Call, bends: Bends) -> Bends:
    """Such a function is a line, plus a multiple of max(0, x − knot) for each knot."""
    x = call.args[0].value
    knots, slopes = rule.shape(*call.args[1:])
    total = scaled(bends, slopes[0], x)
    for knot, (before, after) in zip(knots, pairwise(slopes), strict=True):
        total = added(total, scaled(rectified(bends, x - knot), after - before, x), x.shape[2:])
    return total


def _both(setting: list[int]) -> list[int]:
    """torch lets one number stand for both axes."""
    return [setting[0], setting[-1]]


def _convolved(call: Call, bends: Bends) -> Bends:
    _, weight, _, *settings, _, _, groups = call.args
    stride, padding, dilation = map(_both, settings)
    firsts = [
        torch.arange(call.node.shape[2 + axis]) * stride[axis] - padding[axis] for axis in (0, 1)
    ]
    lasts = [firsts[axis] + (weight.shape[2 + axis] - 1) * dilation[axis] for axis in (0, 1)]

    def compute(patches: Patches, outputs: Places) -> Tensor:
        inputs = []
        for first, last, along in zip(firsts, lasts, outputs, strict=True):
            span = int(last[along.shape[1] - 1] - first[0]) + 1
            inputs.append(first[along[:, :1]] + torch.arange(span))
        seen = patches.read(inputs).permute(0, 3, 1, 2)
        return torch.conv2d(seen, weight, None, stride, 0, dilation, groups).permute(0, 2, 3, 1)

    return filtered(bends, firsts, lasts, compute)


def _pooled(call: Call, bends: Bends) -> Bends:
    """Along the rows and then the columns, by max(a, b) = a + max(0, b − a)."""
    ends = call.args[0].value
    window, stride, padding = map(_both, (call.args[1], call.args[2] or call.args[1], call.args[3]))
    for axis in (0, 1):
        firsts = torch.arange(call.node.shape[2 + axis]) * stride[axis] - padding[axis]
        # Past the edge, the edge stands in: it is in the same window, so no maximum changes.
        entries = [
            _picked(bends, ends, axis, (firsts + offset).clamp(0, ends.shape[2 + axis] - 1))
            for offset in range(window[axis])
        ]
        bends, ends = entries[0]
        for rival, rival_ends in entries[1:]:
            gap = added(rival, scaled(bends, -1, ends), ends.shape[2:])
            top = torch.maximum(ends, rival_ends)
            # On a flat part of a picture, rounding alone would swap winners in every stretch.
            rounding = 2 * torch.finfo(top.dtype).eps * top.abs().sum(0)
            gained = rectified(gap, rival_ends - ends, rounding)
            bends = added(bends, gained, ends.shape[2:])
            ends = top
    return bends


def _picked(bends: Bends, ends: Tensor, axis: int, chosen: Tensor) -> tuple[Bends, Tensor]:
    """The map of only the `chosen` rows or columns."""
    sources = [chosen if other == axis else torch.arange(ends.shape[2 + other]) for other in (0, 1)]

    def compute(patches: Patches, outputs: Places) -> Tensor:
        return patches.read([source[along] for source, along in zip(sources, outputs, strict=True)])

    picked = ends.permute(0, 2, 3, 1).index_select(1 + axis, chosen.to(ends.device))
    return filtered(bends, sources, sources, compute), picked.permute(0, 3, 1, 2)
