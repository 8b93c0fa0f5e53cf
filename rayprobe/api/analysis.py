"""The whole analysis, from a model and data to a run."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from rayprobe.api.comparison import Comparison, ranked
from rayprobe.api.run import Run, finish
from rayprobe.api.several import distinct, run_each
from rayprobe.common.errors import RayprobeError, warn
from rayprobe.graph.devices import cpu_by_default
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.runs.execution.executors import Executor
from rayprobe.runs.study import executed
from rayprobe.schema.options import with_options_as_arguments
from rayprobe.schema.settings import Evaluation, Preset, Settings, Stress

Subject = nn.Module | Model | Mapping[str, nn.Module | Model | Callable[[], nn.Module | Model]]


@with_options_as_arguments(Settings)
def analyze(module: Subject, settings: Settings) -> Any:
    """Follows rays from a sample of inputs, and reads every layer along them.

    `module` is any classifier, or what `load_model` gives; it is left as it was found. `data` is a
    path, a batch of inputs, `(inputs, labels)`, a `Dataset`, a `Split` or a `Data`. Tensors are
    taken as they are, in the model's units.

    It returns a `Run`. For a dictionary of names and models it returns a `Comparison`, with a
    leaderboard. A value may then be a function that loads its model when that one's turn comes.

    A direction, attack, probe or `features` is a name, `"name:key=value"`, an object, or a pair of
    one of those and a dict of options. A direction may also be a tensor, in the shape of one input
    or of all the data, and `directions` a dictionary from names to any of these.

    The other arguments are the command line's options. `clip`, `scale`, `mask` and `target` also
    take what they take in `margin`, with the data as the batch.
    """
    return _run_all(module, settings.as_settings())


@with_options_as_arguments(Evaluation)
def evaluate(module: Subject, settings: Evaluation) -> Any:
    """Measures robust accuracy at every budget at once. It is an upper bound on the true one.

    `module` and `data` are as for `analyze`, and the other arguments are the command line's
    options. `run.table("robust_accuracy")` has a row for each budget in `at`.
    """
    return _run_all(module, settings.as_settings())


@with_options_as_arguments(Stress)
def stress(module: Subject, settings: Stress) -> Any:
    """Finds where each input breaks under blur, JPEG, rotation and the like, and the accuracy.

    `module` and `data` are as for `analyze`. Each of the `corruptions` is a name, a table's column,
    a `Corruption`, or a function `f(x, strength)` of a batch and one strength from 0 to 1 for each
    input. The tables are `breaking_points`, `by_corruption` and `corruption_accuracy`.
    """
    return _run_all(module, settings.as_settings())


def _run_all(subject: Subject, settings: Preset) -> Run | Comparison:
    if not isinstance(subject, Mapping):
        return _run(as_model(subject), settings)
    if not subject:
        raise RayprobeError("The dictionary holds no model.")
    names = distinct(map(str, subject))
    loaders = {
        name: partial(_loaded, one) for name, one in zip(names, subject.values(), strict=True)
    }
    comparison = ranked(run_each(loaders, settings, _run))
    if settings.out is not None:
        comparison.save(settings.out)
    return comparison


def _loaded(entry: Any) -> Model:
    is_a_loader = callable(entry) and not isinstance(entry, nn.Module)
    return as_model(entry() if is_a_loader else entry)


def _run(model: Model, settings: Preset, executor: Executor | None = None) -> Run:
    """Python prints no summary, so doubts are warned of. Whether it gave labels, it knows."""
    if settings.out is None:
        run = _in_a_temporary_folder(model, settings, executor)
    else:
        run = analyze_into(model, settings, executor=executor)
    for doubt in run.doubts:
        if doubt.kind not in ("no-labels", *run._results.record.accepted):
            warn(str(doubt))
    return run


@cpu_by_default()
def _in_a_temporary_folder(model: Model, settings: Preset, executor: Executor | None) -> Run:
    """A finished run's folder lasts as long as the run. An unfinished one stays."""
    temporary = Path(tempfile.mkdtemp(prefix="rayprobe-"))
    try:
        with executed(model, settings, temporary, executor) as store:
            run = finish(store)
    finally:
        if not any(temporary.iterdir()):
            temporary.rmdir()
    weakref.finalize(store, shutil.rmtree, temporary, ignore_errors=True)
    return run


@cpu_by_default()
def analyze_into(
    model: Model, settings: Preset, parent: Path = Path(), executor: Executor | None = None
) -> Run:
    """Without `out`, the run gets a folder in `parent` that is named by its settings."""
    with executed(model, settings, parent, executor) as store:
        run = finish(store)
        run.report()
    return run
