"""The whole analysis, from a model and data to a run."""

import shutil
import tempfile
import weakref
from pathlib import Path

from torch import nn

from rayprobe.api.run import Run, finish
from rayprobe.common.errors import warn
from rayprobe.graph.devices import cpu_by_default
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.runs.execution.executors import Executor
from rayprobe.runs.study import executed
from rayprobe.schema.options import with_options_as_arguments
from rayprobe.schema.settings import Evaluation, Settings


@with_options_as_arguments(Settings)
def analyze(module: nn.Module | Model, settings: Settings) -> Run:
    """Follows rays from a sample of inputs, and reads every layer along them.

    `module` is any classifier, or what `load_model` gives; it is left as it was found. `data` is a
    path, a batch of inputs, `(inputs, labels)`, a `Dataset`, a `Split` or a `Data`. Tensors are
    taken as they are, in the model's units.

    A direction, attack, probe or `features` is a name, `"name:key=value"`, an object, or a pair of
    one of those and a dict of options. A direction may also be a tensor, in the shape of one input
    or of all the data, and `directions` a dictionary from names to any of these.

    The other arguments are the command line's options. `clip`, `scale`, `mask` and `target` also
    take what they take in `margin`, with the data as the batch.
    """
    return _run(as_model(module), settings)


@with_options_as_arguments(Evaluation)
def evaluate(module: nn.Module | Model, settings: Evaluation) -> Run:
    """Measures robust accuracy at every budget at once. It is an upper bound on the true one.

    `module` and `data` are as for `analyze`, and the other arguments are the command line's
    options. `run.table("robust_accuracy")` has a row for each budget in `at`.
    """
    return _run(as_model(module), settings.as_settings())


def _run(model: Model, settings: Settings) -> Run:
    """Python prints no summary, so doubts are warned of. Whether it gave labels, it knows."""
    if settings.out is None:
        run = _in_a_temporary_folder(model, settings)
    else:
        run = analyze_into(model, settings)
    for doubt in run.doubts:
        if doubt.kind not in ("no-labels", *run._results.record.accepted):
            warn(str(doubt))
    return run


@cpu_by_default()
def _in_a_temporary_folder(model: Model, settings: Settings) -> Run:
    """A finished run's folder lasts as long as the run. An unfinished one stays."""
    temporary = Path(tempfile.mkdtemp(prefix="rayprobe-"))
    try:
        with executed(model, settings, temporary) as store:
            run = finish(store)
    finally:
        if not any(temporary.iterdir()):
            temporary.rmdir()
    weakref.finalize(store, shutil.rmtree, temporary, ignore_errors=True)
    return run


@cpu_by_default()
def analyze_into(
    model: Model, settings: Settings, parent: Path = Path(), executor: Executor | None = None
) -> Run:
    """Without `out`, the run gets a folder in `parent` that is named by its settings."""
    with executed(model, settings, parent, executor) as store:
        run = finish(store)
        run.report()
    return run
