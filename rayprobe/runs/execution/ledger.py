"""Knows which chunks have been through which stages, and keeps the folder fit to go on from."""

from collections.abc import Sequence
from dataclasses import replace

from rayprobe.data.sampling import groups
from rayprobe.schema.records import Stage
from rayprobe.store.entries import Part
from rayprobe.store.part_files import PartFiles


class Ledger:
    """A chunk has one number, and one part of that number for each stage that it has been through.

    The invariant: a chunk's parts are those of its first few stages, and hold all that its next
    stage needs. Stored parts that break it are deleted, and so are done again. An input that met an
    error leaves its chunk, and goes into a new one, in case the error has passed.

    Attributes:
        chunks: The samples of each chunk, by its number.
    """

    def __init__(self, files: PartFiles, stages: Sequence[Stage]) -> None:
        self._files = files
        self._stages = stages
        self._stages_with_pending = stages.index(Stage.LAYERS) + 1  # No later one takes any.
        self._done: dict[int, int] = {}  # How many stages each chunk has been through.
        self.chunks: dict[int, list[int]] = {}
        stored = {stage: set(files.numbers(stage)) for stage in stages}
        for number in sorted(set().union(*stored.values())):
            self._take_up(number, [stage for stage in stages if number in stored[stage]])

    def _take_up(self, number: int, stored: list[Stage]) -> None:
        parts = self._sound_parts(number, with_pending=False)
        if len(parts) < self._stages_with_pending:
            parts = self._sound_parts(number, with_pending=True)
        if parts:
            parts = self._without_errors(number, parts)
        for stage in reversed(stored):
            if stage not in self._stages[: len(parts)]:
                self._files.delete(stage, number)
        if parts:
            self.chunks[number] = parts[0].samples
            self._done[number] = len(parts)

    def _sound_parts(self, number: int, with_pending: bool) -> list[Part]:
        """Those of the chunk's first stages, up to one that is missing, damaged or cut short."""
        parts = []
        for stage in self._stages:
            part = self._files.read(stage, number, with_points=True, with_pending=with_pending)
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
            self._files.write(self._stages[0], number, first)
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

    def has_done(self, stage: Stage, number: int) -> bool:
        return self._done[number] > self._stages.index(stage)

    def inputs_done(self, stage: Stage) -> int:
        return sum(
            len(chunk) for number, chunk in self.chunks.items() if self.has_done(stage, number)
        )

    def unfinished(self) -> list[int]:
        return [number for number in sorted(self.chunks) if self._done[number] < len(self._stages)]

    def read(self, stage: Stage, number: int) -> Part:
        with_pending = self._done[number] < self._stages_with_pending
        part = self._files.read(stage, number, with_pending=with_pending)
        assert part is not None  # It was read when the ledger was opened, and the folder is locked.
        return part.about(self.chunks[number])

    def write(self, stage: Stage, number: int, part: Part) -> None:
        assert self._done[number] == self._stages.index(stage)
        self._files.write(stage, number, part)
        self._done[number] += 1
        if self._done[number] == self._stages_with_pending:
            for earlier in self._stages:
                self._files.delete_pending(earlier, number)
