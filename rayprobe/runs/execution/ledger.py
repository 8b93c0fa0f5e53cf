"""Knows which chunks have been through which steps, and keeps the folder fit to go on from."""

from collections.abc import Sequence
from dataclasses import replace

from rayprobe.data.sampling import groups
from rayprobe.schema.records import Stage, Step
from rayprobe.store.entries import Part
from rayprobe.store.part_files import PartFiles


class Ledger:
    """A chunk has one number, and one part of that number for each step that it has been through.

    The invariant: a chunk's parts are those of its first few steps, and hold all that its next
    step needs. Stored parts that break it are deleted, and so are done again. An input that met an
    error leaves its chunk, and goes into a new one, in case the error has passed.

    Attributes:
        chunks: The samples of each chunk, by its number.
    """

    def __init__(self, files: PartFiles, steps: Sequence[Step]) -> None:
        self._files = files
        self._steps = steps
        self._steps_with_pending = steps.index(Step(Stage.LAYERS)) + 1  # No later one takes any.
        self._done: dict[int, int] = {}  # How many steps each chunk has been through.
        self.chunks: dict[int, list[int]] = {}
        stored = {step: set(files.numbers(step)) for step in steps}
        for number in sorted(set().union(*stored.values())):
            self._take_up(number, [step for step in steps if number in stored[step]])

    def _take_up(self, number: int, stored: list[Step]) -> None:
        parts = self._sound_parts(number, with_pending=False)
        if len(parts) < self._steps_with_pending:
            parts = self._sound_parts(number, with_pending=True)
        if parts:
            parts = self._without_errors(number, parts)
        for step in reversed(stored):
            if step not in self._steps[: len(parts)]:
                self._files.delete(step, number)
        if parts:
            self.chunks[number] = parts[0].samples
            self._done[number] = len(parts)

    def _sound_parts(self, number: int, with_pending: bool) -> list[Part]:
        """Those of the chunk's first steps, up to one that is missing, damaged or cut short."""
        parts = []
        for step in self._steps:
            part = self._files.read(step, number, with_points=True, with_pending=with_pending)
            if part is None or part.was_stopped or part.lacks_points or part.lacks_pending:
                break
            parts.append(part)
        return parts

    def _without_errors(self, number: int, parts: list[Part]) -> list[Part]:
        """The first part says which inputs a chunk has, so one write takes an input out of it."""
        records = [entry.record for part in parts for entry in part.entries]
        with_errors = {record.sample for record in records if record.error is not None}
        samples = [sample for sample in parts[0].samples if sample not in with_errors]
        if not samples:
            return []
        first = replace(parts[0], samples=samples)
        if samples != parts[0].samples:
            self._files.write(self._steps[0], number, first)
        return [first, *parts[1:]]

    def add_missing(self, samples: Sequence[int], chunk_size: int) -> None:
        """Makes new chunks of the samples that are in none yet, in their order."""
        placed = {sample for chunk in self.chunks.values() for sample in chunk}
        number = 0
        for chunk in groups([sample for sample in samples if sample not in placed], chunk_size):
            while number in self.chunks:
                number += 1
            self.chunks[number] = list(chunk)
            self._done[number] = 0

    def has_done(self, step: Step, number: int) -> bool:
        return self._done[number] > self._steps.index(step)

    def inputs_done(self, step: Step) -> int:
        return sum(
            len(chunk) for number, chunk in self.chunks.items() if self.has_done(step, number)
        )

    def unfinished(self) -> list[int]:
        return [number for number in sorted(self.chunks) if self._done[number] < len(self._steps)]

    def read(self, step: Step, number: int) -> Part:
        with_pending = self._done[number] < self._steps_with_pending
        part = self._files.read(step, number, with_pending=with_pending)
        assert part is not None  # It was read when the ledger was opened, and the folder is locked.
        return part.about(self.chunks[number])

    def write(self, step: Step, number: int, part: Part) -> None:
        assert self._done[number] == self._steps.index(step)
        self._files.write(step, number, part)
        self._done[number] += 1
        if self._done[number] >= self._steps_with_pending:
            for earlier in self._steps[: self._done[number]]:
                self._files.delete_pending(earlier, number)
