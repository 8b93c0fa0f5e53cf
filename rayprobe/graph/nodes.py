"""The captured form of a model: a list of operations that write to nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True)
class Ref:
    """The result of an earlier node."""

    index: int


@dataclass(frozen=True, slots=True)
class PerBatch:
    """An integer argument that follows the batch size."""

    slope: int
    offset: int

    def at(self, batch: int) -> int:
        return self.slope * batch + self.offset


@dataclass
class Node:
    """One output of one operation. The input and the constants have no `op`."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    shape: tuple[Any, ...]
    dtype: torch.dtype
    live: bool  # Depends on the input.
    pick: int | None = None  # Which output, if the operation has several.
    module: str = ""
    origin: str = ""  # The operation that the model ran; this node may be a part of it.
    value: Tensor | None = None
    is_ours: bool = False  # Part of a rule's equivalent, so the model never computed it.

    def refs(self) -> Iterator[Ref]:
        return (leaf for leaf in leaves([self.args, *self.kwargs.values()]) if type(leaf) is Ref)


@dataclass
class Graph:
    """Node 0 is the input. It `has_gaps` if a value took a way that could not be recorded."""

    nodes: list[Node]
    output: int
    taps: dict[str, int] = field(default_factory=dict)
    has_gaps: bool = False

    def needed(self, outputs: Iterable[int]) -> list[int]:
        """The nodes that `outputs` are computed from, themselves included, in order."""
        wanted = set(outputs)
        for index in reversed(range(len(self.nodes))):
            if index in wanted:
                wanted.update(ref.index for ref in self.nodes[index].refs())
        return sorted(wanted)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return [map_leaves(function, branch) for branch in tree]
    return function(tree)
