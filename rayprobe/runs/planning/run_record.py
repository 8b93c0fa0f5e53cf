"""From a plan to the first `run.json`, and from the two to a job."""

import math
import platform
from dataclasses import asdict, replace
from importlib.metadata import version

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.common.progress import say, track
from rayprobe.data.references import draw_references
from rayprobe.graph.batch_sizes import suitable_batch
from rayprobe.graph.network import INPUT_TAP
from rayprobe.plugging.interfaces import digest
from rayprobe.plugging.traits import traits_of
from rayprobe.probes.rungs import Probes
from rayprobe.rays.effort import Effort, duration
from rayprobe.rays.provers.choice import Provers
from rayprobe.runs.execution.job import Chunk, Job
from rayprobe.runs.planning import signatures
from rayprobe.runs.planning.pilot import Pilot, Trial
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.base import plain
from rayprobe.schema.defaults import AVERAGED_DRAWS
from rayprobe.schema.run import (
    AboutAttack,
    AboutData,
    AboutModel,
    GrowthPlan,
    Identity,
    PerFeature,
    RunPlan,
    RunRecord,
    Signatures,
    Verification,
)
from rayprobe.schema.settings import Settings
from rayprobe.schema.shapes import PREVIEW_VALUES, is_picture

_PACKAGES = ("rayprobe", "torch", "numpy", "scikit-learn")
_REFERENCES = 1000
_MOST_INPUTS_PER_CHUNK = 128
_MOST_RAYS_PER_CHUNK = 2048
_MOST_CERTIFICATES_PER_CHUNK = 8  # Each may take seconds, and finished ones should not be lost.
_LARGEST_JSON_NUMBER = 1e300


def run_id(identity: Identity) -> str:
    return digest(identity.by_key())[:12]


def effort_of(settings: Settings) -> Effort:
    return Effort.from_options(
        budget=settings.budget,
        all_crossings=settings.all_crossings,
        prove=settings.prove,
        progress=settings.progress,
    )


def aimer_for(plan: Plan) -> Aimer:
    """With the references that the run's directions and attack ask for."""
    count = 0
    named: list[int] = []
    for user in (*plan.directions.values(), *plan.attacks):
        wish = traits_of(user).references
        if wish is True:
            count = _REFERENCES
        elif wish:
            named += wish
    references = None
    if count or named:
        drawn = draw_references(plan.network, plan.reader, plan.settings.seed, count, named)
        references = replace(drawn, kept=plan.kept)
    budgets = [eps for eps in plan.settings.at if eps > 0]
    return Aimer(plan.network, plan.model, plan.settings.seed, references, budgets, plan.has_curve)


def first_record(plan: Plan, identity: Identity, pilot: Pilot) -> RunRecord:
    """What is known of a new run once its pilot has tried the attack and the directions."""
    network = plan.network
    trials = _trials(plan, pilot)
    chunk_size = _chunk_size(plan, rays_per_input=sum(trial.plan.draws for trial in trials))
    of_directions = {trial.plan.direction: trial.signature for trial in trials if trial.signature}
    versions = {package: version(package) for package in _PACKAGES}
    return RunRecord(
        id=run_id(identity),
        command=plan.settings.command,
        versions={"python": platform.python_version(), **versions},
        device=_device(plan),
        settings=identity,
        model=_about_model(plan, identity),
        data=_about_data(plan),
        attack=_about_attack(plan),
        verdict=Verification(**asdict(network.verdict)),
        plan=RunPlan(
            samples=len(plan.samples),
            chunk_size=chunk_size,
            chunks=math.ceil(len(plan.samples) / chunk_size),
            directions=[trial.plan for trial in trials],
            seen_classes=pilot.seen_classes(),
            growth=_growth_plan(plan),
        ),
        signatures=Signatures(
            logits=signatures.of_model(network), directions=of_directions, probes=None
        ),
        warnings=[],
    )


def job_for(plan: Plan, record: RunRecord, aimer: Aimer) -> Job:
    """It has no probes yet."""
    controls = {}
    for direction in record.plan.directions:
        if direction.worked_on is not None:
            controls[direction.direction] = read_chunk(plan, [direction.worked_on])
    return Job(
        model=replace(plan.model, data=None, prepare_image=None, prepare_array=None),
        example=plan.reader.example.to(plan.network.dtype),
        kept=plan.kept,
        classes=plan.classes,
        defaults=plan.network.defaults,
        plan=record.plan,
        directions=plan.directions,
        controls=controls,
        attacks=plan.attacks,
        has_curve=plan.has_curve,
        judges_by_draws=plan.judges_by_draws,
        references=aimer.references,
        budgets=aimer.budgets,
        effort=effort_of(plan.settings),
        probes=Probes(plan.features.value, probe=None),
        probe_scores=None,
        keeps_points=plan.settings.witnesses,
        seed=plan.settings.seed,
        device=_device(plan),
        batch_size=plan.settings.batch_size,
    )


def read_chunk(plan: Plan, samples: list[int]) -> Chunk:
    return Chunk(plan.reader.read(samples), plan.threats.of(samples))


def change_of_behaviour(record: RunRecord, job: Job, aimer: Aimer) -> str | None:
    """What no longer behaves as it did when the run began, if anything."""
    stored = record.signatures
    is_repeatable = not aimer.network.verdict.random
    if is_repeatable and not signatures.same_logits(
        stored.logits, signatures.of_model(aimer.network)
    ):
        return "model: the same weights, but other logits"
    for label, signature in stored.directions.items():
        control = job.controls[label]
        batch = control.batch
        u = aimer.aim(control.threat, job.directions[label], batch.x, batch.samples).u
        if not signatures.same_ray(signature, signatures.of_direction(u[0])):
            return f"direction {label}: the same name, but other rays"
    return None


def _trials(plan: Plan, pilot: Pilot) -> list[Trial]:
    settings = plan.settings
    for attack in plan.attacks:
        pilot.check_attack(attack)
    provers = Provers(plan.network, effort_of(settings))
    directions = plan.directions.items()
    trials = []
    for label, direction in track(directions, "Finding ranges", len(directions), settings.progress):
        trials.append(pilot.trial(label, direction, provers))
    work = len(plan.samples) * sum(trial.work * trial.plan.draws for trial in trials)
    if work:
        estimate = f"Proving every ray will take up to about {duration(work)} on two cores."
        say(estimate, settings.progress)
    return trials


def _growth_plan(plan: Plan) -> GrowthPlan | None:
    if not plan.growth_taps:
        return None
    units = [math.prod(plan.network.layers[tap]) for tap in (INPUT_TAP, *plan.growth_taps)]
    return GrowthPlan(taps=plan.growth_taps, units=units)


def _device(plan: Plan) -> str:
    """Where chunks are computed. A login node need not have its workers' device."""
    return str(plan.settings.device or plan.network.device)


def _chunk_size(plan: Plan, rays_per_input: int) -> int:
    device_type = _device(plan).partition(":")[0]
    size = min(
        suitable_batch(plan.network.widest, device_type),
        _MOST_INPUTS_PER_CHUNK,
        _MOST_RAYS_PER_CHUNK // max(1, rays_per_input),
    )
    if plan.settings.prove == "always":
        size = min(size, plan.network.defaults.inputs_per_costly_proof)
    if plan.settings.certify:
        size = min(size, _MOST_CERTIFICATES_PER_CHUNK)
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
        input_shape=tuple(plan.reader.example.shape),
        bounds=(float(low.min()), float(high.max())),
        classes=network.classes,
        class_names=class_names,
        notes=[str(note) for note in model.notes],
        doubts=[str(doubt) for doubt in model.doubts],
        facts=plain(model.facts),
    )


def _about_data(plan: Plan) -> AboutData:
    names = plan.split.feature_names
    return AboutData(
        size=plan.split.size,
        own=plan.settings.data is None,
        per_feature=_per_feature(plan),
        feature_names=[str(name) for name in names] if names else None,
    )


def _about_attack(plan: Plan) -> AboutAttack | None:
    if not plan.attacks:
        return None
    includes = {}
    for attack in plan.attacks:
        includes[attack.label] = list(traits_of(attack).includes) if plan.has_curve else []
    needs_gradient = [traits_of(attack).needs_gradient for attack in plan.attacks]
    return AboutAttack(
        includes=includes,
        allows_for_masking=False in needs_gradient and not plan.judges_by_draws,
        averaged_draws=AVERAGED_DRAWS if plan.judges_by_draws else None,
    )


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
