"""The run folder: `run.json`, `rays.csv`, `report.html` and the chunks."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.common.files import PARTIAL_SUFFIX, write_atomically
from rayprobe.store.arrays import BULKY, Arrays, plain, rows_of
from rayprobe.store.migrations import FORMAT, migrated

INFO = "run.json"
TABLE = "rays.csv"
REPORT = "report.html"
CHUNKS = "ladders"
BULK = "points"
PLANES = "planes.json"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so a killed process leaves none behind."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.folder / ".lock")
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise RayprobeError(f"Another process is writing to {self.folder}.") from None
        try:
            for folder in (self.folder, self.folder / CHUNKS, self.folder / BULK):
                for leftover in folder.glob(f".{'?' * 32}{PARTIAL_SUFFIX}"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RayprobeError(
                f"Cannot write to {self.folder}: {error.strerror}. Finished work is kept; once "
                "that is mended, the same command carries on."
            ) from error

    def write(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        with self._writing():
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        return path

    def write_info(self, info: Mapping[str, Any]) -> None:
        self.write(INFO, json.dumps(plain(info), indent=2, allow_nan=False).encode())

    def read_info(self) -> dict[str, Any]:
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
        except (KeyError, TypeError, AttributeError) as error:
            raise RayprobeError(
                f"{path} is damaged: it lacks {error}, or that is of the wrong kind."
            ) from error

    def earlier_run(self, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """The run in this folder, if any. Anything else that is in the way is refused."""
        if not (self.folder / INFO).exists():
            if taken := [name for name in (TABLE, REPORT, CHUNKS) if (self.folder / name).exists()]:
                raise RayprobeError(
                    f"{self.folder} holds {' and '.join(taken)} but no {INFO}. Choose another "
                    "--out."
                )
            return None
        info = self.read_info()
        if "operations" in settings and "operations" not in info["settings"]:
            raise self.different_run(
                "it is from an earlier release, which could not tell if a model's code had changed"
            )
        before = info["settings"]
        now = plain(settings)
        changes = [
            f"{name.replace('_', ' ')}: {_brief(before.get(name))} there, {_brief(value)} now"
            for name, value in now.items()
            if before.get(name) != value and name != "plugin_code"
        ]
        changes += [
            f"{name}: its code or version has changed"
            for name, code in now["plugin_code"].items()
            if before["plugin_code"].get(name, code) != code
        ]
        if changes:
            raise self.different_run(*changes)
        return info

    def different_run(self, *changes: str) -> RayprobeError:
        listed = "".join(f"\n  {change}" for change in changes)
        return RayprobeError(
            f"{self.folder} holds a different run:{listed}\nChoose another --out, or delete it."
        )

    def write_chunk(self, run_id: str, index: int, arrays: Arrays) -> None:
        """The bulky part goes first, so that a chunk that exists is whole."""
        bulky = {name: array for name, array in arrays.items() if name.startswith(BULKY)}
        rest = {name: array for name, array in arrays.items() if name not in bulky}
        parts = {BULK: bulky | {"rows": arrays["rows"]}} if bulky else {}
        for folder, part in (
            parts | {CHUNKS: rest | {"has_points": np.array(bool(bulky))}}
        ).items():
            content = io.BytesIO()
            np.savez(content, key=np.array(f"{run_id}/{index}"), **part)  # type: ignore[arg-type, unused-ignore]
            self.write(chunk_name(index, folder), content.getvalue())

    def is_final(self, run_id: str, index: int) -> bool:
        """A chunk with an error in it is computed again, in case the error has passed."""
        arrays = self.read_chunk(run_id, index)
        if arrays is None or "stopped" in arrays or any("reason" in row for row in rows_of(arrays)):
            return False
        return not arrays.get("has_points") or self.read_chunk(run_id, index, BULK) is not None

    def read_chunk(self, run_id: str, index: int, folder: str = CHUNKS) -> Arrays | None:
        """None if it is missing or damaged. Reading every array checks the archive's checksums."""
        path = self.folder / chunk_name(index, folder)
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
                if zipfile.ZipFile(file).testzip() or arrays.pop("key") != f"{run_id}/{index}":
                    raise ValueError("it belongs elsewhere")
                if "rows" not in arrays:
                    raise ValueError("it has no rows")
        except Exception:  # NumPy and zipfile raise a dozen kinds, by where the damage lies.
            warn(f"{path} is damaged. Running the same analysis recomputes it.")
            return None
        return arrays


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


def chunk_name(index: int, folder: str = CHUNKS) -> str:
    return f"{folder}/{index:05d}.npz"


def _brief(value: Any) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:119]}…"
