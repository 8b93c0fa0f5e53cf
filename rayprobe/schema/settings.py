"""The options of `analyze`, `evaluate` and `stress`. The last two are presets of the first."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Any, Literal

from rayprobe.common.errors import RayprobeError
from rayprobe.schema import values
from rayprobe.schema.defaults import (
    ALPHA,
    LARGE,
    MOST_DRAWS,
    PROOF_CELLS,
    SMALL,
    WORK_FOR_A_RADIUS,
    WORK_FOR_BUDGETS,
    Defaults,
    for_a_table,
)
from rayprobe.schema.options import ALLOWED_FOR, INCOMPARABLE, Difference, Option, options_of
from rayprobe.schema.values import AUTO

NEAREST_RAY = "nearest"
"""The direction that runs through each input's witness."""

BASELINE_ATTACK = "deepfool"
"""It runs beside every attack, so that runs with different attacks can be compared."""

AUDITING_ATTACK = "strong"
"""It tries a sample of the inputs that any other attack leaves standing."""

Path = str | os.PathLike[str]
Command = Literal["analyze", "evaluate", "stress"]

# Comparisons pair inputs by their hashes, and rays under one cap and one attack.
_data = partial(Option, "Data", if_different=ALLOWED_FOR)
_threat = partial(Option, "Threat", if_different=INCOMPARABLE)
_attack = partial(Option, "Nearest boundary", if_different=ALLOWED_FOR)
_rays = partial(Option, "Rays", if_different=ALLOWED_FOR)
_probes = partial(Option, "Probes")
_running = partial(Option, "Running", identifies=False)

_SEARCHES = (
    "What searches for flips: deepfool, ddn, best or strong; with --at, also fgsm, pgd or "
    "transfer:run=DIR; or a plugin's"
)
_ATTACK = _attack(
    f"{_SEARCHES}; or none.", "NAME", ("--attack", "--isotropic"), repeats=True, key="isotropic"
)
_CURVE = _attack(
    "Whether each input's distance is sought. Without that, only the budgets are decided, which "
    "is quicker.",
    flags=("--curve/--no-curve",),
)
_smoothing = partial(Option, "Randomised smoothing")
_SIGMA = _smoothing(
    "Certify and attack the model as smoothed by Gaussian noise of this standard deviation.",
    "SIGMA",
    requires=values.POSITIVE,
)
_ALPHA = _smoothing("The chance that an input's certificate is wrong.", "P", requires=values.CHANCE)
_MOST_DRAWS = _smoothing("The most draws for one input's certificate.", "N", requires=values.DRAWS)
_CLIP = _threat(
    "Whether rays and attacks are held to the model's input range.", flags=("--clip/--no-clip",)
)


@dataclass(frozen=True)
class OfAnyRun:
    """What all three take."""

    data: Any = _data(
        "The inputs: a folder of pictures, an array file, or a table. Default: the model's own.",
        "PATH",
    ).default(None)
    _: KW_ONLY
    class_map: Path | Mapping[str, int | str] | None = _data(
        "JSON that maps the data's class names to the model's classes.", "FILE", key="labels"
    ).default(None)
    mean: Any = _data(
        "For data that is normalised already: the mean that was subtracted, by channel. It is "
        "undone and moved into the model, so that ε is in pixels.",
        "NUMBERS",
        identifies=False,  # The data's fingerprint and the weights' hash take it in.
    ).default(None)
    std: Any = _data(
        "Likewise, the deviation that it was divided by.", "NUMBERS", identifies=False
    ).default(None)
    restrict_classes: bool = _data(
        "Keep only the logits of the data's classes.",
        key="classes",
        if_different=Difference(caveat="The models are restricted to different classes."),
    ).default(False)
    samples: int | str | None = _data(
        f"How many inputs to draw. Default: {SMALL.samples}, or {LARGE.samples} for a large model.",
        "N|all",
        requires=values.SAMPLES,
    ).default(None)
    per_class: int | None = _data(
        "Draw this many inputs of each class instead.",
        "N",
        requires=values.whole_number(1, 10**9),
        key="samples",
    ).default(None)
    indices: Sequence[int] | None = _data(
        "Take the inputs at these places instead.", "3,10-19", parse=values.indices, key="samples"
    ).default(None)

    accept: Any = _running(
        "Settle a doubt that you know the answer to, by its kind, such as no-labels. It is still "
        "stated with the figures.",
        "KIND",
        repeats=True,
        identifies=False,
    ).default(None)
    seed: int = _running(
        "Seeds the choice of inputs, random directions and probes.",
        "N",
        requires=values.SEED,
        identifies=True,
        if_different=Difference(
            caveat="The seeds differ, so paired random rays point in different directions."
        ),
    ).default(0)
    device: Any = _running(
        "Where the model runs: cpu, cuda or mps. Default: where it is.", "D"
    ).default(None)
    search_precision: str = _running(
        "Of the work that only aims: full, low, or auto for whichever a trial finds quicker.",
        "WHICH",
        requires=values.PRECISION,
        identifies=True,
        if_different=ALLOWED_FOR,
    ).default(AUTO)
    batch_size: int | None = _running(
        "Inputs in one pass. Default: from the size of the layers, and a GPU's free memory.",
        "N",
        requires=values.COUNT,
    ).default(None)
    workers: int | None = _running(
        "Start a local Dask cluster of this many processes.",
        "N",
        requires=values.whole_number(1, 1024),
    ).default(None)
    scheduler: str | None = _running("Join the Dask cluster at this address.", "ADDRESS").default(
        None
    )
    time: Any = _running(
        "Stop after about this long, such as 90s or 2m, with a fair sample of the inputs. The same "
        "command goes on from there.",
        "TIME",
        requires=values.DURATION,
    ).default(None)
    out: Path | None = _running(
        "The run folder. A run of the same settings there is resumed, and takes any more samples, "
        "attacks and budgets.",
        "DIR",
    ).default(None)
    name: str | None = _running(
        "What tables and the report call the model.", "TEXT", requires=values.NAME
    ).default(None)
    progress: bool = _running(
        "Show no progress bars. In Python, that is progress=False.",
        flags=("--quiet",),
        parse=operator.not_,
    ).default(True)

    def __post_init__(self) -> None:
        for name, option in options_of(self).items():
            value = getattr(self, name)
            if option.requires is not None and value is not None:
                checked = option.requires.checked(name.replace("_", "-"), value)
                object.__setattr__(self, name, checked)
        if self.workers and self.scheduler:
            raise RayprobeError("Give either workers or a scheduler, not both.")


@dataclass(frozen=True, kw_only=True)
class Common(OfAnyRun):
    """What `analyze` and `evaluate` both take."""

    norm: str = _threat("What ε is measured in: l1, l2 or linf.", "NORM").default("l2")
    clip: Any = _CLIP.default(False)
    bounds: Any = _threat(
        "Clip to this range instead: LOW,HIGH; data, for each feature's own; or a .npy file of the "
        "two.",
        "RANGE",
        key="clip",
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
        if_different=Difference(
            caveat="The masks differ ({values}), and a larger region is easier to attack."
        ),
    ).default(None)
    invert_mask: bool = _threat(
        "Let only what is outside the mask change.", key="mask", if_different=ALLOWED_FOR
    ).default(False)
    target: Any = _threat(
        "The class to reach, by index or name, or a .npy file with one for each input.", "CLASS"
    ).default(None)

    attack: Any = _ATTACK.default("best")
    at: Any = _attack(
        "A budget for the table of robust accuracy, such as 0.5 or 8/255.", "EPS", repeats=True
    ).default(None)
    audit: bool = _attack(
        "Whether strong tries a sample of the inputs that survive another attack's budgets. "
        "Without that, such a run passes no gate.",
        flags=("--audit/--no-audit",),
        identifies=False,
    ).default(True)
    certify: bool = _attack(
        "Also certify each input of a small model, within a radius that no change can flip. It can "
        "be added to a finished run.",
        identifies=False,
    ).default(False)
    certify_work: float | None = _attack(
        "The most work for one input's certificate, in units of about a second. Default: "
        f"{WORK_FOR_BUDGETS:g} with budgets, and otherwise {WORK_FOR_A_RADIUS:g}.",
        "N",
        requires=values.NOT_NEGATIVE,
        identifies=False,
    ).default(None)
    witnesses: bool = _attack(
        "Whether each input's adversarial point, and full-size pictures for the report, are "
        "stored.",
        flags=("--witnesses/--no-witnesses",),
    ).default(True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.invert_mask and self.mask is None:
            raise RayprobeError("There is no mask to invert.")
        if self.certify_work is not None and not self.certify:
            raise RayprobeError("--certify-work needs --certify.")


@dataclass(frozen=True, kw_only=True)
class Evaluation(Common):
    """What `evaluate` takes."""

    clip: Any = _CLIP.default(True)
    attack: Any = replace(_ATTACK, help=f"{_SEARCHES}.").default("strong")
    curve: bool = _CURVE.default(True)
    probe_data: Any = _data(
        "Where to fit a backbone's head. Default: the training split, or inputs that are not "
        "analysed.",
        "PATH",
    ).default(None)
    smoothing: float | None = _SIGMA.default(None)
    alpha: float = _ALPHA.default(ALPHA)
    most_draws: int = _MOST_DRAWS.default(MOST_DRAWS)

    def as_settings(self) -> "Preset":
        """A run with the ray to the nearest boundary, and a random one as a check on it."""
        if self.smoothing is None and self.attack in (None, "none", ["none"], []):
            raise RayprobeError("Robust accuracy needs an attack.")
        if self.smoothing is None and (self.alpha, self.most_draws) != (ALPHA, MOST_DRAWS):
            raise RayprobeError("--alpha and --most-draws need --smoothing.")
        if self.smoothing is not None and self.certify:
            raise RayprobeError("--certify is about the model itself. Give it without --smoothing.")
        if not self.curve and self.at is None:
            raise RayprobeError("Without the curve, only budgets are decided. Give one with --at.")
        if self.clip is False and self.bounds is not None:
            raise RayprobeError("Give either bounds to clip to, or no clipping, not both.")
        shared = {field.name: getattr(self, field.name) for field in fields(self)}
        return Preset(
            **shared,
            command="evaluate",
            effort=for_a_table,
            directions=[NEAREST_RAY, "gaussian"] if self.smoothing is None else None,
            eps_max=AUTO,
            budget=0,
            probe=None,
            growth=False,
            planes=0,
        )


@dataclass(frozen=True, kw_only=True)
class Settings(Common):
    """What `analyze` takes."""

    directions: Any = _rays(
        "Where rays point. Options follow a colon, as in deepfool:steps=20. Default: mfgm and "
        "gaussian.",
        "NAME",
        ("--direction",),
        repeats=True,
    ).default(None)
    draws: int = _rays(
        "Rays per input for each random direction.", "N", requires=values.whole_number(1, 10_000)
    ).default(1)
    eps_max: float | str | None = _rays(
        "Where rays end. Default: found for each direction.", "X|auto", requires=values.RANGE
    ).default(None)
    all_crossings: bool = _rays(
        "Prove every change of class, not only the first.",
        if_different=Difference(
            caveat="Only some runs proved every crossing; the others miss narrow re-entries."
        ),
    ).default(False)
    prove: str = _rays(
        "auto spends up to about a second's work on a ray's proof; always has no limit.",
        "WHEN",
        requires=values.WHEN_TO_PROVE,
    ).default(AUTO)
    budget: int = _rays(
        "The cells that a proof may spend on each crossing. 0 searches a grid instead.",
        "N",
        requires=values.CELLS,
    ).default(PROOF_CELLS)
    require_exact: bool = _rays(
        "Refuse a model that is not piecewise linear.", identifies=False
    ).default(False)
    planes: int | None = _rays(
        "How many of the report's rays get a map of the classes round them. Default: "
        f"{SMALL.planes}, or {LARGE.planes} for a large model.",
        "N",
        requires=values.whole_number(0, 100),
        identifies=False,
    ).default(None)
    isotropic: Any = _attack("Another name for attack.", "NAME", flags=()).default(...)

    probe: Any = _probes(
        "What reads a class from each layer: logistic, logit, knn or none. auto is logistic for up "
        "to 20 classes with labels, and otherwise logit.",
        "NAME",
        if_different=Difference(
            caveat="The probes differ ({values}), so depths mean different things."
        ),
    ).default(AUTO)
    probe_data: Any = _probes(
        "Where to fit probes. Default: the training split, or inputs that are not analysed.",
        "PATH",
        if_different=Difference(caveat="The probes were fitted on different data."),
    ).default(None)
    probe_samples: int | None = _probes(
        f"The most inputs to fit on. Default: {SMALL.probe_samples:,}, or {LARGE.probe_samples:,} "
        "for a large model.",
        "N",
        requires=values.whole_number(1, 10**9),
    ).default(None)
    augment: bool = _probes(
        "Whether crops, flips and mixtures make up for too few pictures, if the probe needs no "
        "labels.",
        flags=("--augment/--no-augment",),
    ).default(True)
    taps: Sequence[str] | None = _probes(
        "A layer to read, from `rayprobe taps`, or a pattern such as 'layer*.1'.",
        "NAME",
        ("--tap",),
        repeats=True,
        if_different=Difference(
            caveat="The taps differ; depth is shown as a share of each model's own taps."
        ),
    ).default(None)
    growth: bool = _probes(
        "Whether to measure how far each tap moves along a ray. It needs no probe.",
        flags=("--growth/--no-growth",),
        if_different=ALLOWED_FOR,
    ).default(True)
    features: Any = _probes(
        "What probes read of a layer: pool (the default) or flatten.", "NAME"
    ).default(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        values.check_proof_options(self.budget, self.prove)
        if self.planes and not self.witnesses:
            raise RayprobeError(
                "A plane is laid through an input's witness, so it needs witnesses."
            )

    def as_settings(self) -> "Preset":
        return Preset(**{field.name: getattr(self, field.name) for field in fields(self)})


def _as_in_analyze(name: str) -> Option:
    return next(one.metadata["option"] for one in fields(Settings) if one.name == name)


_corruptions = partial(Option, "Corruptions", if_different=ALLOWED_FOR)


@dataclass(frozen=True, kw_only=True)
class Stress(OfAnyRun):
    """What `stress` takes."""

    corruptions: Any = _corruptions(
        "Such as jpeg, rotate:max=30, imagenet-c, cifar-10-c, or a table's column. Default: six "
        "for pictures, and every column of a table.",
        "NAME",
        ("--corruption",),
        repeats=True,
    ).default(None)
    corrupted: Path | None = _corruptions(
        "The folder of ImageNet-C's or CIFAR-C's published files, to measure those instead.",
        "DIR",
        key="corruptions",
    ).default(None)
    curve: bool = _corruptions(
        "Whether each input's breaking point is sought. Without that, only the five severities "
        "are measured.",
        flags=("--curve/--no-curve",),
    ).default(True)
    bounds: Any = _corruptions(
        "Black and white, as LOW,HIGH, if they are not the model's; or a range to hold a table to.",
        "RANGE",
        key="clip",
    ).default(None)
    prove: str = _corruptions(
        "always proves straight curves and tries every whole step on a large model too.",
        "WHEN",
        requires=values.WHEN_TO_PROVE,
    ).default(AUTO)
    witnesses: bool = _corruptions(
        "Whether full-size pictures for the report are stored.",
        flags=("--witnesses/--no-witnesses",),
    ).default(True)
    probe: Any = _as_in_analyze("probe").default("none")
    probe_data: Any = _as_in_analyze("probe_data").default(None)
    taps: Sequence[str] | None = _as_in_analyze("taps").default(None)
    growth: bool = _as_in_analyze("growth").default(True)

    def as_settings(self) -> "Preset":
        """A run whose rays are curves, and which has no attack."""
        shared = {field.name: getattr(self, field.name) for field in fields(self)}
        if self.corrupted is not None and (self.mean is not None or self.std is not None):
            raise RayprobeError(
                "Published files are not normalised. Put mean and std in the model."
            )
        if self.corrupted is not None:
            shared["curve"] = False  # Files have no strengths between their severities.
        if not shared["curve"]:
            shared |= {"growth": False, "probe": None}
        return Preset(**shared, command="stress", attack=None, planes=0)


def _of_a_preset(default: Any) -> Any:
    """`identity.py` resolves those that identify a run."""
    return Option("", "", identifies=False).default(default)


@dataclass(frozen=True, kw_only=True)
class Preset(Settings):
    """A run as the engine takes it: the options of `analyze`, and what the other two add."""

    command: Command = _of_a_preset("analyze")
    effort: Callable[[Defaults], Defaults] | None = _of_a_preset(None)
    curve: bool = _CURVE.default(True)
    smoothing: float | None = _SIGMA.default(None)
    alpha: float = _ALPHA.default(ALPHA)
    most_draws: int = _MOST_DRAWS.default(MOST_DRAWS)
    corruptions: Any = _of_a_preset(None)
    corrupted: Path | None = _of_a_preset(None)
