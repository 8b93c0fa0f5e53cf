"""Analyses the checkpoints of a training run on the same inputs, as they come."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from rayprobe.api.analysis import analyze_into
from rayprobe.api.run import Run
from rayprobe.api.series import set_aside
from rayprobe.common.errors import warn
from rayprobe.common.progress import say
from rayprobe.common.wording import listed
from rayprobe.plugging.fingerprints import weights_hash
from rayprobe.plugging.models import load_model
from rayprobe.results.series_folder import as_facts, checkpoints_in, step_of
from rayprobe.results.training_order import TrainingStep, about_assumed, steps_of
from rayprobe.runs.execution.executors import executor_for
from rayprobe.schema.settings import Preset
from rayprobe.store.folder import INFO, Store

PAGE = "comparison-series.html"


def folder_of(settings: Preset) -> Path | None:
    return Path(settings.out).expanduser() if settings.out else None


def is_begun(settings: Preset) -> bool:
    """Whether `out` holds a series, which even one checkpoint then joins."""
    folder = folder_of(settings)
    if folder is None or (folder / INFO).exists():
        return False
    return bool(checkpoints_in(folder))


def analyze_series(
    plugin: str, name: str | None, paths: Mapping[str, Path], settings: Preset, parent: Path
) -> Iterator[Run]:
    """With `out`, each run lies in a folder of its checkpoint's name there."""
    folder = folder_of(settings)
    earlier = checkpoints_in(folder) if folder else []
    steps = steps_of({*paths, *(store.folder.name for store in earlier)})
    if assumed := about_assumed(steps):
        warn(assumed)
    if absent := [own for own in steps if own not in paths]:
        warn(
            f"{folder} also holds {listed(absent)}, which --weights does not name. "
            f"`rayprobe compare {folder}` compares them all."
        )
    # All at once, so that no two share a step even if this attempt is killed.
    for store in earlier:
        _move_to_step(store, steps[store.folder.name])

    with executor_for(settings) as executor:
        for place, (own, path) in enumerate(paths.items(), 1):
            say(f"{own} ({place} of {len(paths)})", settings.progress)
            model = load_model(plugin, name, path)
            weights = weights_hash(model.module)
            facts = {**model.facts, **as_facts(steps[own]), "checkpoint_hash": weights}
            model = replace(model, name=own, facts=facts)
            out = None
            if folder is not None:
                out = folder / own
                _make_room(folder, own, steps[own], weights)
            label = settings.name and f"{settings.name} {own}"
            run = analyze_into(model, replace(settings, out=out, name=label), parent, executor)
            if folder is not None:
                (folder / PAGE).unlink(missing_ok=True)  # It may predate this run.
            if _move_to_step(run._results.store, steps[own]):
                run = Run(run._results.store)
            yield run


def _move_to_step(store: Store, step: TrainingStep) -> bool:
    """An assumed step moves as the series grows. It says whether this one did."""
    if step_of(store.read_record()) == step:
        return False
    with store.locked():
        record = store.read_record()
        if record.written_as is not None:  # A folder of an earlier format is never rewritten.
            return False
        model = record.model.having(facts={**record.model.facts, **as_facts(step)})
        store.write_record(record.having(model=model))
    return True


def _make_room(folder: Path, name: str, step: TrainingStep, weights: str) -> None:
    """Sets aside a run that this checkpoint's takes the place of."""
    alone = Store(folder)
    if (folder / INFO).exists() and alone.read_record().model.weights_hash == weights:
        _set_aside(alone, folder, name, f"{name} was analysed alone, and now joins a series")

    # Trainers write last.ckpt and best.pt again and again. A numbered file that changes is
    # more likely another training run's, and is refused as any different run is.
    own = Store(folder / name)
    if step.is_assumed and (own.folder / INFO).exists():
        analysed = own.read_record().model.facts.get("checkpoint_hash", weights)
        if analysed != weights:
            _set_aside(own, folder, name, f"{name} has changed since it was analysed")


def _set_aside(store: Store, folder: Path, name: str, reason: str) -> None:
    target = set_aside(store, folder, name)
    warn(f"{reason}, so it is analysed again. Its earlier run is now in {target}.")
