"""Works out all that a run's results depend on, so that no other run is taken for it."""

from dataclasses import asdict

import torch

from rayprobe.plugging.fingerprints import code_hash, operations_hash, weights_hash
from rayprobe.plugging.interfaces import digest
from rayprobe.plugging.traits import traits_of
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.base import plain
from rayprobe.schema.options import options_of
from rayprobe.schema.run import Identity
from rayprobe.schema.values import AUTO


def identity_of(plan: Plan) -> Identity:
    """The model, and every option that declares that it identifies a run.

    An option stands as it was given, unless the plan has resolved it to something more exact.
    """
    identity = _of_the_model(plan)
    resolved = _resolved_options(plan)
    for name, option in options_of(plan.settings).items():
        if option.identifies:
            key = option.key or name
            identity[key] = resolved[key] if key in resolved else getattr(plan.settings, name)
    if plan.corrupters:
        identity["corruptions"] = list(plan.corrupters)
    identity["plugin_code"] = _plugin_code(plan)
    return Identity.model_validate(plain(identity))


def _short(*parts: object) -> str:
    return digest(*parts)[:8]


def _of_the_model(plan: Plan) -> dict[str, object]:
    model = plan.model
    return {
        "model": model.name,
        "weights_hash": weights_hash(model.module),
        "operations": operations_hash(plan.network),
        "class_names": _short([str(name) for name in model.class_names or ()]),
        "baseline": _short(model.baseline),
        "bounds": _short(*(torch.as_tensor(bound).double() for bound in model.bounds)),
    }


def _resolved_options(plan: Plan) -> dict[str, object]:
    """By their keys in `run.json`. An option that has no effect on this run counts as not set."""
    settings = plan.settings
    has_draws = any(traits_of(direction).random for direction in plan.directions.values())
    resolved: dict[str, object] = {
        "data": plan.split.fingerprint,
        "labels": _short(plan.split.labels, plan.split.feature_names),
        "classes": plan.kept,
        "samples": _selection(plan),
        **asdict(plan.threats.described),
        "isotropic": " + ".join(attack.label for attack in plan.attacks) or None,
        "at": plan.at,
        "curve": plan.has_curve,
        "directions": list(plan.directions),
        "draws": settings.draws if has_draws else 1,
        "eps_max": settings.eps_max or AUTO,
        "taps": plan.taps,
        "growth": plan.growth_taps,
    }
    if plan.smoothing is None:
        resolved |= {"alpha": None, "most_draws": None}
    if plan.probe is None:
        unused = "probe", "features", "probe_data", "probe_samples", "augment"
        return resolved | dict.fromkeys(unused)
    return resolved | {
        "probe": plan.probe.label,
        "features": plan.features.label,
        "probe_data": None if plan.training is None else plan.training.fingerprint,
        "probe_samples": plan.probe_samples,
    }


def _selection(plan: Plan) -> str:
    """How the inputs are chosen. How many there are is left out, wherever the run can grow."""
    if not plan.can_grow:
        return f"{len(plan.samples)} ({_short(plan.samples)})"
    if plan.settings.per_class is None:
        return "at random"
    return "at random from each class"


def _plugin_code(plan: Plan) -> dict[str, str]:
    hashes = {label: code_hash(direction) for label, direction in plan.directions.items()}
    if plan.probe is not None:
        hashes[f"features {plan.features.name}"] = code_hash(plan.features)
        hashes[f"probe {plan.probe.name}"] = code_hash(plan.probe)
    for attack in plan.attacks:
        hashes[f"attack {attack.label}"] = code_hash(attack)
    for label, corrupter in plan.corrupters.items():
        hashes[f"corruption {label}"] = corrupter.fingerprint
    return hashes
