"""The whole analysis, from a model and data to a run."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rayprobe.interfaces import Model
from rayprobe.models import as_model
from rayprobe.rays.proof import DEFAULT_BUDGET
from rayprobe.run import Run, finish
from rayprobe.runs.settings import Settings
from rayprobe.study import executed


def analyze(
    module: nn.Module | Model,
    data: Any = None,
    *,
    probe_data: Any = None,
    class_map: str | os.PathLike[str] | Mapping[str, int | str] | None = None,
    restrict_classes: bool = False,
    samples: int | str | None = None,
    per_class: int | None = None,
    indices: Sequence[int] | None = None,
    directions: Sequence[Any] | None = None,
    draws: int = 1,
    probe: Any = "auto",
    features: Any = None,
    taps: Sequence[str] | None = None,
    probe_samples: int | None = None,
    eps_max: float | str | None = None,
    clip: bool | tuple[float, float] = False,
    all_crossings: bool = False,
    budget: int = DEFAULT_BUDGET,
    isotropic: str | None = "deepfool",
    require_exact: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Run:
    """Follows rays from a sample of inputs, and reads every layer along them.

    A direction, probe or `features` is a name, `"name:key=value"`, an object, or a pair of one of
    those and a dict of options. A model plugin may change the defaults that are `None` here.

    Args:
        module: Any classifier, or what `load_model` gives. It is left as it was found.
        data: A path, a batch of inputs, `(inputs, labels)`, a `Dataset`, a `Split` or a `Data`.
            Tensors are taken as they are, in the model's units. By default, the model's own data.
        probe_data: Where probes are fitted. By default the data's training split, or else inputs
            that are not analysed.
        class_map: From the data's class names to the model's classes, or a JSON file of that.
        restrict_classes: Keeps only the logits of the classes that the data has.
        samples: How many inputs to draw, or `"all"`. By default 500, or 50 for a large model.
        per_class: Draws this many of each class instead.
        indices: Takes these inputs instead.
        directions: By default `mfgm` and `gaussian`.
        draws: Rays per input for each random direction.
        probe: `None` gives margins only. `"auto"` is `logistic` for up to 20 classes with labels,
            and `logit` otherwise.
        features: Turns a layer's output into a probe's features. By default `pool`.
        taps: Layers to probe, by name or by a pattern such as `"layer*.1"`.
        probe_samples: The most inputs to fit on. By default 5,000, or 2,000 for a large model.
        eps_max: Where the rays end. By default, or with `"auto"`, it is found for each direction.
        clip: Holds rays and attacks to a range; `True` is the model's `bounds`.
        all_crossings: Proves every crossing up to `eps_max`, and not only the first.
        budget: The cells that a proof may spend on each crossing. 0 searches a grid instead.
        isotropic: The attack that bounds the nearest boundary: `deepfool`, `ddn`, `best` or `None`.
        require_exact: Refuses a model that is not verified piecewise linear.
        seed: For the choice of inputs, random directions and probes.
        device: By default, where the module is.
        batch_size: By default it follows from the size of the model's layers.
        workers: Starts a local Dask cluster with this many processes.
        scheduler: The address of a Dask scheduler to join.
        out: The run folder. An unfinished run of the same settings there is resumed.
        progress: Shows progress bars.
    """
    arguments = dict(locals())
    settings = Settings(**{name: arguments[name] for name in Settings.__dataclass_fields__})
    if out is not None:
        return analyze_into(as_model(module), settings, lambda _: Path(out).expanduser())
    scratch = tempfile.mkdtemp(prefix="rayprobe-")
    try:
        with executed(as_model(module), settings, Path(scratch).joinpath) as store:
            run = finish(store)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, scratch, ignore_errors=True)
    return run


def analyze_into(model: Model, settings: Settings, place: Callable[[str], Path]) -> Run:
    """`place` turns the run's default name into its folder."""
    with executed(model, settings, place) as store:
        run = finish(store)
        run.report()
    return run
