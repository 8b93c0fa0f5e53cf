"""Chooses a batch size, and checks that a verified model is the same model at that size."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rayprobe.common.faults import is_out_of_memory, stop_if_of_the_machine
from rayprobe.graph import rules
from rayprobe.graph.devices import free_memory
from rayprobe.graph.logits import Logits
from rayprobe.graph.rules.base import Kind
from rayprobe.graph.verdict import DIFFERS_BY_BATCH, Examination, agree, points_to_check

# Units in a batch's widest layer. Past this a CPU's caches overflow, and larger batches are slower.
_UNITS_PER_BATCH = {"cpu": 3_000_000, "cuda": 100_000_000, "mps": 25_000_000}
_SMALLEST_BATCH = 4
_LARGEST_BATCH = 1024

# A gradient keeps every layer's output, and as much again flows back. Kernels need the other half.
_COPIES_FOR_A_GRADIENT = 2
_SHARE_OF_FREE_MEMORY = 0.5

_VALUES_PER_POOL = 2**26  # A quarter of a gigabyte in float32.
_COPIES_IN_AN_ATTACK = 32  # Of an input: the search over squares holds a few for each proposal.


def suitable_batch(widest: int, device_type: str) -> int:
    """The quickest batch, for a model whose widest layer has this many units."""
    room = _UNITS_PER_BATCH.get(device_type, _UNITS_PER_BATCH["cpu"])
    return max(_SMALLEST_BATCH, _power_of_two_within(room // widest))


def batch_that_fits(units: int, example: Tensor) -> int:
    """The most inputs whose gradients the free memory of the example's device has room for."""
    free = free_memory(example.device)
    if free is None:
        return _LARGEST_BATCH
    bytes_per_input = _COPIES_FOR_A_GRADIENT * units * example.element_size()
    return _power_of_two_within(int(_SHARE_OF_FREE_MEMORY * free) // bytes_per_input)


def suitable_pool(units: int, example: Tensor) -> int:
    """How many inputs an attack may hold at once, over several batches."""
    values_per_input = units + _COPIES_IN_AN_ATTACK * example.numel()
    return _power_of_two_within(_VALUES_PER_POOL // values_per_input)


def _power_of_two_within(most: int) -> int:
    size = 1
    while 2 * size <= min(most, _LARGEST_BATCH):
        size *= 2
    return size


def checked_at_other_sizes(
    found: Examination, logits: Logits, example: Tensor, largest: int
) -> Examination:
    """Takes the graph away from a model that is another function alone or in the largest batch.

    The graph was recorded on two and three inputs, and stands in for the module at every size.
    """
    if found.graph is None:
        return found
    points = points_to_check(example)
    expected, usual_operations = _watched(logits, points)
    for size in (1, largest):
        rows = torch.arange(size) % len(points)
        try:
            seen, operations = _watched(logits, points[rows])
        except Exception as error:
            if is_out_of_memory(error):
                continue  # No batch of this size will get through.
            stop_if_of_the_machine(error)
            if size == 1:
                continue  # As with a stray `squeeze`. The graph has no such trouble.
            return _unverified(found)
        if not agree(expected[rows], seen) or any(map(_bends, operations - usual_operations)):
            return _unverified(found)
    return found


def _unverified(found: Examination) -> Examination:
    reasons = (*found.verdict.reasons, DIFFERS_BY_BATCH)
    verdict = replace(found.verdict, piecewise_linear=False, provable=False, reasons=reasons)
    return Examination(verdict, found.recorded, graph=None)


def _bends(operation: Any) -> bool:
    """Whether an operation could change the logits at other points than those that were tried."""
    if operation.is_view or operation is torch.ops.aten._unsafe_view.default:
        return False
    rule = rules.rule_for(operation)
    return rule is None or rule.kind is not Kind.AFFINE


class _Operations(TorchDispatchMode):
    """Collects the operations that a pass runs, and keeps none of their values."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[Any] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports torch's compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.add(op)
        return op(*args, **(kwargs or {}))


def _watched(logits: Logits, x: Tensor) -> tuple[Tensor, set[Any]]:
    with _Operations() as operations:
        output = logits(x)
    return output, operations.seen
