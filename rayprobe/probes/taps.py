"""Chooses the layers to probe."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from rayprobe.common.errors import RayprobeError, did_you_mean
from rayprobe.graph.network import INPUT_TAP, Network
from rayprobe.graph.nodes import Graph
from rayprobe.graph.verdict import logits_are_affine_in
from rayprobe.plugging.interfaces import Model

_MOST_DEFAULT_TAPS = 12
_CHANGE_NOTHING = (nn.Identity, nn.Flatten, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_PAST_THE_LOGITS = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid, nn.LogSigmoid)
_AVERAGE_OR_FLATTEN = {
    "mean",
    "avg_pool2d",
    "avg_pool3d",
    "_adaptive_avg_pool2d",
    "_adaptive_avg_pool3d",
}
_AVERAGE_OR_FLATTEN |= {"reshape", "permute", "transpose", "clone"}


def choose_taps(network: Network, model: Model, patterns: Sequence[str] | None) -> list[str]:
    """In the order in which the layers run."""
    patterns = patterns or model.taps
    if not patterns:
        return _follow_tree(network, model.module)
    chosen = set()
    for pattern in patterns:
        found = [pattern] if pattern in network.layers else _matching(network, pattern)
        if not found:
            nearest = did_you_mean(pattern, network.layers)
            raise RayprobeError(
                f"No layer matches {pattern!r}. {nearest}`rayprobe taps` lists them."
            )
        chosen.update(found)
    return [name for name in network.layers if name in chosen]


def _matching(network: Network, pattern: str) -> list[str]:
    """As in a path, `*` stays within one level of the module tree."""
    levels = pattern.count(".")
    return [n for n in network.layers if n.count(".") == levels and fnmatchcase(n, pattern)]


def _follow_tree(network: Network, module: nn.Module) -> list[str]:
    """The deepest cut through the module tree that has few enough layers."""
    names = [
        name
        for name in network.layers
        if name != INPUT_TAP
        and not isinstance(module.get_submodule(name.partition("#")[0]), _CHANGE_NOTHING)
    ]
    if names and isinstance(module.get_submodule(names[-1].partition("#")[0]), _PAST_THE_LOGITS):
        names.pop()
    ancestors = {name: [other for other in names if name.startswith(f"{other}.")] for name in names}
    parents = {other for above in ancestors.values() for other in above}
    chosen: list[str] = []
    for level in range(1 + max(map(len, ancestors.values()), default=0)):
        cut = [
            name
            for name, above in ancestors.items()
            if len(above) == level or (len(above) < level and name.partition("#")[0] not in parents)
        ]
        if len(cut) > _MOST_DEFAULT_TAPS:
            step = (len(cut) - 1) / (_MOST_DEFAULT_TAPS - 1)
            thinned = [cut[round(step * place)] for place in range(_MOST_DEFAULT_TAPS)]
            return chosen if len(chosen) >= 4 else thinned
        chosen = cut
    return chosen or [INPUT_TAP]


def exact_taps(network: Network, taps: Sequence[str]) -> list[str]:
    """Those of which the logits are an affine map, so that the model's own head reads them."""
    graph = network.recorded
    if graph is None or network.verdict.random:
        return []
    nodes = _nodes_of(graph, taps)
    return [tap for tap, index in nodes.items() if logits_are_affine_in(graph, index)]


def read_through(network: Network, taps: Sequence[str]) -> dict[str, str]:
    """For each tap, the tap whose probe it uses.

    Where the network only averages or flattens one tap into a later one, it can use nothing of the
    first that the second lacks. Two probes there would differ only by their own settings.
    """
    source = {tap: tap for tap in taps}
    graph = network.recorded
    if graph is None:
        return source
    nodes = _nodes_of(graph, taps)
    last_tap_at = {index: tap for tap, index in nodes.items()}
    averaged_into = _averaged_into(graph)
    for tap, first in nodes.items():
        index: int | None = first
        while index is not None:
            source[tap] = last_tap_at.get(index, source[tap])
            index = averaged_into.get(index)
    return source


def _nodes_of(graph: Graph, taps: Sequence[str]) -> dict[str, int]:
    nodes = {INPUT_TAP: 0, **graph.taps}
    return {tap: nodes[tap] for tap in taps if tap in nodes}


def _averaged_into(graph: Graph) -> dict[int, int]:
    """For each node whose only use is to be averaged or flattened, the node that does so."""
    users = defaultdict(list)
    for index in graph.needed([graph.output]):
        for ref in graph.nodes[index].refs():
            users[ref.index].append(index)
    return {
        index: own[0]
        for index, own in users.items()
        if len(own) == 1 and graph.nodes[own[0]].op._opname in _AVERAGE_OR_FLATTEN
    }
