"""`Monitor`: robustness while a model trains. Each call is a quick run, in a series of them."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from rayprobe.api.run import Run, finish
from rayprobe.api.series import set_aside
from rayprobe.attacks.warm import WarmStart
from rayprobe.common.display import as_html
from rayprobe.common.doubts import Doubt
from rayprobe.common.errors import RayprobeError, warn
from rayprobe.data.sampling import fixed_sample
from rayprobe.data.sources import as_data, with_class_map
from rayprobe.graph.borrow import unwrapped
from rayprobe.graph.devices import cpu_by_default
from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.interfaces import Data, Model
from rayprobe.plugging.models import as_model
from rayprobe.results.series_folder import as_facts
from rayprobe.results.spreadsheets import as_csv
from rayprobe.results.training_order import TrainingStep
from rayprobe.runs.study import executed
from rayprobe.schema import values
from rayprobe.schema.defaults import for_a_monitor
from rayprobe.schema.settings import Evaluation, Preset, Stress
from rayprobe.store.folder import INFO, Store

_SAMPLES = 256
_COLLAPSE = 0.2  # A fall of over 20 points marks catastrophic overfitting (Wong et al. 2020).
_HISTORY = "history.csv"
_CORRUPTIONS = "corruptions"
_CLEAN = "clean_accuracy"
_STEP = values.whole_number(0, 2**62)
_QUICK: dict[str, Any] = {"samples": "all", "curve": False, "witnesses": False, "progress": False}
_SHARED_WITH_STRESS = ("class_map", "bounds", "seed", "batch_size", "device", "mean", "std")


class Monitor:
    """Call it with a module and a step, and it gives a flat dictionary for any logger.

    It leaves training as it found it. Its attack is quick, so report what `evaluate` finds.

    Args:
        data: As for `analyze`. A sample of it is read once, and kept.
        at: The budgets. Each costs about 25 gradient passes an input.
        corruptions: As for `stress`. Each gives its mean accuracy over five severities.
        samples: How many inputs to keep.
        out: A folder for the history, which `compare` draws. A new monitor carries it on.
        options: Those of `evaluate` for the threat, such as `norm`, `clip`, `scale` and `mask`.

    Attributes:
        history: A row of figures for each step.
        doubts: Those about the last call's figures.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        at: Any = None,
        corruptions: Any = None,
        samples: int | str = _SAMPLES,
        out: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._names = _names_of_budgets(at)
        if not self._names and not corruptions:
            raise RayprobeError("A monitor needs a budget above 0 in `at`, or `corruptions`.")
        self._attack = WarmStart()
        self._evaluation = Evaluation(
            at=list(self._names), attack=self._attack, audit=False, **_QUICK, **options
        )
        shared = {name: options[name] for name in _SHARED_WITH_STRESS if name in options}
        self._stress = Stress(corruptions=corruptions, **_QUICK, **shared) if corruptions else None
        self._source = data
        self._samples = values.SAMPLES.checked("samples", samples)
        self._data: Data | None = None
        self._out = None if out is None else Path(out).expanduser()
        self.doubts: list[Doubt] = []
        self.history = pd.DataFrame(index=pd.Index([], int, name="step"))
        if self._out is not None and (self._out / _HISTORY).exists():
            self.history = pd.read_csv(self._out / _HISTORY, index_col="step")

    def __call__(self, module: nn.Module | Model, step: int | None = None) -> dict[str, float]:
        """The figures, with `best_step` so far, and `collapsed` as 1 or 0.

        Without `step`, calls are counted. A step that has been seen replaces that one's figures.
        """
        step = len(self.history) if step is None else _STEP.checked("step", int(step))
        model = as_model(module)
        facts = {**model.facts, **as_facts(TrainingStep(step, is_assumed=False))}
        model = replace(model, module=unwrapped(model.module), name=f"step{step}", facts=facts)
        with cpu_by_default(), global_seed(self._evaluation.seed):
            figures = self._figures(model)

        had_collapsed = self.has_collapsed
        row = pd.DataFrame([figures], pd.Index([step], name="step"))
        earlier = self.history.drop(index=step, errors="ignore")
        self.history = pd.concat([earlier, row]).sort_index() if len(earlier) else row
        if self._out is not None:
            Store(self._out).write(_HISTORY, as_csv(self.history.reset_index()))
        if self.has_collapsed and not had_collapsed:
            warn(
                f"Robustness has collapsed by step {step}: {self._scores.iloc[-1]:.0%}, after "
                f"{self._scores.max():.0%} at step {self.best_step}."
            )
        return {**figures, "best_step": self.best_step or 0, "collapsed": int(self.has_collapsed)}

    def _repr_html_(self) -> str:
        return as_html(self.history.reset_index(), map(str, self.doubts))

    @property
    def _scores(self) -> "pd.Series[float]":
        """By step, the mean robust accuracy; or without budgets, that under corruptions."""
        robust = self.history.filter(regex="^robust_accuracy@")
        if robust.empty:
            return self.history.filter(regex="^accuracy@").mean(axis=1)
        return robust.mean(axis=1)

    @property
    def best_step(self) -> int | None:
        """Of steps that tie, the first. It was chosen on these inputs, so test it on others."""
        scores = self._scores.dropna()
        if scores.empty:
            return None
        return scores.index.tolist()[scores.argmax()]

    @property
    def has_collapsed(self) -> bool:
        """Whether the last step lies over 20 points below the best."""
        if self.history.empty:
            return False
        return bool(self._scores.max() - self._scores.iloc[-1] > _COLLAPSE)

    def _figures(self, model: Model) -> dict[str, float]:
        if self._data is None:
            data = as_data(self._source, with_class_map(model, self._evaluation.class_map))
            kept = fixed_sample(data.analysed, model, self._samples, self._evaluation.seed)
            self._data = replace(data, analysed=kept, training=None)
        figures = {}
        doubts = []
        with tempfile.TemporaryDirectory(prefix="rayprobe-") as scratch:
            folder = self._out or Path(scratch)
            if self._names:
                run = self._run(model, self._evaluation.as_settings(), folder)
                self._attack.calls += 1
                table = run.table("robust_accuracy", at=[0, *self._names]).set_index("eps")
                figures[_CLEAN] = float(table.accuracy[0.0])
                for eps, name in self._names.items():
                    figures[f"robust_accuracy@{name}"] = float(table.accuracy[eps])
                doubts += run.doubts
                folder = folder / _CORRUPTIONS
            if self._stress is not None:
                run = self._run(model, self._stress.as_settings(), folder)
                figures.setdefault(_CLEAN, float(run._reported.counted.correct.mean()))
                table = run.table("corruption_accuracy")
                for corruption, own in table.groupby("corruption", sort=False):
                    figures[f"accuracy@{corruption}"] = float(own.accuracy.mean())
                doubts += run.doubts
        self.doubts = list(dict.fromkeys(doubts))
        return figures

    def _run(self, model: Model, settings: Preset, folder: Path) -> Run:
        earlier = Store(folder / model.name)
        if (earlier.folder / INFO).exists():
            set_aside(earlier, folder, model.name)
        settings = replace(settings, data=self._data, out=earlier.folder, effort=for_a_monitor)
        with executed(model, settings, folder) as store:
            return Run(store) if self._out is None else finish(store)


def _names_of_budgets(at: Any) -> dict[float, str]:
    """Each as it was written, so that the key of `at="8/255"` is `robust_accuracy@8/255`."""
    if at is None:
        return {}
    given = at if isinstance(at, Sequence) and not isinstance(at, str) else [at]
    names = {}
    for one in given:
        if eps := values.budget(one):
            names[eps] = one if isinstance(one, str) else f"{eps:.4g}"
    return names
