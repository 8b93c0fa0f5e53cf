"""Runs a verified graph: for values, for the Jacobian, or for bounds on a cell of a ray."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.graph import rules
from rayprobe.graph.nodes import Graph, Node, PerBatch, Ref, leaves, map_leaves
from rayprobe.graph.rules.base import Band, Call, Live, Pullback, Rule
from rayprobe.graph.rules.selection import Pooling

aten = torch.ops.aten


@dataclass
class Step:
    """A node that is run on every call, with its constants filled in."""

    index: int
    node: Node
    rule: Any  # None where the node needs none: it is constant, or only feeds a tap.
    args: list[Any]
    kwargs: dict[str, Any]
    last_uses: list[int]


class Program:
    """A graph at one precision on one device, cut down to what `outputs` need."""

    def __init__(
        self, graph: Graph, dtype: torch.dtype, device: torch.device, taps: Iterable[int] = ()
    ) -> None:
        self.graph, self.dtype, self.device = graph, dtype, device
        self.steps: list[Step] = []
        constants: dict[int, Tensor] = {}

        def resolve(leaf: Any) -> Any:
            if type(leaf) is Ref:
                return constants.get(leaf.index, leaf)
            if isinstance(leaf, torch.device):
                return device
            return dtype if leaf in (torch.float32, torch.float64) else leaf

        for index in graph.needed([0, graph.output, *taps])[1:]:
            node = graph.nodes[index]
            if node.value is not None:
                constants[index] = self.cast(node.value.detach())
                continue
            args = map_leaves(resolve, node.args)
            kwargs = {key: resolve(value) for key, value in node.kwargs.items()}
            if "device" in kwargs:
                kwargs["device"] = device
            varies = any(type(leaf) in (Ref, PerBatch) for leaf in leaves(args))
            if not varies and index != graph.output:
                constants[index] = self.cast(Call(node, args, kwargs).run(args))
                continue
            if node.op is aten.convolution.default and getattr(args[1], "ndim", 0) == 4:
                # `to`, unlike `contiguous`, also restrides a weight with one input channel.
                args[1] = args[1].to(memory_format=torch.channels_last)
            rule = rules.rule_for(node.op) if node.live else None
            self.steps.append(Step(index, node, rule, args, kwargs, []))
        last_user = {ref.index: step for step in self.steps for ref in _refs(step)}
        for index, step in last_user.items():
            if index != graph.output:
                step.last_uses.append(index)

    def cast(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.to(self.device)
        # In two steps, as MPS cannot hold float64 even in passing.
        if self.dtype == torch.float64:
            return tensor.to(self.device).double()
        return tensor.to(self.dtype).to(self.device)

    def walk(self, x: Any, batch: int, visit: Callable[[Step, Call], Any], until: int) -> Any:
        """Feeds `x` through the steps, with `visit` running the live ones; gives node `until`."""
        values, nodes = {0: x}, self.graph.nodes

        def fill(leaf: Any) -> Any:
            if type(leaf) is Ref:
                return Live(values[leaf.index]) if nodes[leaf.index].live else values[leaf.index]
            return leaf.slope * batch + leaf.offset if type(leaf) is PerBatch else leaf

        for step in self.steps:
            if step.index > until:
                break
            call = Call(step.node, map_leaves(fill, step.args), step.kwargs)
            if step.node.live:
                values[step.index] = visit(step, call)
            else:
                values[step.index] = self.cast(call.run(call.args))
            for index in step.last_uses:
                del values[index]
        return values[until]

    def logits(self, x: Tensor, on_value: Callable[[int, Tensor], None] | None = None) -> Tensor:
        seen = {}

        def visit(step: Step, call: Call) -> Tensor:
            value = call.run(call.filled())
            if on_value:
                on_value(step.index, value)
            if step.index == self.graph.output:
                seen[step.index] = value
            return value

        x = self.cast(x)
        if on_value:
            on_value(0, x)
        last = self.walk(x, len(x), visit, self.steps[-1].index)
        return seen.get(self.graph.output, last)

    def linearise(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The logits, and the map from weights on them to the gradient of their weighted sum."""
        tape: list[tuple[Step, Pullback]] = []

        def visit(step: Step, call: Call) -> Tensor:
            rule: Rule = step.rule
            value, back = rule.linearise(call)
            tape.append((step, back))
            return value

        x = self.cast(x)
        logits = self.walk(x, len(x), visit, self.graph.output)

        def pullback(weights: Tensor) -> Tensor:
            gradients = {self.graph.output: self.cast(weights)}
            for step, back in reversed(tape):
                sources = [ref.index for ref in _refs(step) if self.graph.nodes[ref.index].live]
                for index, part in zip(sources, back(gradients.pop(step.index)), strict=True):
                    gradients[index] = gradients[index] + part if index in gradients else part
            return gradients.get(0, torch.zeros_like(x))

        return logits, pullback

    def leads(self, cell: Band, leaders: Tensor) -> Band:
        """Bounds on how far each input's leading class is ahead of every class, over a cell."""
        head = self._head()
        folded = []

        def visit(step: Step, call: Call) -> Band:
            if step is head:
                place = len(call.args) - 2
                hidden: Band = call.args[place].value
                folded.append(hidden.radius)
                call.args[place] = Live(Band(hidden.start, hidden.end))
            return step.rule.bound(call)

        band = self.walk(cell, len(leaders), visit, self.graph.output)
        if isinstance(band, Tensor):  # The model ignores its input.
            band = Band(band, band)
        leader = leaders.to(self.device)[:, None]
        radius = None if band.radius is None else band.radius + band.radius.gather(1, leader)
        if head and folded[0] is not None:
            # Subtracting the last layer's rows before taking magnitudes lets them cancel.
            weight, radius = head.args[-1], torch.empty_like(band.start)
            for k in leaders.unique().tolist():
                rows = leader[:, 0] == k
                radius[rows] = folded[0][rows] @ (weight - weight[:, k, None]).abs()
        start, end = (ends.gather(1, leader) - ends for ends in (band.start, band.end))
        return Band(start, end, radius)

    def _head(self) -> Step | None:
        """The last step, if it is a linear layer whose rows are the classes."""
        steps = {step.index: step for step in self.steps}
        step = steps[self.graph.output]
        shape = step.node.shape
        while step.node.op is aten.reshape.default and step.args[0].index in steps:
            step = steps[step.args[0].index]
        linear = step.node.op in (aten.addmm.default, aten.mm.default) and not step.kwargs
        if not linear or step.node.shape != shape or not step.node.live:
            return None
        return step if list(_refs(step)) == [step.args[-2]] else None


def _refs(step: Step) -> Iterable[Ref]:
    return (leaf for leaf in leaves(step.args) if type(leaf) is Ref)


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
