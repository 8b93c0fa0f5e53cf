"""Finds the checkpoints that `--weights` names, and gives each a name."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from rayprobe.common.errors import RayprobeError
from rayprobe.results.training_order import steps_of

# A trainer that makes a folder for each checkpoint gives every file one of these names.
_GENERIC_NAMES = ("model", "pytorch_model", "adapter_model", "weights", "state_dict", "checkpoint")


def checkpoints(patterns: Sequence[str]) -> dict[str, Path]:
    """By name, in the order of training."""
    found = [path for text in patterns for path in _matches(Path(text).expanduser())]
    # A link such as last.ckpt gives way to the file that it points at.
    distinct: dict[Path, Path] = {}
    for path in sorted(found, key=lambda path: (path.is_symlink(), path)):
        distinct.setdefault(path.resolve(), path)
    paths = list(distinct.values())
    by_name = dict(zip(_names(paths), paths, strict=True))
    return {name: by_name[name] for name in steps_of(by_name)}


def is_pattern(text: str) -> bool:
    """A file's name may hold brackets that are no pattern."""
    return not Path(text).expanduser().exists()


def _matches(pattern: Path) -> list[Path]:
    if pattern.exists():
        return [pattern]
    matches = glob.glob(str(pattern), recursive=True)
    if not matches:
        raise RayprobeError(f"There is no weights file {pattern}.")
    return list(map(Path, matches))


def _names(paths: Sequence[Path]) -> list[str]:
    """The least of each path's end that tells it from the others, and from those still to come."""
    whole = [Path(os.path.abspath(path)) for path in paths]
    without_suffixes = [path.with_suffix("") if path.is_file() else path for path in whole]
    least = 2 if all(path.name in _GENERIC_NAMES for path in without_suffixes) else 1
    for candidates in (without_suffixes, whole):
        parts = [path.parts[1:] for path in candidates]
        for depth in range(least, max(map(len, parts), default=0) + 1):
            names = ["-".join(one[-depth:]) for one in parts]
            if len(set(names)) == len(paths):
                return names
    return [f"{place}-{path.name}" for place, path in enumerate(paths, 1)]
