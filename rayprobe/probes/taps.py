"""Chooses the layers to probe."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from rayprobe.common.errors import RayprobeError, did_you_mean
from rayprobe.graph.network import INPUT_TAP, Network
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


def read_through(network: Network, taps: Sequence[str]) -> dict[str, str]:
    """For each tap, the tap whose probe it uses.

    Where the network only averages or flattens one tap into a later one, it can use nothing of the
    first that the second lacks. Two probes there would differ only by their own settings.
    """
    source = {tap: tap for tap in taps}
    if (graph := network.recorded) is None:
        return source
    users = defaultdict(list)
    for index in graph.needed([graph.output]):
        for ref in graph.nodes[index].refs():
            users[ref.index].append(index)
    places = {tap: graph.taps.get(tap, 0 if tap == INPUT_TAP else -1) for tap in taps}
    for tap in taps:
        index = places[tap]
        while index >= 0:
            source[tap] = next(
                (later for later in reversed(taps) if places[later] == index), source[tap]
            )
            following = (
                graph.nodes[users[index][0]]
                if len(users[index]) == 1 and index != graph.output
                else None
            )
            index = (
                users[index][0] if following and following.op._opname in _AVERAGE_OR_FLATTEN else -1
            )
    return source
