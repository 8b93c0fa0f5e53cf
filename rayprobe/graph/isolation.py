"""Keeps one failing input, or a batch too large for memory, from ending a run."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from rayprobe.errors import warn
from rayprobe.graph.network import Network

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_out_of_memory(error: Exception) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    text = str(error).lower()
    named = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return named or "out of memory" in text or "can't allocate memory" in text


def isolated(
    network: Network, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]
) -> Iterator[tuple[Sequence[Item], Result | Exception]]:
    """Runs `work` on all `items`, or on halves of them until each error belongs to one item."""
    if not items:
        return
    try:
        result: Result | Exception = work(items)
    except Exception as error:
        result = error.with_traceback(None)  # The traceback would keep the batch's memory.
    if isinstance(result, Exception) and is_out_of_memory(result) and network.batch_size > 1:
        network.batch_size //= 2
        network.group_size = min(network.group_size, network.batch_size)
        warn(f"Out of memory; going on with batches of {network.batch_size}.")
        yield from isolated(network, work, items)
    elif isinstance(result, Exception) and len(items) > 1:
        yield from isolated(network, work, items[: len(items) // 2])
        yield from isolated(network, work, items[len(items) // 2 :])
    else:
        yield items, result
