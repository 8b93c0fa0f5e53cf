"""Chooses the layers to probe."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from rayprobe.errors import RayprobeError, did_you_mean
from rayprobe.graph.network import INPUT_TAP, Network
from rayprobe.interfaces import Model

_MOST_DEFAULT_TAPS = 12
_CHANGE_NOTHING = (nn.Identity, nn.Flatten, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)
_PAST_THE_LOGITS = (nn.Softmax, nn.LogSoftmax, nn.Sigmoid, nn.LogSigmoid)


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
