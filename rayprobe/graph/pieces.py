"""Lists every linear piece of a line through a verified model (ExactLine).

It shares no arithmetic with the bounds, so the tests use it as the proof's oracle.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.nodes import PerBatch
from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Call, Switching
from rayprobe.graph.steps import Step

_APART = 1e-11  # Nearer breakpoints, relative to the line's length, are one.
_BATCH = 64


def breakpoints(
    program: Program, point: Callable[[Tensor], Tensor], ends: Tensor, limit: int, batch_size: int
) -> Tensor:
    """Every ε at which a unit switches, given `ends`, between which `point` is linear in ε."""
    eps = ends
    apart = _APART * float(ends[-1])
    for step in program.steps:
        if not isinstance(step.rule, Switching):
            continue
        # The earlier steps have been split out, so this one's input is linear on every cell.
        reader = _Reader(program, step, point, min(batch_size, _BATCH))
        known = eps
        cells = torch.stack([eps[:-1], eps[1:]], 1)
        while len(cells):
            found = _distinct(reader.switches(cells, apart), apart)
            eps = torch.cat([eps, found]).sort().values
            if len(eps) > limit:
                raise RayprobeError(f"The ray has more than {limit:,} linear pieces.")
            cells = torch.stack([eps[:-1], eps[1:]], 1)
            cells = cells[torch.isin(cells, found).any(1)]
        # Where a maximum's first and last winners meet, a third may be on top.
        real = torch.isin(eps, known)
        real[1:-1] |= reader.pattern_changes((eps[:-1] + eps[1:]) / 2)
        eps = eps[real]
    return eps


def _distinct(values: Tensor, apart: float) -> Tensor:
    values = values.sort().values
    return values[values.diff(prepend=values.new_tensor([-torch.inf])) > apart]


class _Reader:
    """Evaluates the input of one switching step at chosen values of ε."""

    def __init__(
        self, program: Program, step: Step, point: Callable[[Tensor], Tensor], batch_size: int
    ) -> None:
        self._program = program
        self._step = step
        self._point = point
        self._rule: Switching = step.rule
        # Where the batch is not the output's first axis, rows are told apart by going one by one.
        self._batch = batch_size if step.node.shape[0] == PerBatch(1, 0) else 1

    def _input(self, eps: Tensor) -> tuple[Call, Tensor]:
        program = self._program
        earlier = (step for step in program.steps if step.index < self._step.index)
        values = program.walk({0: program.cast(self._point(eps))}, len(eps), program.run, earlier)
        call = program.call(self._step, values, len(eps))
        return call, call.args[0].value

    def switches(self, cells: Tensor, apart: float) -> Tensor:
        found = [cells.new_empty(0)]
        for batch in cells.split(self._batch):
            (call, start) = self._input(batch[:, 0])
            (_, end) = self._input(batch[:, 1])
            for fractions in self._rule.switches(call, start, end):
                eps = batch[:, :1].lerp(batch[:, 1:], fractions.reshape(len(batch), -1).cpu())
                found.append(eps[(eps > batch[:, :1] + apart) & (eps < batch[:, 1:] - apart)])
        return torch.cat(found)

    def pattern_changes(self, eps: Tensor) -> Tensor:
        """For each pair of neighbours in `eps`, whether any unit is on another piece."""
        changes = []
        previous = None
        for batch in eps.split(self._batch):
            patterns = self._rule.pattern(*self._input(batch)).reshape(len(batch), -1)
            if previous is not None:
                patterns = torch.cat([previous, patterns])
            changes.append((patterns[1:] != patterns[:-1]).any(1).cpu())
            previous = patterns[-1:]
        return torch.cat(changes)
