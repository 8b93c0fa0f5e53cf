"""The folder of a series, which holds a run folder for each checkpoint."""

from pathlib import Path
from typing import Any

from rayprobe.results.training_order import TrainingStep
from rayprobe.schema.run import RunRecord
from rayprobe.store.folder import INFO, Store


def step_of(record: RunRecord) -> TrainingStep | None:
    """`None` for a run that belongs to no series."""
    facts = record.model.facts
    if not isinstance(facts.get("step"), int):
        return None
    return TrainingStep(facts["step"], bool(facts.get("step_is_assumed")))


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
