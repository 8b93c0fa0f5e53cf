"""The parts of a run since format 3: up to three archives for each step and chunk."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rayprobe.common.doubts import Doubt
from rayprobe.schema.base import Record
from rayprobe.schema.records import StageRecord, Step
from rayprobe.schema.run import RunRecord
from rayprobe.store import archives
from rayprobe.store.entries import Arrays, Entry, Part
from rayprobe.store.migrations import migrated_part

STAGES = "stages"
POINTS = "points"
PENDING = "pending"
FOLDERS = (STAGES, POINTS, PENDING)


class _Contents(Record):
    """What a part's first archive says in JSON, beside its arrays."""

    samples: list[int]
    records: list[Annotated[StageRecord, Field(discriminator="kind")]]
    doubts: list[Doubt]
    was_stopped: bool
    has_points: bool
    has_pending: bool


class PartFiles:
    """Reads and writes `Parts`. `write_file` takes a name within the run's `folder`."""

    def __init__(
        self, folder: Path, run: RunRecord, write_file: Callable[[str, bytes], object]
    ) -> None:
        self._folder = folder
        self._run = run
        self._write_file = write_file

    def numbers(self, step: Step) -> list[int]:
        names = [path.stem for path in (self._folder / STAGES / str(step)).glob("*.npz")]
        return sorted(int(name) for name in names if name.isdecimal())

    def write(self, step: Step, number: int, part: Part) -> None:
        """The first archive goes last, so that a part that exists is whole."""
        points = archives.packed([entry.points for entry in part.entries])
        pending = archives.packed([entry.pending for entry in part.entries])
        contents = _Contents(
            samples=part.samples,
            records=[entry.record for entry in part.entries],
            doubts=part.doubts,
            was_stopped=part.was_stopped,
            has_points=bool(points),
            has_pending=bool(pending),
        )
        arrays = archives.packed([entry.arrays for entry in part.entries])
        # Python's own JSON keeps infinity and NaN, which margins need.
        arrays["contents"] = archives.text_as_array(json.dumps(contents.model_dump()))
        for kind, members in ((POINTS, points), (PENDING, pending), (STAGES, arrays)):
            if members:
                content = archives.as_archive(self._key(step, number), members)
                self._write_file(_name(kind, step, number), content)

    def read(
        self, step: Step, number: int, *, with_points: bool = False, with_pending: bool = False
    ) -> Part | None:
        arrays = self._archive(STAGES, step, number)
        if arrays is None:
            return None
        try:
            stored = json.loads(arrays["contents"].tobytes())
            contents = _Contents.model_validate(migrated_part(stored, self._run))
        except (KeyError, ValueError):
            archives.warn_of_damage(self._folder / _name(STAGES, step, number))
            return None

        points: Arrays | None = {}
        if with_points and contents.has_points:
            points = self._archive(POINTS, step, number)
        pending: Arrays | None = {}
        if with_pending and contents.has_pending:
            pending = self._archive(PENDING, step, number)
        count = len(contents.records)
        entries = map(
            Entry,
            contents.records,
            archives.unpacked(arrays, count),
            archives.unpacked(points or {}, count),
            archives.unpacked(pending or {}, count),
        )
        return Part(
            contents.samples,
            list(entries),
            contents.doubts,
            contents.was_stopped,
            lacks_points=points is None,
            lacks_pending=pending is None,
        )

    def delete(self, step: Step, number: int) -> None:
        for kind in FOLDERS:
            (self._folder / _name(kind, step, number)).unlink(missing_ok=True)

    def delete_pending(self, step: Step, number: int) -> None:
        path = self._folder / _name(PENDING, step, number)
        path.unlink(missing_ok=True)
        with suppress(OSError):  # They go with their last file.
            path.parent.rmdir()
            path.parent.parent.rmdir()

    def _archive(self, kind: str, step: Step, number: int) -> Arrays | None:
        path = self._folder / _name(kind, step, number)
        return archives.read_archive(path, self._key(step, number))

    def _key(self, step: Step, number: int) -> str:
        return f"{self._run.id}/{step}/{number}"


def _name(kind: str, step: Step, number: int) -> str:
    return f"{kind}/{step}/{number:05d}.npz"
