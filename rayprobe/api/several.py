"""Runs several models on the same inputs, one after another, and ranks them."""

import gc
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rayprobe.api.run import Run
from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.progress import say
from rayprobe.plugging.interfaces import Model
from rayprobe.runs.execution.executors import Executor, executor_for
from rayprobe.schema.settings import Preset
from rayprobe.store.folder import INFO

Loader = Callable[[], Model]
Runner = Callable[[Model, Preset, Executor], Run]


@dataclass
class Field:
    """By name, the runs of the models that ran, and why each other did not."""

    runs: dict[str, Run] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def distinct(names: Iterable[str]) -> list[str]:
    """A name that would share a folder with an earlier one gets a number."""
    found: dict[str, str] = {}
    for name in names:
        own = name
        number = 1
        while _folder_name(own).lower() in found:
            number += 1
            own = f"{name} ({number})"
        found[_folder_name(own).lower()] = own
    return list(found.values())


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.") or "model"


def run_each(loaders: Mapping[str, Loader], settings: Preset, runner: Runner) -> Field:
    """With `out`, each run lies in a folder of its name there. One model is in memory at a time."""
    folder = Path(settings.out).expanduser() if settings.out else None
    if folder is not None and (folder / INFO).exists():
        raise RayprobeError(
            f"{folder} holds the run of one model. Choose another --out for several."
        )
    found = Field()
    with executor_for(settings) as executor:
        for place, (name, load) in enumerate(loaders.items(), 1):
            say(f"{name} ({place} of {len(loaders)})", settings.progress)
            out = None if folder is None else folder / _folder_name(name)
            try:
                found.runs[name] = runner(load(), replace(settings, out=out, name=name), executor)
            except Exception as error:
                found.failures[name] = describe(error)
                warn(f"{name} is left out: {describe(error)}")
            gc.collect()  # A module's graph and hooks refer to one another.
    if not found.runs:
        name, reason = next(iter(found.failures.items()))
        raise RayprobeError(f"No model could be run. {name}: {reason}")
    return found
