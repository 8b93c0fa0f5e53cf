"""The parts of a run in today's format: up to three archives for each stage and chunk."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rayprobe.schema.base import Record
from rayprobe.schema.records import Stage, StageRecord
from rayprobe.store import archives
from rayprobe.store.entries import Arrays, Entry, Part

STAGES = "stages"
POINTS = "points"
PENDING = "pending"
FOLDERS = (STAGES, POINTS, PENDING)


class _Contents(Record):
    """What a part's first archive says in JSON, beside its arrays."""

    samples: list[int]
    records: list[Annotated[StageRecord, Field(discriminator="kind")]]
    warnings: list[str]
    was_stopped: bool
    has_points: bool
    has_pending: bool


class PartFiles:
    """Reads and writes `Parts`. `write_file` takes a name within the run's `folder`."""

    def __init__(
        self, folder: Path, run_id: str, write_file: Callable[[str, bytes], object]
    ) -> None:
        self._folder = folder
        self._run_id = run_id
        self._write_file = write_file

    def numbers(self, stage: Stage) -> list[int]:
        names = [path.stem for path in (self._folder / STAGES / stage).glob("*.npz")]
        return sorted(int(name) for name in names if name.isdecimal())

    def write(self, stage: Stage, number: int, part: Part) -> None:
        """The first archive goes last, so that a part that exists is whole."""
        points = archives.packed([entry.points for entry in part.entries])
        pending = archives.packed([entry.pending for entry in part.entries])
        contents = _Contents(
            samples=part.samples,
            records=[entry.record for entry in part.entries],
            warnings=part.warnings,
            was_stopped=part.was_stopped,
            has_points=bool(points),
            has_pending=bool(pending),
        )
        arrays = archives.packed([entry.arrays for entry in part.entries])
        # Python's own JSON keeps infinity and NaN, which margins need.
        arrays["contents"] = archives.text_as_array(json.dumps(contents.model_dump()))
        for kind, members in ((POINTS, points), (PENDING, pending), (STAGES, arrays)):
            if members:
                content = archives.as_archive(self._key(stage, number), members)
                self._write_file(_name(kind, stage, number), content)

    def read(
        self, stage: Stage, number: int, *, with_points: bool = False, with_pending: bool = False
    ) -> Part | None:
        arrays = self._archive(STAGES, stage, number)
        if arrays is None:
            return None
        try:
            contents = _Contents.model_validate(json.loads(arrays["contents"].tobytes()))
        except (KeyError, ValueError):
            archives.warn_of_damage(self._folder / _name(STAGES, stage, number))
            return None

        points: Arrays | None = {}
        if with_points and contents.has_points:
            points = self._archive(POINTS, stage, number)
        pending: Arrays | None = {}
        if with_pending and contents.has_pending:
            pending = self._archive(PENDING, stage, number)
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
            contents.warnings,
            contents.was_stopped,
            lacks_points=points is None,
            lacks_pending=pending is None,
        )

    def delete(self, stage: Stage, number: int) -> None:
        for kind in FOLDERS:
            (self._folder / _name(kind, stage, number)).unlink(missing_ok=True)

    def delete_pending(self, stage: Stage, number: int) -> None:
        path = self._folder / _name(PENDING, stage, number)
        path.unlink(missing_ok=True)
        with suppress(OSError):  # They go with their last file.
            path.parent.rmdir()
            path.parent.parent.rmdir()

    def _archive(self, kind: str, stage: Stage, number: int) -> Arrays | None:
        path = self._folder / _name(kind, stage, number)
        return archives.read_archive(path, self._key(stage, number))

    def _key(self, stage: Stage, number: int) -> str:
        return f"{self._run_id}/{stage}/{number}"


def _name(kind: str, stage: Stage, number: int) -> str:
    return f"{kind}/{stage}/{number:05d}.npz"
