"""Runs a verified graph: for values, for the Jacobian, or for bounds on a cell of a ray."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from rayprobe.graph import rules
from rayprobe.graph.constants import Constants
from rayprobe.graph.nodes import Graph, PerBatch, Ref, map_leaves
from rayprobe.graph.rules.base import Band, Call, Live, Pullback, Rule
from rayprobe.graph.steps import Step, is_convolution_2d, pooled_first, scales_folded

aten = torch.ops.aten


# These give a tensor of their own, which the next step may overwrite.
_FRESH = (aten.convolution.default, aten.add.Tensor, aten.addcmul.default, aten.addmm.default)
_IN_PLACE = {aten.relu.default: aten.relu_.default, aten.add.Tensor: aten.add_.Tensor}


class Program:
    """A graph at one precision on one device, cut down to what its output and `taps` need."""

    def __init__(
        self,
        graph: Graph,
        dtype: torch.dtype,
        device: torch.device,
        taps: Iterable[int] = (),
        as_written: bool = False,
    ) -> None:
        taps = list(taps)
        self.graph = graph if as_written or taps else pooled_first(graph)
        self.dtype = dtype
        self.device = device
        self._constants = Constants(self.graph, self.cast, self._retarget)
        needed = self.graph.needed([0, graph.output, *taps])[1:]
        self.steps = [self._step(index) for index in needed if self.graph.nodes[index].live]
        if not as_written:
            self.steps = scales_folded(self.steps, {graph.output, *taps})
        for step in self.steps:
            # MPS has had silent errors in the channels-last layout.
            if is_convolution_2d(step) and device.type in ("cpu", "cuda"):
                # `to`, unlike `contiguous`, also restrides a weight with one input channel.
                step.args[1] = step.args[1].to(memory_format=torch.channels_last)
        users = Counter(index for step in self.steps for index in step.sources)
        last_user = {index: step for step in self.steps for index in step.sources}
        for index, step in last_user.items():
            if index != graph.output:
                step.last_uses.append(index)
        fresh = {step.index for step in self.steps if step.node.op in _FRESH} - {graph.output}
        spare = {index for index in fresh if users[index] == 1}
        self._in_place = {step.index for step in self.steps if self._can_overwrite(step, spare)}
        self._head = self._find_head()

    def _can_overwrite(self, step: Step, spare: set[int]) -> bool:
        """Whether the step can leave its result in its first argument, which nothing else reads."""
        first = step.args[0] if step.node.op in _IN_PLACE else None
        if type(first) is not Ref or first.index not in spare:
            return False
        source = self.graph.nodes[first.index]
        return (source.shape, source.dtype) == (step.node.shape, step.node.dtype)

    def _retarget(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return self.device
        return self.dtype if leaf in (torch.float32, torch.float64) else leaf

    def _step(self, index: int) -> Step:
        nodes = self.graph.nodes

        def resolve(leaf: Any) -> Any:
            if type(leaf) is not Ref:
                return self._retarget(leaf)
            varies = nodes[leaf.index].live or leaf.index in self._constants.per_batch
            return leaf if varies else self._constants.value(leaf.index)

        node = nodes[index]
        kwargs = {key: resolve(value) for key, value in node.kwargs.items()}
        if "device" in kwargs:
            kwargs["device"] = self.device
        sources = [ref.index for ref in node.refs() if nodes[ref.index].live]
        return Step(
            index, node, rules.rule_for(node.op), map_leaves(resolve, node.args), kwargs, sources
        )

    def cast(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.to(self.device)
        # In two steps, as MPS cannot hold float64 even in passing.
        if self.dtype == torch.float64:
            return tensor.to(self.device).double()
        return tensor.to(self.dtype).to(self.device)

    def call(self, step: Step, values: Mapping[int, Any], batch: int) -> Call:
        def fill(leaf: Any) -> Any:
            if type(leaf) is not Ref:
                return leaf.at(batch) if type(leaf) is PerBatch else leaf
            if self.graph.nodes[leaf.index].live:
                return Live(values[leaf.index])
            return self._constants.value(leaf.index, batch)

        return Call(step.node, map_leaves(fill, step.args), step.kwargs, step.kept)

    def walk(
        self,
        values: dict[int, Any],
        batch: int,
        visit: Callable[[Step, Call], Any],
        steps: Iterable[Step],
    ) -> dict[int, Any]:
        """Has `visit` run `steps`. `values` holds, by node, whatever a later step still needs."""
        for step in steps:
            values[step.index] = visit(step, self.call(step, values, batch))
            for index in step.last_uses:
                del values[index]
        return values

    def output(self, values: Mapping[int, Any], batch: int) -> Any:
        index = self.graph.output
        return (
            values[index] if self.graph.nodes[index].live else self._constants.value(index, batch)
        )

    def run(self, step: Step, call: Call) -> Tensor:
        if step.index in self._in_place:
            return _IN_PLACE[step.node.op](*call.filled(), **call.kwargs)
        return call.run(call.filled())

    def logits(self, x: Tensor, on_value: Callable[[int, Tensor], None] | None = None) -> Tensor:
        """`on_value` must copy what it wants to keep."""

        def visit(step: Step, call: Call) -> Tensor:
            value = self.run(step, call)
            if on_value:
                on_value(step.index, value)
            return value

        x = self.cast(x)
        if on_value:
            on_value(0, x)
        return self.output(self.walk({0: x}, len(x), visit, self.steps), len(x))

    def linearise(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The logits, and the map from weights on them to the gradient of their weighted sum."""
        tape: list[tuple[Step, Pullback]] = []

        def visit(step: Step, call: Call) -> Tensor:
            rule: Rule = step.rule
            value, back = rule.linearise(call)
            tape.append((step, back))
            return value

        x = self.cast(x)
        logits = self.output(self.walk({0: x}, len(x), visit, self.steps), len(x))

        def pullback(weights: Tensor) -> Tensor:
            gradients = {self.graph.output: self.cast(weights)}
            for step, back in reversed(tape):
                for index, part in zip(step.sources, back(gradients.pop(step.index)), strict=True):
                    gradients[index] = gradients[index] + part if index in gradients else part
            return gradients[0] if 0 in gradients else torch.zeros_like(x)

        return logits, pullback

    def leads(self, cell: Band | dict[int, Band], leaders: Tensor, cut: int = 0) -> Band:
        """Bounds on how far each input's leading class is ahead of every class, over a cell.

        `cell` bounds the input, or else every value that the steps from place `cut` on need.
        """
        head = self._head
        folded = []

        def visit(step: Step, call: Call) -> Band:
            if step is head:
                place = len(call.args) - 2
                hidden: Band = call.args[place].value
                folded.append(hidden.radius)
                call.args[place] = Live(Band(hidden.start, hidden.end))
            return step.rule.bound(call)

        values = {0: cell} if isinstance(cell, Band) else cell
        band = self.output(self.walk(values, len(leaders), visit, self.steps[cut:]), len(leaders))
        if isinstance(band, Tensor):  # The model ignores its input.
            band = Band(band, band)
        leader = leaders.to(self.device)[:, None]
        radius = None if band.radius is None else band.radius + band.radius.gather(1, leader)
        if head and folded and folded[0] is not None:
            # Subtracting the last layer's rows before taking magnitudes lets them cancel.
            weight = head.args[-1]
            radius = torch.empty_like(band.start)
            for k in leaders.unique().tolist():
                rows = leader[:, 0] == k
                radius[rows] = folded[0][rows] @ (weight - weight[:, k, None]).abs()
        start, end = (ends.gather(1, leader) - ends for ends in (band.start, band.end))
        return Band(start, end, radius)

    def _find_head(self) -> Step | None:
        """The last step, if it is a linear layer whose rows are the classes."""
        steps = {step.index: step for step in self.steps}
        if (step := steps.get(self.graph.output)) is None:
            return None
        shape = step.node.shape
        while step.node.op is aten.reshape.default and step.sources[0] in steps:
            step = steps[step.sources[0]]
        linear = step.node.op in (aten.addmm.default, aten.mm.default) and not step.kwargs
        if not linear or step.node.shape != shape or not isinstance(step.args[-1], Tensor):
            return None
        return step if [Ref(index) for index in step.sources] == [step.args[-2]] else None
