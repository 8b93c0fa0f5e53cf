"""The whole analysis, from a model and data to a run."""

import shutil
import tempfile
import weakref
from pathlib import Path

from torch import nn

from rayprobe.interfaces import Model
from rayprobe.models import as_model
from rayprobe.run import Run, finish
from rayprobe.runs.options import taking
from rayprobe.runs.settings import Settings
from rayprobe.study import executed


@taking(Settings)
def analyze(module: nn.Module | Model, settings: Settings) -> Run:
    """Follows rays from a sample of inputs, and reads every layer along them.

    `module` is any classifier, or what `load_model` gives; it is left as it was found. `data` is a
    path, a batch of inputs, `(inputs, labels)`, a `Dataset`, a `Split` or a `Data`. Tensors are
    taken as they are, in the model's units. A direction, probe or `features` is a name,
    `"name:key=value"`, an object, or a pair of one of those and a dict of options.
    """
    if settings.out is not None:
        return analyze_into(as_model(module), settings)
    scratch = tempfile.mkdtemp(prefix="rayprobe-")
    try:
        with executed(as_model(module), settings, Path(scratch)) as store:
            run = finish(store)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, scratch, ignore_errors=True)
    return run


def analyze_into(model: Model, settings: Settings, parent: Path = Path()) -> Run:
    """Without `out`, the run gets a folder in `parent` that is named by its settings."""
    with executed(model, settings, parent) as store:
        run = finish(store)
        run.report()
    return run
