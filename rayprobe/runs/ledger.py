"""Knows which chunks have been through which stages, and keeps the folder fit to go on from."""

from collections.abc import Sequence

from rayprobe.data.sampling import groups
from rayprobe.schema.records import Stage
from rayprobe.store.entries import Part
from rayprobe.store.part_files import PartFiles


class Ledger:
    """A chunk has one number, and one part of that number for each stage that it has been through.

    The invariant: a chunk's parts are those of its first few stages, and hold all that its next
    stage needs. A stored chunk of which that is not true is deleted, and so is done again.

    Attributes:
        chunks: The samples of each chunk, by its number.
    """

    def __init__(self, files: PartFiles, stages: Sequence[Stage]) -> None:
        self._files = files
        self._stages = stages
        self._done: dict[int, int] = {}  # How many stages each chunk has been through.
        self.chunks: dict[int, list[int]] = {}
        stored = {stage: set(files.numbers(stage)) for stage in stages}
        for number in sorted(set().union(*stored.values())):
            self._take_up(number, [stage for stage in stages if number in stored[stage]])

    def _take_up(self, number: int, stored: list[Stage]) -> None:
        is_finished = len(stored) == len(self._stages)
        parts = [
            self._files.read(stage, number, with_points=True, with_pending=not is_finished)
            for stage in stored
        ]
        sound = [part for part in parts if part is not None and _is_final(part)]
        if stored == list(self._stages[: len(sound)]):
            self.chunks[number] = sound[0].samples
            self._done[number] = len(sound)
        else:
            for stage in reversed(stored):
                self._files.delete(stage, number)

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
        part = self._files.read(stage, number, with_pending=True)
        assert part is not None  # It was read when the ledger was opened, and the folder is locked.
        return part

    def write(self, stage: Stage, number: int, part: Part) -> None:
        assert self._done[number] == self._stages.index(stage)
        self._files.write(stage, number, part)
        self._done[number] += 1
        if self._done[number] == len(self._stages):
            for earlier in self._stages:
                self._files.delete_pending(earlier, number)


def _is_final(part: Part) -> bool:
    """A part with an error in it is computed again, in case the error has passed."""
    if part.was_stopped or part.lacks_points or part.lacks_pending:
        return False
    return all(entry.record.error is None for entry in part.entries)
