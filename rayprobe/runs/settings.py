"""The arguments of `analyze`, checked and completed by the model's defaults. It needs no torch."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from rayprobe import registry
from rayprobe.errors import RayprobeError, suggest
from rayprobe.rays.effort import Effort
from rayprobe.runs import options
from rayprobe.runs.options import Option, real, whole

if TYPE_CHECKING:
    from rayprobe.interfaces import Model

AUTO = "auto"
_SELECTION = ("samples", "per_class", "indices")
_DEFAULTABLE = (*_SELECTION, "directions", "probe", "features", "taps", "probe_samples", "eps_max")
_COUNTS = ("per_class", "draws", "probe_samples", "batch_size", "workers")
_data, _rays, _probes, _running = (
    partial(Option, p) for p in ("Data", "Rays", "Probes", "Running")
)


@dataclass(frozen=True)
class Settings:
    data: Any = _data(
        "The inputs: a folder or a file. Default: the model's own data.", "PATH"
    ).default(None)
    _: KW_ONLY
    class_map: str | os.PathLike[str] | Mapping[str, int | str] | None = _data(
        "JSON that maps the data's class names to the model's classes.", "FILE"
    ).default(None)
    restrict_classes: bool = _data("Keep only the logits of the data's classes.").default(False)
    samples: int | str | None = _data(
        "How many inputs to draw. Default: 500, or 50 for a large model.", "N|all", parse=whole
    ).default(None)
    per_class: int | None = _data(
        "Draw this many inputs of each class instead.", "N", parse=whole
    ).default(None)
    indices: Sequence[int] | None = _data(
        "Take the inputs at these places instead.", "3,17", parse=options.indices
    ).default(None)

    directions: Any = _rays(
        "Where rays point. Options follow a colon, as in deepfool:steps=20. Default: mfgm and "
        "gaussian.",
        "NAME",
        ("--direction",),
        repeats=True,
    ).default(None)
    draws: int = _rays("Rays per input for each random direction.", "N", parse=whole).default(1)
    eps_max: float | str | None = _rays(
        "Where rays end. Default: found for each direction.", "X|auto", parse=real
    ).default(None)
    clip: Any = _rays("Hold rays and attacks to the model's input range.").default(False)
    all_crossings: bool = _rays("Prove every change of class, not only the first.").default(False)
    budget: int = _rays(
        "The cells that a proof may spend on each crossing. 0 searches a grid instead.",
        "N",
        parse=whole,
    ).default(Effort.budget)
    isotropic: str | None = _rays(
        "What bounds the nearest boundary: deepfool, ddn, best or none.", "NAME"
    ).default("deepfool")
    require_exact: bool = _rays("Refuse a model that is not piecewise linear.").default(False)

    probe: Any = _probes(
        "What reads a class from each layer: logistic, logit, knn or none. auto is logistic for up "
        "to 20 classes with labels, and otherwise logit.",
        "NAME",
    ).default(AUTO)
    probe_data: Any = _probes(
        "Where to fit probes. Default: the training split, or inputs that are not analysed.", "PATH"
    ).default(None)
    probe_samples: int | None = _probes(
        "The most inputs to fit on. Default: 5,000, or 2,000 for a large model.", "N", parse=whole
    ).default(None)
    taps: Sequence[str] | None = _probes(
        "A layer to probe, from `rayprobe taps`, or a pattern such as 'layer*.1'.",
        "NAME",
        ("--tap",),
        repeats=True,
    ).default(None)
    features: Any = _probes(
        "What probes read of a layer: pool (the default) or flatten.", "NAME"
    ).default(None)

    seed: int = _running(
        "Seeds the choice of inputs, random directions and probes.", "N", parse=whole
    ).default(0)
    device: Any = _running(
        "Where the model runs: cpu, cuda or mps. Default: where it is.", "D"
    ).default(None)
    batch_size: int | None = _running(
        "Inputs in one pass. Default: from the size of the layers.", "N", parse=whole
    ).default(None)
    workers: int | None = _running(
        "Start a local Dask cluster of this many processes.", "N", parse=whole
    ).default(None)
    scheduler: str | None = _running("Join the Dask cluster at this address.", "ADDRESS").default(
        None
    )
    out: str | os.PathLike[str] | None = _running(
        "The run folder. An unfinished run of the same settings there is resumed.", "DIR"
    ).default(None)
    progress: bool = _running(
        "Progress bars are shown unless this is turned off.", None, ("--quiet",), operator.not_
    ).default(True)

    @property
    def effort(self) -> Effort:
        return Effort(self.budget, self.all_crossings)

    def completed(self, model: "Model") -> "Settings":
        selects = [name for name in _SELECTION if getattr(self, name) is not None]
        if len(selects) > 1:
            raise RayprobeError(f"Give only one of {' and '.join(selects).replace('_', '-')}.")
        changes = {}
        for name, value in model.defaults.items():
            if name not in _DEFAULTABLE:
                raise RayprobeError(
                    f"A model cannot set a default for {name!r}. {suggest(name, _DEFAULTABLE)}"
                )
            # A model's own selection is meant for its own data.
            overruled = name in _SELECTION and (selects or self.data is not None)
            unset = self.probe == AUTO if name == "probe" else getattr(self, name) is None
            if unset and not overruled:
                changes[name] = value
        return replace(self, **changes)._normalised()._checked()

    def _normalised(self) -> "Settings":
        directions = ["mfgm", "gaussian"] if self.directions is None else self.directions
        with_options = isinstance(directions, tuple) and any(
            isinstance(d, dict) for d in directions
        )
        several = isinstance(directions, list | tuple) and not with_options
        return replace(
            self,
            directions=list(directions) if several else [directions],
            probe=None if self.probe == "none" else self.probe,
            features=self.features or "pool",
            taps=[self.taps] if isinstance(self.taps, str) else self.taps,
            eps_max=None if self.eps_max == AUTO else self.eps_max,
            isotropic=None if self.isotropic == "none" else self.isotropic,
        )

    def _checked(self) -> "Settings":
        for name in (*_COUNTS, *["samples"] * (self.samples != "all")):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < 1):
                other = ", or 'all'" * (name == "samples")
                raise RayprobeError(
                    f"{name.replace('_', '-')} must be a positive whole number{other}, not "
                    f"{value!r}."
                )
        if not self.directions:
            raise RayprobeError("Give at least one direction.")
        if self.eps_max is not None and not isinstance(self.eps_max, Real):
            raise RayprobeError(f"eps-max must be a number or 'auto', not {self.eps_max!r}.")
        if self.eps_max is not None and not 0 < float(self.eps_max) < math.inf:
            raise RayprobeError(f"eps_max must be a positive, finite number, not {self.eps_max}.")
        if not isinstance(self.seed, Integral):
            raise RayprobeError(f"seed must be a whole number, not {self.seed!r}.")
        self.effort.check()
        if self.isotropic not in (None, *registry.names("attack")):
            advice = suggest(str(self.isotropic), [*registry.names("attack"), "none"])
            raise RayprobeError(f"There is no isotropic attack {self.isotropic!r}. {advice}")
        if self.workers and self.scheduler:
            raise RayprobeError("Give either workers or a scheduler, not both.")
        return self
