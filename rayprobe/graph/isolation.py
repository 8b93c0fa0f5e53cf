"""Keeps one failing input, or a batch too large for memory, from ending a run."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rayprobe.common.faults import PassingFault, stop_if_of_the_machine
from rayprobe.graph.network import Network

Item = TypeVar("Item")
Result = TypeVar("Result")


def isolated(
    network: Network,
    work: Callable[[Sequence[Item]], Result],
    items: Sequence[Item],
    control: Callable[[], object] | None = None,
) -> Iterator[tuple[Sequence[Item], Result | Exception]]:
    """Runs `work` on all `items`, or on halves of them until each error belongs to one item.

    An error is the item's own only if it is not of the machine, if the model still works on its
    example, if `control` (which has worked before) still works, and if it then comes back.
    """
    if not items:
        return
    result = _attempt(work, items)
    if not isinstance(result, Exception):
        yield items, result
    elif len(items) > 1:
        yield from isolated(network, work, items[: len(items) // 2], control)
        yield from isolated(network, work, items[len(items) // 2 :], control)
    else:
        stop_if_of_the_machine(result)
        try:
            network.logits(network.example[None])
            if control:
                control()
        except Exception as error:
            raise PassingFault.of(error) from error
        result = _attempt(work, items)
        if isinstance(result, Exception):
            stop_if_of_the_machine(result)
        yield items, result


def _attempt(work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> Result | Exception:
    try:
        return work(items)
    except PassingFault:
        raise
    except Exception as error:
        return error.with_traceback(None)  # The traceback would keep the batch's memory.
