"""The values of a graph that do not depend on the input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rayprobe.graph.nodes import Graph, PerBatch, Ref, leaves, map_leaves


class Constants:
    """Each is computed as the model computed it, at its precision and on its device, and then cast.

    At another precision, weights that are rounded in `forward` would be other weights. Only what a
    rule derives from them, such as batch norm's scale, is computed at the program's precision.
    """

    def __init__(
        self, graph: Graph, cast: Callable[[Tensor], Tensor], retarget: Callable[[Any], Any]
    ) -> None:
        self._nodes = graph.nodes
        self._cast = cast
        self._retarget = retarget
        self._known: dict[int, Tensor] = {}
        self.per_batch: set[int] = set()
        for index, node in enumerate(graph.nodes):
            sized = any(type(leaf) is PerBatch for leaf in leaves(node.args))
            if not node.live and (sized or any(ref.index in self.per_batch for ref in node.refs())):
                self.per_batch.add(index)

    def value(self, index: int, batch: int = 0) -> Tensor:
        return self._cast(self._computed(index, batch))

    def _computed(self, index: int, batch: int) -> Tensor:
        node = self._nodes[index]
        if node.value is not None:
            return node.value.detach()
        if index in self._known:
            return self._known[index]

        def fill(leaf: Any) -> Any:
            if type(leaf) is Ref:
                return (self.value if node.is_ours else self._computed)(leaf.index, batch)
            if type(leaf) is PerBatch:
                return leaf.at(batch)
            return self._retarget(leaf) if node.is_ours else leaf

        kwargs = {key: map_leaves(fill, value) for key, value in node.kwargs.items()}
        with torch.no_grad():
            result = node.op(*map_leaves(fill, node.args), **kwargs)
        result = result if node.pick is None else result[node.pick]
        if index not in self.per_batch:
            self._known[index] = result
        return result
