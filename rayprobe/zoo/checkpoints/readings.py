"""Lists the ways in which a checkpoint's content might be the weights of a module."""

import re
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from torch import Tensor

_DEEPEST = 6
# DataParallel and AveragedModel add the first, and torch.compile the second, at any level.
_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")
_LOSS = re.compile(r"[^.]*(loss|criterion)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class WeightsReading:
    """The entries of one dictionary in the file that share a prefix, under the module's names."""

    place: tuple[str, ...]
    prefix: str
    state: Mapping[str, Any]
    beside: Mapping[str, Tensor]  # The dictionary's other tensors.

    @property
    def key(self) -> str:
        return ".".join(filter(None, (*self.place, self.prefix.removesuffix("."))))


def find(content: Any, current: Mapping[str, Any]) -> Iterator[WeightsReading]:
    """Every dictionary of tensors, whole and under each prefix that hides one of the names."""
    # The module may be the wrapper, around the network whose weights were saved.
    levels = zip(*(_bare(name).split(".")[:-1] for name in current), strict=False)
    shared = list(takewhile(lambda level: len(set(level)) == 1, levels))
    namings = [
        {_bare(name).split(".", depth)[-1]: name for name in current}
        for depth in range(len(shared) + 1)
    ]
    for place, saved in _dictionaries(content):
        names = {name: _bare(name) for name in saved if isinstance(name, str)}
        for own in namings:
            prefixes = dict.fromkeys(["", *_prefixes(names, own)])
            if own is namings[0]:
                yield from (_reading(place, saved, names, p, own, current) for p in prefixes)
            elif own.keys() & set(names.values()):
                yield _reading(place, saved, names, "", own, current)


def is_bookkeeping(name: str, value: Tensor) -> bool:
    """Whether a tensor is a counter or a part of the loss, which have no say in the logits."""
    return _is_counter(value) or bool(_LOSS.match(name))


def with_versions(original: Mapping[str, Any], entries: Mapping[str, Any]) -> Mapping[str, Any]:
    """`entries` with the layer versions of `original`, without which some modules do not load."""
    state = OrderedDict(entries)
    vars(state)["_metadata"] = getattr(original, "_metadata", None)
    return state


def _dictionaries(content: Any) -> Iterator[tuple[tuple[str, ...], Mapping[Any, Any]]]:
    pending: deque[tuple[tuple[str, ...], Any]] = deque([((), content)])
    seen = set()
    while pending:
        place, value = pending.popleft()
        if id(value) in seen or len(place) > _DEEPEST:
            continue
        seen.add(id(value))
        items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        if isinstance(value, Mapping) and any(isinstance(item, Tensor) for _, item in items):
            yield place, value
        pending.extend(
            ((*place, str(key)), item)
            for key, item in items
            if isinstance(item, Mapping | list | tuple)
        )


def _prefixes(names: Mapping[str, str], own: Mapping[str, str]) -> Iterator[str]:
    """The prefixes that the file puts before the module's first, last or longest name."""
    anchors = [*list(own)[:1], *list(own)[-1:], max(own, key=len, default="")]
    for bare in names.values():
        yield from (bare.removesuffix(name) for name in anchors if bare.endswith(f".{name}"))


def _reading(
    place: tuple[str, ...],
    saved: Mapping[Any, Any],
    names: Mapping[str, str],
    prefix: str,
    own: Mapping[str, str],
    current: Mapping[str, Any],
) -> WeightsReading:
    state = {}
    beside = {}
    for name, bare in names.items():
        value = saved[name]
        short = bare.removeprefix(prefix)
        target = name if name in current and not prefix else own.get(short, short)
        if bare.startswith(prefix) and target in current:
            # A second claim on one name stays apart, so that it shows as unexpected.
            state[f"{name} (twice)" if target in state else target] = value
        elif not isinstance(value, Tensor):
            continue
        elif bare.startswith(prefix) and ("." in short or not _is_counter(value)):
            state[target] = value
        else:
            beside[bare] = value
    unrenamed = hasattr(saved, "_metadata") and any(name in saved for name in state)
    return WeightsReading(
        place, prefix, with_versions(saved if unrenamed else current, state), beside
    )


def _is_counter(value: Tensor) -> bool:
    return value.numel() == 1 and not value.is_floating_point()


def _bare(name: str) -> str:
    return _WRAPPERS.sub("", name)
