"""Decides whether a model is piecewise linear, from the operations that it executes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.display import as_html
from rayprobe.common.errors import RayprobeError, describe
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.graph import rules
from rayprobe.graph.capture import SIZED, Offence, record
from rayprobe.graph.logits import Logits
from rayprobe.graph.nodes import Graph, Node, PerBatch, Ref, leaves
from rayprobe.graph.program import Program
from rayprobe.graph.randomness import draws_in_python, is_random
from rayprobe.graph.rules.base import Kind

# Multiples of the input's norm at which the graph must agree with the module.
_CHECKED_AT = (0.0, 0.01, 0.1, 1.0, 4.0)
_AGREEMENT = 2e-4
DIFFERS_BY_BATCH = "it runs different operations for different batch sizes"
RANDOM = "it is random: it draws random numbers, or answers differently when asked again"


@dataclass(frozen=True)
class Verdict:
    """Whether a model was verified to be continuous and piecewise linear.

    Attributes:
        piecewise_linear: False means not verified, which is weaker than shown to be curved.
        reasons: One line per offending operation, with every module that runs it.
        notes: How the model's output was read.
        random: Whether it draws random numbers, or gives other logits when it is asked again.
        provable: Whether margins can be proved. Smooth activations allow that too.
    """

    piecewise_linear: bool
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    random: bool = False
    provable: bool = False

    def __bool__(self) -> bool:
        return self.piecewise_linear

    def _repr_html_(self) -> str:
        names = ("piecewise_linear", "provable", "random")
        return as_html({name: [getattr(self, name)] for name in names}, self.reasons + self.notes)


class _Differs(Exception):
    """Two batch sizes did not run the same operations."""


@dataclass
class Examination:
    """What was found out by watching a model run.

    Attributes:
        recorded: One pass over two inputs, whatever the verdict, unless recording failed.
        graph: The same for any batch size, if it is the model.
    """

    verdict: Verdict
    recorded: Graph | None = None
    graph: Graph | None = None


def points_to_check(example: Tensor) -> Tensor:
    """A few points along one ray from the example, near and far."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(example.shape, generator=generator).to(example)
    step = noise * (example.float().norm() + 1) / noise.float().norm()
    return torch.stack([example + multiple * step for multiple in _CHECKED_AT])


def examine(logits: Logits, example: Tensor, repeats: int, taught: rules.Taught) -> Examination:
    """Records the model and judges it. It is asked the same question `repeats` times."""
    points = points_to_check(example)
    recorded = None
    graph = None
    random = False
    try:
        random = _varies(logits, points[:2], repeats)
        if points.dtype not in (torch.float32, torch.float64):
            reasons = [f"it computes in {points.dtype}, which rounds too coarsely; use .float()"]
        else:
            recorded, offences = record(logits, points[:2], taught)
            recorded.has_gaps = bool(offences)
            random = random or any(map(is_random, recorded.nodes))
            graph, reasons = _judge(logits, points, recorded, offences, taught)
    except RayprobeError:
        raise
    except Exception as error:
        stop_if_of_the_machine(error)
        reasons = [f"its operations could not be recorded ({describe(error)})"]
    if random:
        named = recorded is not None and any(map(is_random, recorded.nodes))
        graph = None
        if not named:
            reasons.append(RANDOM)
    verdict = Verdict(not reasons, tuple(reasons), tuple(logits.notes), random, graph is not None)
    return Examination(verdict, recorded, graph)


def _varies(logits: Logits, pair: Tensor, repeats: int) -> bool:
    first = logits(pair)  # Lazy imports and caches are out of the way after this.
    if draws_in_python(lambda: logits(pair)):
        return True
    return bool(first.isfinite().all()) and not all(
        agree(first, logits(pair)) for _ in range(repeats)
    )


def _judge(
    logits: Logits, points: Tensor, pair: Graph, offences: list[Offence], taught: rules.Taught
) -> tuple[Graph | None, list[str]]:
    """The graph if it can be replayed and bounded, and why the model is not piecewise linear."""
    curves = _curves(pair)
    if offences := offences + _objections(pair, taught):
        return None, _reasons(curves + offences)
    triple, offences = record(logits, points[:3], taught)
    try:
        graph = _for_any_batch(pair, triple)
    except _Differs:
        return None, [*_reasons(curves), DIFFERS_BY_BATCH]
    if offences := offences + _batch_statistics(pair, triple):
        return None, _reasons(curves + offences)
    failures = _numerical_check(logits, graph, points)
    return None if failures else graph, _reasons(curves) + failures


def _curves(graph: Graph) -> list[Offence]:
    found = []
    for index in graph.needed([graph.output]):
        node = graph.nodes[index]
        if not node.live or node.op is None:
            continue
        rule = rules.rule_for(node.op)
        if rule is not None and not rule.is_piecewise_linear:
            found.append(Offence(node.origin, node.module, "is curved"))
    return found


def _objections(graph: Graph, taught: rules.Taught) -> list[Offence]:
    needed = set(graph.needed([graph.output]))
    found = []
    for index, node in enumerate(graph.nodes):
        why = None
        if is_random(node):
            why = "is random"
        elif index in needed:
            why = _objection(graph, index)
        elif node.live and node.op and not rules.has_fixed_shape(node.op, taught):
            why = SIZED  # The logits are not computed from it, but Python can read its shape.
        if why:
            found.append(Offence(node.origin, node.module, why))
    return found


def _objection(graph: Graph, index: int) -> str | None:
    node = graph.nodes[index]
    if node.op is None:
        return None
    if not node.live:
        return "overwrites a constant" if node.op._schema.is_mutable else None
    rule = rules.rule_for(node.op)
    if rule is None:
        return rules.why_not(node.op)
    live = {
        place
        for place, arg in enumerate(node.args)
        if any(type(leaf) is Ref and graph.nodes[leaf.index].live for leaf in leaves(arg))
    }
    coarse = node.dtype not in (torch.float32, torch.float64)
    return rule.objection(node, live) or (f"rounds to {node.dtype}" if coarse else None)


def logits_are_affine_in(graph: Graph, index: int) -> bool:
    """Whether the input reaches the logits only through this node, and then affinely."""
    if graph.has_gaps or index not in graph.needed([graph.output]):
        return False
    waiting = [graph.output]
    seen = {index}
    while waiting:
        place = waiting.pop()
        node = graph.nodes[place]
        if place in seen or not node.live:
            continue
        seen.add(place)
        rule = None if node.op is None else rules.rule_for(node.op)
        if rule is None or rule.kind is not Kind.AFFINE or _objection(graph, place):
            return False
        waiting += [ref.index for ref in node.refs()]
    return True


def _batch_statistics(pair: Graph, triple: Graph) -> list[Offence]:
    """Nodes at which a value that grows with the batch becomes one that does not."""

    def per_input(index: int) -> bool:
        return 3 * math.prod(pair.nodes[index].shape) == 2 * math.prod(triple.nodes[index].shape)

    return [
        Offence(node.origin, node.module, "takes a statistic of the batch, or a part of it")
        for index in pair.needed([pair.output])
        if (node := pair.nodes[index]).live
        and not per_input(index)
        and all(per_input(ref.index) for ref in node.refs() if pair.nodes[ref.index].live)
    ]


def _reasons(offences: list[Offence]) -> list[str]:
    modules: dict[tuple[str, str], dict[str, None]] = {}
    for offence in offences:
        operation = offence.operation.removeprefix("native_").strip("_")
        place = offence.module or "the model's own forward"
        modules.setdefault((operation, offence.why), {})[place] = None
    return [f"{name} {why}; in {', '.join(places)}" for (name, why), places in modules.items()]


def _for_any_batch(pair: Graph, triple: Graph) -> Graph:
    if (len(pair.nodes), pair.output, pair.taps) != (len(triple.nodes), triple.output, triple.taps):
        raise _Differs
    return replace(pair, nodes=list(map(_merged, pair.nodes, triple.nodes)))


def _merged(two: Node, three: Node) -> Node:
    if two.op is not three.op or two.kwargs != three.kwargs:
        raise _Differs
    if two.value is not None and two.shape != three.shape:
        raise _Differs
    return replace(two, args=_fit(two.args, three.args), shape=_fit(two.shape, three.shape))


def _fit(two: Any, three: Any) -> Any:
    if isinstance(two, list | tuple) and len(two) == len(three):
        return tuple(map(_fit, two, three))
    if two == three:
        return two
    if type(two) is int and type(three) is int:
        return PerBatch(three - two, 3 * two - 2 * three)
    raise _Differs


def _numerical_check(logits: Logits, graph: Graph, points: Tensor) -> list[str]:
    """The graph is piecewise linear by construction. Along a ray, the module must be the graph."""
    program = Program(graph, points.dtype, points.device)
    replayed = program.logits(points)
    if not agree(logits(points), replayed):
        return ["along a test ray, its logits differ from those of its recorded operations"]
    # NaN from a neighbour shows even through a ReLU that is off at all these points.
    among_nans = torch.full_like(points[:4], torch.nan)
    among_nans[1] = points[-1]
    if not agree(program.logits(among_nans)[1:2], replayed[-1:]):
        return ["an input's logits depend on the rest of its batch"]
    return []


def agree(first: Tensor, second: Tensor) -> bool:
    """Whether two batches of logits are the same but for rounding."""
    # The leading classes set the scale, so that a masked one hides no error in the others.
    size = first.topk(2).values.abs().amax(1, keepdim=True)
    allowed = _AGREEMENT * (first.abs() + size + 0.01 * size.max())
    return bool(((first - second).abs() <= allowed).all())
