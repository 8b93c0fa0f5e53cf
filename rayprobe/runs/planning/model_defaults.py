"""Completes a user's settings with the model's defaults, and gives each option one form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.plugging import registry
from rayprobe.plugging.interfaces import Model
from rayprobe.rays.norms import EUCLIDEAN
from rayprobe.schema import values
from rayprobe.schema.settings import Preset
from rayprobe.schema.values import AUTO

_SELECTIONS = ("samples", "per_class", "indices")
_MAY_HAVE_A_DEFAULT = (
    *_SELECTIONS,
    *("directions", "probe", "features", "taps", "probe_samples", "eps_max", "corruptions"),
)
_USUAL_DIRECTIONS = ("mfgm", "gaussian")
_USUAL_FEATURES = "pool"
_NONE = "none"


def completed(settings: Preset, model: Model) -> Preset:
    selections = _selections(settings)
    if len(selections) > 1:
        raise RayprobeError(f"Give only one of {' and '.join(selections).replace('_', '-')}.")
    defaults = {}
    for name, value in model.defaults.items():
        if name not in _MAY_HAVE_A_DEFAULT:
            raise RayprobeError(
                f"A model cannot set a default for {name!r}. {suggest(name, _MAY_HAVE_A_DEFAULT)}"
            )
        if _takes_default(settings, name):
            defaults[name] = value
    settings = replace(settings, **defaults)

    return replace(
        settings,
        directions=[] if settings.command == "stress" else _directions(settings.directions),
        corruptions=[] if settings.corruptions is None else _several(settings.corruptions),
        probe=None if settings.probe == _NONE else settings.probe,
        features=settings.features or _USUAL_FEATURES,
        taps=[settings.taps] if isinstance(settings.taps, str) else settings.taps,
        eps_max=None if settings.eps_max == AUTO else settings.eps_max,
        attack=_attacks(settings),
        isotropic=...,
        accept=[] if settings.accept is None else _several(settings.accept),
        at=[] if settings.at is None else values.budgets(settings.at),
    )


def _selections(settings: Preset) -> list[str]:
    return [name for name in _SELECTIONS if getattr(settings, name) is not None]


def _takes_default(settings: Preset, name: str) -> bool:
    is_stress = settings.command == "stress"
    if name in _SELECTIONS:  # A model's own selection is meant for its own data, and for rays.
        return not _selections(settings) and settings.data is None and not is_stress
    if name == "corruptions":
        return is_stress and settings.corruptions is None and settings.corrupted is None
    if name == "eps_max" and (settings.norm != EUCLIDEAN or settings.scale is not None):
        return False  # Its range is meant for plain L2.
    if name == "probe":
        return settings.probe == AUTO
    return getattr(settings, name) is None


def _directions(given: Any) -> list[Any] | Mapping[str, Any]:
    if given is None:
        return list(_USUAL_DIRECTIONS)
    directions = given if isinstance(given, Mapping) else _several(given)
    if not directions:
        raise RayprobeError("Give at least one direction.")
    return directions


def _attacks(settings: Preset) -> list[Any] | None:
    given = settings.attack if settings.isotropic is ... else settings.isotropic
    attacks = _several(given)
    known = [*registry.names("attack"), _NONE]
    names = [attack.partition(":")[0] for attack in attacks if isinstance(attack, str)]
    for name in names:
        if name not in known:
            raise RayprobeError(f"There is no attack {name!r}. {suggest(name, known)}")
    if _NONE in names and len(attacks) > 1:
        raise RayprobeError("Give either attacks or none, not both.")
    if _NONE in names or given is None or not attacks:
        return None
    return attacks


def _several(given: Any) -> list[Any]:
    is_with_options = isinstance(given, tuple) and any(isinstance(part, dict) for part in given)
    if is_with_options or not isinstance(given, list | tuple):
        return [given]
    return list(given)
