"""The arguments of `analyze`, checked and completed by the model's defaults. It needs no torch."""

import math
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.plugging import registry
from rayprobe.rays.effort import MOST, Effort
from rayprobe.schema import options
from rayprobe.schema.options import Option, real, whole

if TYPE_CHECKING:
    from rayprobe.plugging.interfaces import Model

AUTO = "auto"
NEAREST_RAY = "nearest"
_SELECTION = ("samples", "per_class", "indices")
_DEFAULTABLE = (*_SELECTION, "directions", "probe", "features", "taps", "probe_samples", "eps_max")
_MOST = {
    "per_class": 10**9,
    "draws": 10_000,
    "probe_samples": 10**9,
    "batch_size": MOST,
    "workers": 1024,
}
_data, _threat, _attack, _rays, _probes, _running = (
    partial(Option, panel)
    for panel in ("Data", "Threat", "Nearest boundary", "Rays", "Probes", "Running")
)
_SEARCHES = "What searches for the nearest boundary: deepfool, ddn, best, strong or a plugin's"
_ATTACK = _attack(
    f"{_SEARCHES}; or none.",
    "NAME",
    ("--attack", "--isotropic"),
)
_CLIP = _threat(
    "Whether rays and attacks are held to the model's input range.", None, ("--clip/--no-clip",)
)
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Common:
    """What `analyze` and `evaluate` both take."""

    data: Any = _data(
        "The inputs: a folder of pictures, an array file, or a table. Default: the model's own.",
        "PATH",
    ).default(None)
    _: KW_ONLY
    class_map: Path | Mapping[str, int | str] | None = _data(
        "JSON that maps the data's class names to the model's classes.", "FILE"
    ).default(None)
    restrict_classes: bool = _data("Keep only the logits of the data's classes.").default(False)
    samples: int | str | None = _data(
        "How many inputs to draw. Default: 500, or 50 for a large model, one of over 500,000 "
        "units.",
        "N|all",
        parse=whole,
    ).default(None)
    per_class: int | None = _data(
        "Draw this many inputs of each class instead.", "N", parse=whole
    ).default(None)
    indices: Sequence[int] | None = _data(
        "Take the inputs at these places instead.", "3,17", parse=options.indices
    ).default(None)

    norm: str = _threat("What ε is measured in: l2 or linf.", "NORM").default("l2")
    clip: Any = _CLIP.default(False)
    bounds: Any = _threat(
        "Clip to this range instead: LOW,HIGH; data, for each feature's own; or a .npy file of the "
        "two.",
        "RANGE",
    ).default(None)
    scale: Any = _threat(
        "Each feature's unit, by which its change is divided: std or range in the data, numbers, "
        "or a .npy file.",
        "UNITS",
    ).default(None)
    mask: Any = _threat(
        "What may change: a table's column names; a picture or .npy file; or a folder with a "
        "picture named as each input.",
        "WHERE",
    ).default(None)
    invert_mask: bool = _threat("Let only what is outside the mask change.").default(False)
    target: Any = _threat(
        "The class to reach, by index or name, or a .npy file with one for each input.", "CLASS"
    ).default(None)

    attack: Any = _ATTACK.default("best")
    at: Any = _attack(
        "A budget for the table of robust accuracy, such as 0.5 or 8/255.", "EPS", repeats=True
    ).default(None)
    witnesses: bool = _attack(
        "Whether each input's adversarial point, and full-size pictures for the report, are "
        "stored.",
        None,
        ("--witnesses/--no-witnesses",),
    ).default(True)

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
    out: Path | None = _running(
        "The run folder. An unfinished run of the same settings there is resumed.", "DIR"
    ).default(None)
    progress: bool = _running(
        "Show no progress bars. In Python, that is progress=False.",
        None,
        ("--quiet",),
        operator.not_,
    ).default(True)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Common):
    clip: Any = _CLIP.default(True)
    attack: Any = replace(_ATTACK, help=f"{_SEARCHES}.").default("strong")

    def as_settings(self) -> "Settings":
        """The ray to the nearest boundary, and a random one as a check on it."""
        if self.attack in (None, "none"):
            raise RayprobeError("Robust accuracy needs an attack.")
        if self.clip is False and self.bounds is not None:
            raise RayprobeError("Give either bounds to clip to, or no clipping, not both.")
        shared = {field.name: getattr(self, field.name) for field in fields(self)}
        rays: dict[str, Any] = {
            "directions": [NEAREST_RAY, "gaussian"],
            "eps_max": AUTO,
            "budget": 0,
        }
        return _Evaluating(**shared, **rays, probe=None, planes=0)


@dataclass(frozen=True, kw_only=True)
class Settings(Common):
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
    all_crossings: bool = _rays("Prove every change of class, not only the first.").default(False)
    prove: str = _rays(
        "auto spends up to about a second's work on a ray's proof; always has no limit.", "WHEN"
    ).default(Effort.prove)
    budget: int = _rays(
        "The cells that a proof may spend on each crossing. 0 searches a grid instead.",
        "N",
        parse=whole,
    ).default(Effort.budget)
    require_exact: bool = _rays("Refuse a model that is not piecewise linear.").default(False)
    planes: int | None = _rays(
        "How many of the report's rays get a map of the classes round them. Default: 4, or 0 for a "
        "large model.",
        "N",
        parse=whole,
    ).default(None)
    isotropic: Any = _attack("Another name for attack.", "NAME", ()).default(...)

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
    augment: bool = _probes(
        "Whether crops, flips and mixtures make up for too few pictures, if the probe needs no "
        "labels.",
        None,
        ("--augment/--no-augment",),
    ).default(True)
    taps: Sequence[str] | None = _probes(
        "A layer to probe, from `rayprobe taps`, or a pattern such as 'layer*.1'.",
        "NAME",
        ("--tap",),
        repeats=True,
    ).default(None)
    features: Any = _probes(
        "What probes read of a layer: pool (the default) or flatten.", "NAME"
    ).default(None)

    command = "analyze"

    @property
    def effort(self) -> Effort:
        return Effort(self.budget, self.all_crossings, self.prove)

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
            # A model's own selection is meant for its own data, and its range for plain L2.
            overruled = name in _SELECTION and (selects or self.data is not None)
            overruled = overruled or (
                name == "eps_max" and (self.norm != "l2" or self.scale is not None)
            )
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
        attack = self.attack if self.isotropic is ... else self.isotropic
        return replace(
            self,
            directions=directions
            if isinstance(directions, Mapping)
            else list(directions)
            if several
            else [directions],
            probe=None if self.probe == "none" else self.probe,
            features=self.features or "pool",
            taps=[self.taps] if isinstance(self.taps, str) else self.taps,
            eps_max=None if self.eps_max == AUTO else self.eps_max,
            attack=None if attack == "none" else attack,
            isotropic=...,
            at=options.budgets(() if self.at is None else self.at),
        )

    def _checked(self) -> "Settings":
        for name, most in (_MOST | ({} if self.samples == "all" else {"samples": 10**12})).items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
                limit = ", or 'all'" if name == "samples" else f" of at most {most:,}"
                raise RayprobeError(
                    f"{name.replace('_', '-')} must be a positive whole number{limit}, not "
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
        if self.planes is not None and self.planes not in range(101):
            raise RayprobeError(
                f"planes must be a whole number from 0 to 100, not {self.planes!r}."
            )
        if self.planes and not self.witnesses:
            raise RayprobeError(
                "A plane is laid through an input's witness, so it needs witnesses."
            )
        if self.invert_mask and self.mask is None:
            raise RayprobeError("There is no mask to invert.")
        self.effort.check()
        known = [*registry.names("attack"), "none"]
        if isinstance(self.attack, str) and (name := self.attack.partition(":")[0]) not in known:
            raise RayprobeError(f"There is no attack {name!r}. {suggest(name, known)}")
        if self.workers and self.scheduler:
            raise RayprobeError("Give either workers or a scheduler, not both.")
        return self


class _Evaluating(Settings):
    command = "evaluate"
