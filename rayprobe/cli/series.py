"""Analyses the checkpoints of a training run, on the same inputs."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rayprobe.api.analysis import analyze_into
from rayprobe.api.run import Run
from rayprobe.common.errors import RayprobeError
from rayprobe.common.progress import say
from rayprobe.plugging.models import load_model
from rayprobe.runs.executors import executor_for
from rayprobe.schema.settings import Settings

_NUMBER = re.compile(r"(\d+)")
_STEP = re.compile(r"(?:step|iter(?:ation)?|epoch|checkpoint|ckpt)s?[=_-]?(\d+)", re.IGNORECASE)


def checkpoints(patterns: Sequence[str]) -> list[Path]:
    """In natural order, so that step 900 comes before step 1000."""
    found = {path for text in patterns for path in _matches(Path(text).expanduser())}
    return sorted(found, key=_natural_order)


def _matches(pattern: Path) -> list[Path]:
    if pattern.exists():  # Its name may hold brackets that are no pattern.
        return [pattern]
    matches = glob.glob(str(pattern), recursive=True)
    if not matches:
        raise RayprobeError(f"There is no weights file {pattern}.")
    return list(map(Path, matches))


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in _NUMBER.split(str(path))]


def _names(paths: Sequence[Path]) -> list[str]:
    """The least of each path's end that tells it from the others."""
    parts = [
        path.resolve().with_suffix("").parts if path.is_file() else path.resolve().parts
        for path in paths
    ]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["-".join(one[-depth:]) for one in parts]
        if len(set(names)) == len(paths):
            return names
    return [f"{place}-{path.name}" for place, path in enumerate(paths, 1)]


def _steps(names: Sequence[str]) -> list[int]:
    """The numbers in the names, if some place in them rises through the series; or else 1, 2, …"""
    for pattern, place in ((_STEP, -1), (_STEP, 0), (_NUMBER, -1), (_NUMBER, 0)):
        numbers = [int(found[place]) for name in names if (found := pattern.findall(name))]
        if len(numbers) == len(names) and numbers == sorted(set(numbers)):
            return numbers
    return list(range(1, len(names) + 1))


def analyze_series(
    plugin: str, name: str | None, paths: Sequence[Path], settings: Settings, parent: Path
) -> Iterator[Run]:
    """With `out`, each run lies in a folder of its checkpoint's name there."""
    names = _names(paths)
    with executor_for(settings) as executor:
        for place, (path, own, step) in enumerate(zip(paths, names, _steps(names), strict=True), 1):
            say(f"{own} ({place} of {len(paths)})", settings.progress)
            model = load_model(plugin, name, path)
            model = replace(model, name=own, facts={**model.facts, "step": step})
            out = settings.out and Path(settings.out, own)
            yield analyze_into(model, replace(settings, out=out), parent, executor)
