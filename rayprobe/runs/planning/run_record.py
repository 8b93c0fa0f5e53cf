"""From a plan to the first `run.json`. It has no rounds until `additions.py` gives it one."""

import math
import os
import platform
from dataclasses import asdict, fields, is_dataclass
from importlib.metadata import version

import torch
from torch import Tensor

from rayprobe.common.doubts import Doubt
from rayprobe.common.progress import say, track
from rayprobe.common.references import Reference
from rayprobe.data.sources import name_of_source
from rayprobe.graph.batch_sizes import suitable_batch
from rayprobe.graph.network import INPUT_TAP
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import digest
from rayprobe.plugging.traits import traits_of
from rayprobe.rays.effort import duration
from rayprobe.rays.provers.choice import Provers
from rayprobe.runs.planning import signatures
from rayprobe.runs.planning.jobs import device_of, effort_of
from rayprobe.runs.planning.pilot import Pilot, Trial
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.planning.precision import chosen_precision
from rayprobe.schema.base import plain
from rayprobe.schema.defaults import AVERAGED_DRAWS
from rayprobe.schema.run import (
    FORMAT,
    AboutAttack,
    AboutData,
    AboutModel,
    CurvePlan,
    DirectionPlan,
    GrowthPlan,
    Identity,
    PerFeature,
    Precision,
    RunPlan,
    RunRecord,
    Signatures,
    Verification,
)
from rayprobe.schema.shapes import PREVIEW_VALUES, is_picture

_PACKAGES = ("rayprobe", "torch", "numpy", "scikit-learn")
_MOST_INPUTS_PER_CHUNK = 128
_MOST_RAYS_PER_CHUNK = 2048
_MOST_CERTIFICATES_PER_CHUNK = 8  # Each may take seconds, and finished ones should not be lost.
_MOST_SMOOTHED_PER_CHUNK = 32  # Likewise, but their draws share batches.
_LARGEST_JSON_NUMBER = 1e300


def run_id(identity: Identity) -> str:
    """It names a run's folder too, which no release of another format can carry on."""
    return digest(FORMAT, identity.by_key())[:12]


def first_record(plan: Plan, identity: Identity, pilot: Pilot) -> RunRecord:
    """What is known of a new run once its pilot has tried the attack and the directions."""
    network = plan.network
    precision = chosen_precision(plan, identity, pilot)
    trials = _trials(plan, pilot, precision)
    directions = [trial.plan for trial in trials]
    curves = []
    if plan.corruptions is not None:
        plan.corruptions.try_each(plan.reader, plan.samples)
        curves = plan.corruptions.plans()
    if plan.has_curve:
        directions += map(_as_direction, curves)
    chunk_size = _chunk_size(plan, rays_per_input=sum(one.draws for one in directions))
    of_directions = {trial.plan.direction: trial.signature for trial in trials if trial.signature}
    versions = {package: version(package) for package in _PACKAGES}
    return RunRecord(
        id=run_id(identity),
        command=plan.settings.command,
        versions={"python": platform.python_version(), **versions},
        device=device_of(plan),
        settings=identity,
        model=_about_model(plan, identity),
        data=_about_data(plan),
        attack=about_attack(plan),
        verdict=Verification(**asdict(network.verdict)),
        plan=RunPlan(
            samples=len(plan.samples),
            chunk_size=chunk_size,
            chunks=math.ceil(len(plan.samples) / chunk_size),
            directions=directions,
            curves=curves,
            seen_classes=pilot.seen_classes(),
            rounds=[],
            growth=_growth_plan(plan),
            search_precision=precision,
        ),
        signatures=Signatures(
            logits=signatures.of_model(network), directions=of_directions, probes=None
        ),
        doubts=[],
        accepted=[],
    )


def as_declared(record: RunRecord, plan: Plan, raised: list[Doubt]) -> RunRecord:
    """With what this command says of the model and the data, which may settle an earlier doubt."""
    declared = []
    for doubt in plan.model.doubts:
        declared.append(doubt if isinstance(doubt, Doubt) else Doubt("model", str(doubt)))
    name = plan.settings.name or record.model.name
    return record.having(
        model=record.model.having(name=name, doubts=declared),
        data=record.data.having(notes=plan.notes, doubts=raised),
        accepted=plan.settings.accept,
        references=record.references | _references(plan),
    )


def _references(plan: Plan) -> dict[str, str]:
    owners: dict[str, object] = {"model": plan.model}
    owners |= {f"attack {attack.label}": attack.value for attack in plan.attacks}
    owners |= {f"direction {label}": one.value for label, one in plan.directions.items()}
    owners |= {f"corruption {label}": one.corruption for label, one in plan.corrupters.items()}
    if plan.probe is not None:
        owners[f"probe {plan.probe.label}"] = plan.probe.value
    entries = {role: getattr(owner, "citation", None) for role, owner in owners.items()}
    return {role: Reference(entry).entry for role, entry in entries.items() if entry is not None}


def _trials(plan: Plan, pilot: Pilot, precision: Precision) -> list[Trial]:
    settings = plan.settings
    provers = Provers(plan.network, effort_of(settings))
    directions = plan.directions.items()
    trials = []
    for label, direction in track(directions, "Finding ranges", len(directions), settings.progress):
        trials.append(pilot.trial(label, direction, provers, plan.network_in(precision)))
    work = len(plan.samples) * sum(trial.work * trial.plan.draws for trial in trials)
    if work:
        estimate = f"Proving every ray will take up to about {duration(work)} on two cores."
        say(estimate, settings.progress)
    return trials


def _as_direction(curve: CurvePlan) -> DirectionPlan:
    """To all that reads rays, a corruption is a direction."""
    return DirectionPlan(
        direction=curve.corruption,
        draws=curve.draws,
        eps_max=curve.reach,
        provable=False,
        attack=False,
        random=False,
        path=False,
        through_witness=False,
        worked_on=None,
    )


def _growth_plan(plan: Plan) -> GrowthPlan | None:
    if not plan.growth_taps:
        return None
    units = [math.prod(plan.network.layers[tap]) for tap in (INPUT_TAP, *plan.growth_taps)]
    return GrowthPlan(taps=plan.growth_taps, units=units)


def _chunk_size(plan: Plan, rays_per_input: int) -> int:
    device_type = device_of(plan).partition(":")[0]
    size = min(
        suitable_batch(plan.network.widest, device_type),
        _MOST_INPUTS_PER_CHUNK,
        _MOST_RAYS_PER_CHUNK // max(1, rays_per_input),
    )
    if plan.settings.prove == "always":
        size = min(size, plan.network.defaults.inputs_per_costly_proof)
    if plan.settings.certify:
        size = min(size, _MOST_CERTIFICATES_PER_CHUNK)
    if plan.smoothing is not None:
        size = min(size, _MOST_SMOOTHED_PER_CHUNK)
    return max(1, size)


def _about_model(plan: Plan, identity: Identity) -> AboutModel:
    model = plan.model
    network = plan.network
    low, high = (torch.as_tensor(bound).double() for bound in model.bounds)
    class_names = None
    if model.class_names:
        class_names = [str(name) for name in model.class_names]
    return AboutModel(
        name=plan.settings.name or str(model.name),
        plugin=model.facts.get("plugin"),
        weights_hash=identity.weights_hash,
        parameters=network.weights,
        work=None if network.graph is None else network.work,
        seconds_per_pass=network.seconds_per_pass(),
        input_shape=tuple(plan.reader.example.shape),
        bounds=(float(low.min()), float(high.max())),
        classes=network.classes,
        class_names=class_names,
        notes=[str(note) for note in model.notes],
        doubts=[],
        facts=plain(model.facts),
    )


def _about_data(plan: Plan) -> AboutData:
    names = plan.split.feature_names
    labels = plan.split.labels
    source = plan.settings.data
    return AboutData(
        name=name_of_source(source) if isinstance(source, str | os.PathLike) else None,
        size=plan.split.size,
        classes_present=None if labels is None else len(labels[labels >= 0].unique()),
        is_clean=plan.settings.data is not None or plan.settings.corrupted is None,
        own=plan.settings.data is None,
        per_feature=_per_feature(plan),
        feature_names=[str(name) for name in names] if names else None,
        notes=[],
        doubts=[],
    )


def about_attack(plan: Plan) -> AboutAttack | None:
    if not plan.attacks:
        return None
    includes = {}
    for attack in plan.attacks:
        includes[attack.label] = list(traits_of(attack).includes) if plan.has_curve else []
    needs_gradient = [traits_of(attack).needs_gradient for attack in plan.attacks]
    return AboutAttack(
        includes=includes,
        allows_for_masking=False in needs_gradient,
        averaged_draws=AVERAGED_DRAWS if plan.judges_by_draws else None,
        options={attack.label: _options_of(attack) for attack in plan.all_attacks},
    )


def _options_of(attack: Choice) -> dict[str, int | float | bool]:
    """With the defaults, where the attack is a dataclass."""
    options = dict(attack.options)
    if is_dataclass(attack.value):
        options = {field.name: getattr(attack.value, field.name) for field in fields(attack.value)}
    return {name: value for name, value in options.items() if isinstance(value, int | float)}


def _per_feature(plan: Plan) -> PerFeature | None:
    def listed(values: object) -> list[float] | None:
        if not isinstance(values, Tensor):
            return None
        shown = values.flatten()[:PREVIEW_VALUES]
        return shown.clamp(-_LARGEST_JSON_NUMBER, _LARGEST_JSON_NUMBER).tolist()

    threat = plan.threats.whole
    low, high = threat.box or (None, None)
    per_feature = PerFeature(low=listed(low), high=listed(high), scale=listed(threat.scale))
    if is_picture(plan.reader.example.shape) or per_feature == PerFeature():
        return None
    return per_feature
