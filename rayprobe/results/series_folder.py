"""The folder of a series, which holds a run folder for each checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rayprobe.results.reading import Results
from rayprobe.results.training_order import TrainingStep
from rayprobe.schema.run import RunRecord
from rayprobe.store.folder import INFO, Store


def step_of(record: RunRecord) -> TrainingStep | None:
    """`None` for a run that belongs to no series."""
    facts = record.model.facts
    if not isinstance(facts.get("step"), int):
        return None
    return TrainingStep(facts["step"], bool(facts.get("step_is_assumed")))


def is_series(runs: Mapping[str, Results]) -> bool:
    return all(step_of(run.record) for run in runs.values())


def steps_of(runs: Mapping[str, Results]) -> dict[str, TrainingStep]:
    """Runs that have no training steps of their own are numbered in their order."""
    steps = {name: step for name, run in runs.items() if (step := step_of(run.record))}
    if len({step.number for step in steps.values()}) == len(runs):
        return steps
    return {name: TrainingStep(place, True) for place, name in enumerate(runs, 1)}


def as_facts(step: TrainingStep) -> dict[str, Any]:
    """What `step_of` reads."""
    return {"step": step.number, "step_is_assumed": step.is_assumed}


def runs_in(folder: Path) -> list[Store]:
    """The run folders that lie directly in `folder`."""
    return [Store(path.parent) for path in sorted(folder.glob(f"*/{INFO}"))]


def checkpoints_in(folder: Path) -> list[Store]:
    """Those of its runs that belong to a series."""
    return [store for store in runs_in(folder) if step_of(store.read_record()) is not None]


def in_order(folder: Path) -> list[Store]:
    """The run in `folder`, or else those that lie in it, with any checkpoints by their steps."""
    inner = runs_in(folder)
    if (folder / INFO).exists() or not inner:
        return [Store(folder)]

    def place(store: Store) -> int:
        step = step_of(store.read_record())
        return 0 if step is None else step.number

    return sorted(inner, key=place)
