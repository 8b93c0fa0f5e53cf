"""The run folder: its lock, `run.json`, and the files that lie beside it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from numpy.typing import NDArray
from pydantic import ValidationError

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.common.faults import PassingFault
from rayprobe.common.files import PARTIAL_SUFFIX, write_atomically
from rayprobe.schema.base import plain
from rayprobe.schema.records import PlaneRecord, Planes
from rayprobe.schema.run import FORMAT, Identity, RunRecord
from rayprobe.store import archives
from rayprobe.store.entries import Arrays, Parts
from rayprobe.store.migrations import migrated
from rayprobe.store.old_chunks import CHUNKS, OldChunks, without_proofs
from rayprobe.store.part_files import FOLDERS, STAGES, PartFiles
from rayprobe.zoo.heads import HEAD_FILE

INFO = "run.json"
TABLE = "rays.csv"
REPORT = "report.html"
PLANES = "planes.json"
HELD_OUT = "held-out.npz"
FRAMES = "frames.npz"
_LOCK = ".lock"
_PARTIAL_FILES = f".{'?' * 32}{PARTIAL_SUFFIX}"
_LONGEST_VALUE = 120


class Store:
    """One run folder. Every file in it is written whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so a killed process leaves none behind."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / _LOCK)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise RayprobeError(f"Another process is writing to {self.folder}.") from None
        try:
            for pattern in (_PARTIAL_FILES, *(f"{name}/*/{_PARTIAL_FILES}" for name in FOLDERS)):
                for leftover in self.folder.glob(pattern):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PassingFault(f"Cannot write to {self.folder}: {error.strerror}.") from error

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)

    def write_record(self, record: RunRecord) -> None:
        self.write(INFO, json.dumps(as_info(record), indent=2, allow_nan=False).encode())

    def read_record(self) -> RunRecord:
        """In today's format, whichever it was written in."""
        path = self.folder / INFO
        try:
            info = json.loads(path.read_bytes())
        except OSError as error:
            raise RayprobeError(
                f"{self.folder} is not a run folder: {INFO}: {error.strerror}."
            ) from error
        except ValueError as error:
            raise RayprobeError(f"{path} is damaged: {error}") from error

        version = info.get("format") if isinstance(info, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise RayprobeError(
                f"{self.folder} is in format {version}, written by a newer rayprobe; this one "
                f"reads up to format {FORMAT}. Upgrade rayprobe to open it."
            )
        if version not in range(1, FORMAT + 1):
            raise RayprobeError(f"{path} was not written by rayprobe, or is damaged.")
        try:
            return migrated(info)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise RayprobeError(f"{path} is damaged, at {where}: {first['msg']}.") from error
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise RayprobeError(
                f"{path} is damaged: it lacks {error}, or that is of the wrong kind."
            ) from error

    def parts(self, record: RunRecord) -> Parts:
        """The stages' results, to read."""
        if record.has_flat_chunks:
            return OldChunks(self.folder, record)
        return self.part_files(record)

    def part_files(self, record: RunRecord) -> PartFiles:
        """The stages' results of a run that has stages, to read and write."""
        return PartFiles(self.folder, record, self.write)

    def write_planes(self, record: RunRecord, planes: list[PlaneRecord]) -> None:
        self.write(PLANES, json.dumps(plain(Planes(id=record.id, planes=planes))).encode())

    def delete_planes(self) -> None:
        with self._writing():
            (self.folder / PLANES).unlink(missing_ok=True)

    def read_planes(self, record: RunRecord) -> list[PlaneRecord] | None:
        """`None` if this run has none stored, or if they are damaged."""
        path = self.folder / PLANES
        if not path.exists():
            return None
        try:
            stored = Planes.model_validate_json(path.read_bytes())
        except (OSError, ValidationError):
            warn(
                f"{path} is damaged, so its planes are left out. The command that made the run "
                "maps them again."
            )
            return None
        if stored.id != record.id:
            return None
        if record.has_flat_chunks:
            return list(map(without_proofs, stored.planes))
        return stored.planes

    def write_held_out(self, record: RunRecord, scores: NDArray[Any]) -> None:
        """The probes' scores on clean inputs, which a resumed run would otherwise measure again."""
        self.write(HELD_OUT, archives.as_archive(record.id, {"scores": scores}))

    def read_held_out(self, record: RunRecord) -> NDArray[Any] | None:
        arrays = archives.read_archive(self.folder / HELD_OUT, record.id)
        return None if arrays is None else arrays.get("scores")

    def write_frames(self, record: RunRecord, frames: Arrays) -> None:
        """The corrupted inputs that the explorer shows."""
        self.write(FRAMES, archives.as_archive(record.id, frames))

    def read_frames(self, record: RunRecord) -> Arrays:
        return archives.read_archive(self.folder / FRAMES, record.id) or {}

    def same_run(self, identity: Identity) -> RunRecord | None:
        """The run in this folder, if there is one. Anything else that is in the way is refused.

        It may have other attacks and budgets, since a run takes more of those.
        """
        if not (self.folder / INFO).exists():
            ours = TABLE, REPORT, STAGES, CHUNKS
            if taken := [name for name in ours if (self.folder / name).exists()]:
                raise RayprobeError(
                    f"{self.folder} holds {' and '.join(taken)} but no {INFO}. Choose another "
                    "--out."
                )
            return None
        record = self.read_record()
        if changes := _changes(record.settings, identity):
            raise self.different_run(*changes)
        return record

    def how_to_carry_on(self) -> str:
        """For a run that has stopped."""
        return (
            f"Finished work is kept in {self.folder}. The same command carries on from there; in "
            "Python, give that folder as `out`."
        )

    def different_run(self, *changes: str) -> RayprobeError:
        listed = "".join(f"\n  {change}" for change in changes)
        return RayprobeError(
            f"{self.folder} holds a different run:{listed}\nChoose another --out, or delete it."
        )

    def copy_to(self, target: "Store", also: list[str]) -> None:
        """Copies the run's own files as they are, and those named in `also`."""
        own_parts = self._part_names()
        for name in [INFO, PLANES, HELD_OUT, FRAMES, HEAD_FILE, *also, *own_parts]:
            if (self.folder / name).exists():
                target.write(name, (self.folder / name).read_bytes())
        # The same run may lie there in other chunks, whose inputs would then count twice.
        for name in set(target._part_names()) - set(own_parts):
            (target.folder / name).unlink()

    def _part_names(self) -> list[str]:
        paths = [
            path for name in (*FOLDERS, CHUNKS) for path in self.folder.glob(f"{name}/**/*.npz")
        ]
        return sorted(str(path.relative_to(self.folder)) for path in paths)


def as_info(record: RunRecord) -> dict[str, Any]:
    """The record as the dictionary that `run.json` holds."""
    info = plain(record)
    if record.written_as is None:
        del info["written_as"]
    return info


def _changes(stored: Identity, wanted: Identity) -> list[str]:
    before = stored.by_key()
    changes = []
    for key, value in wanted.by_key().items():
        if key not in ("plugin_code", "isotropic", "at") and before.get(key) != value:
            name = key.replace("_", " ")
            changes.append(f"{name}: {_brief(before.get(key))} there, {_brief(value)} now")
    for name, code in wanted.plugin_code.items():
        if stored.plugin_code.get(name, code) != code:
            changes.append(f"{name}: its code, version or options have changed")
    return changes


def _brief(value: Any) -> str:
    if value is None:
        return "not set"
    text = json.dumps(value, ensure_ascii=False)
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[: _LONGEST_VALUE - 1]}…"


def write_report(path: Path, content: bytes) -> Path:
    path = path.expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise RayprobeError(f"A report's name must end in .html, and {path} does not.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise RayprobeError(f"Cannot write {path}: {error.strerror}.") from error
    return path
