"""The arguments of `analyze`, checked and completed by the model's defaults."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from rayprobe.attacks.searches import METHODS
from rayprobe.errors import RayprobeError, suggest
from rayprobe.interfaces import Model
from rayprobe.rays.inputs import check_eps_max

AUTO = "auto"
_SELECTION = ("samples", "per_class", "indices")
_DEFAULTABLE = (*_SELECTION, "directions", "probe", "features", "taps", "probe_samples", "eps_max")
_COUNTS = ("per_class", "draws", "probe_samples", "batch_size", "workers")


@dataclass(frozen=True)
class Settings:
    """See `rayprobe.analyze`."""

    data: Any
    probe_data: Any
    class_map: str | os.PathLike[str] | Mapping[str, int | str] | None
    restrict_classes: bool
    samples: int | str | None
    per_class: int | None
    indices: Sequence[int] | None
    directions: Any
    draws: int
    probe: Any
    features: Any
    taps: Sequence[str] | None
    probe_samples: int | None
    eps_max: float | str | None
    clip: bool | tuple[float, float]
    all_crossings: bool
    budget: int
    isotropic: str | None
    require_exact: bool
    seed: int
    device: Any
    batch_size: int | None
    workers: int | None
    scheduler: str | None
    progress: bool

    def completed(self, model: Model) -> "Settings":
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
        if self.eps_max is not None:
            if not isinstance(self.eps_max, Real):
                raise RayprobeError(f"eps-max must be a number or 'auto', not {self.eps_max!r}.")
            check_eps_max(float(self.eps_max))
        if self.budget < 0:
            raise RayprobeError(f"budget must not be negative; it is {self.budget}.")
        if self.isotropic not in (None, *METHODS):
            advice = suggest(str(self.isotropic), [*METHODS, "none"])
            raise RayprobeError(f"There is no isotropic attack {self.isotropic!r}. {advice}")
        if self.workers and self.scheduler:
            raise RayprobeError("Give either workers or a scheduler, not both.")
        return self
