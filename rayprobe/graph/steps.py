"""The steps of a program, what they cost, and rewritings that make the same function cheaper."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.graph import rules
from rayprobe.graph.nodes import Graph, Node, Ref
from rayprobe.graph.rules.selection import Pooling

aten = torch.ops.aten

_PER_UNIT = 20  # Reading and writing a unit takes about as long as this many multiplications.


@dataclass
class Step:
    """A node that depends on the input, with its constants filled in.

    Attributes:
        sources: The nodes among its arguments that depend on the input too, in order.
    """

    index: int
    node: Node
    rule: Any  # None where the node only feeds a tap.
    args: list[Any]
    kwargs: dict[str, Any]
    sources: list[int]
    last_uses: list[int] = field(default_factory=list)
    kept: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)

    @property
    def work(self) -> int:
        """For one input, in multiplications."""
        op = self.node.op
        terms = 0
        if op is aten.convolution.default and isinstance(self.args[1], Tensor):
            terms = self.args[1][0].numel()
        elif op in (aten.addmm.default, aten.mm.default) and isinstance(self.args[-1], Tensor):
            terms = len(self.args[-1])
        return 0 if op.is_view else units(self.node.shape) * (terms + _PER_UNIT)


def units(shape: Sequence[object]) -> int:
    """For one input."""
    return math.prod(size if isinstance(size, int) else getattr(size, "slope", 1) for size in shape)


def is_convolution_2d(step: Step) -> bool:
    return step.node.op is aten.convolution.default and getattr(step.args[1], "ndim", 0) == 4


def scales_folded(steps: list[Step], wanted: Collection[int]) -> list[Step]:
    """With each batch norm folded into the convolution before it, unless that one is `wanted`."""
    users = Counter(index for step in steps for index in step.sources)
    by_index = {step.index: step for step in steps}
    for step in steps:
        if step.node.op is not aten.addcmul.default or not step.node.is_ours or step.kwargs:
            continue
        shift, source, scale = step.args
        before = by_index.get(source.index) if type(source) is Ref else None
        if (
            not before
            or not is_convolution_2d(before)
            or before.index in wanted
            or users[before.index] > 1
        ):
            continue
        x, weight, bias, *settings = before.args
        per_channel = all(
            getattr(part, "shape", None) == (len(weight), 1, 1) for part in (shift, scale)
        )
        if (
            per_channel and not settings[3] and type(bias) is not Ref
        ):  # The fourth says "transposed".
            bias = shift.flatten() + (0 if bias is None else bias * scale.flatten())
            del by_index[before.index]
            by_index[step.index] = replace(
                before, index=step.index, args=[x, weight * scale[:, None], bias, *settings]
            )
    return list(by_index.values())


def pooled_first(graph: Graph) -> Graph:
    """The same function with max pooling moved ahead of ReLU, which then has fewer units."""
    nodes = list(graph.nodes)
    needed = graph.needed([graph.output])
    users = Counter(ref.index for index in needed for ref in nodes[index].refs())
    for index in needed:
        pool = nodes[index]
        if pool.live and pool.op is not None and isinstance(rules.rule_for(pool.op), Pooling):
            source = pool.args[0]
            relu = nodes[source.index]
            if relu.op is aten.relu.default and users[source.index] == 1:
                nodes[source.index] = replace(pool, args=(relu.args[0], *pool.args[1:]))
                nodes[index] = replace(relu, args=(source,), shape=pool.shape)
    return Graph(nodes, graph.output)
