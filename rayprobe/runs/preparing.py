"""From a plan to a job: the pilot, the probes, and what `run.json` says of them."""

import math
import platform
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.common.errors import warn
from rayprobe.common.progress import say, track
from rayprobe.data import sampling
from rayprobe.data.references import draw_references
from rayprobe.plugging.interfaces import References
from rayprobe.probes import fitting, scoring
from rayprobe.probes.augmenting import MOST_COPIES
from rayprobe.probes.rungs import Probes, Rungs
from rayprobe.probes.taps import read_through
from rayprobe.rays.effort import Watch, duration
from rayprobe.rays.jacobian import jacobian_errors
from rayprobe.rays.threat import check_within
from rayprobe.runs import signatures
from rayprobe.runs.job import DirectionPlan, Job
from rayprobe.runs.pilot import Pilot, Trial, pilot_inputs
from rayprobe.runs.plan import Plan
from rayprobe.store.arrays import is_picture

# By whether the model is heavy.
_HELD_OUT = {False: 10_000, True: 200}
_FOR_MASKING = {False: 100, True: 8}
_REFERENCES = 1000


def prepare(plan: Plan, earlier: Mapping[str, Any] | None) -> tuple[Job, dict[str, Any]]:
    """The job, and the content of `run.json`. An `earlier` attempt's decisions are kept."""
    network = plan.network
    settings = plan.settings
    seed = int(plan.settings.seed)
    references = _references(plan)
    chosen = set(plan.samples)
    order = [sample for sample in sampling.shuffled(plan.split, seed) if sample in chosen]
    samples, x, clean = pilot_inputs(network, plan.reader, plan.threats, order, plan.classes)
    check_within(plan.threats.whole, x)
    _warn_of_whole_range(plan)
    scene = Scene(network, plan.model, seed, references, settings.at)
    pilot = Pilot(scene, settings, plan.threats.of(samples), samples, x, clean)
    if plan.attack:
        pilot.check_attack(plan.attack)
    directions = track(
        plan.directions.items(), "Finding ranges", len(plan.directions), settings.progress
    )
    trials = [pilot.trial(label, direction) for label, direction in directions]
    decisions = earlier["plan"] if earlier else _decisions(plan, trials)
    if work := len(plan.samples) * sum(trial.work * trial.plan.draws for trial in trials):
        say(
            f"Proving every ray will take up to about {duration(work)} on two cores.",
            settings.progress,
        )

    probes, held_out, about_probes = _probes(plan)
    job = Job(
        model=replace(plan.model, data=None, prepare_image=None, prepare_array=None),
        example=plan.reader.example.to(network.dtype),
        classes=plan.classes,
        restricted=plan.restricted,
        directions=plan.directions,
        plans=[DirectionPlan(**course) for course in decisions["courses"]],
        controls={
            t.plan.direction: plan.task([t.worked_on]) for t in trials if t.worked_on is not None
        },
        probes=probes,
        held_out=held_out.scores,
        attack=plan.attack,
        references=references,
        budgets=settings.at,
        witnesses=settings.witnesses,
        effort=replace(settings.effort, watch=Watch(settings.progress)),
        seed=seed,
        device=str(settings.device or network.device),
        batch_size=settings.batch_size,
    )
    masking = None
    if plan.attack and not earlier:
        others = references or draw_references(
            network, plan.reader, seed, min(4 * len(samples), _FOR_MASKING[network.is_heavy])
        )
        masking = replace(pilot, scene=replace(scene, references=others)).masking()
    few = x[: 1 if network.is_heavy else 8]
    packages = ("rayprobe", "torch", "numpy", "scikit-learn")
    return job, {
        "id": plan.id,
        "command": settings.command,
        "complete": False,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
        "device": job.device,
        "settings": plan.identity,
        "model": _about_model(plan),
        "data": {
            "size": plan.split.size,
            "own": settings.data is None,
            "per_feature": _per_feature(plan),
            "feature_names": plan.split.feature_names and list(plan.split.feature_names),
        },
        "verdict": asdict(network.verdict),
        "jacobian_error": jacobian_errors(network, few)
        if network.graph and len(few) and not earlier
        else None,
        "masking": masking,
        "held_out": held_out.model,
        "probes": about_probes,
        "plan": decisions,
        "signatures": {
            "directions": {
                trial.plan.direction: trial.signature for trial in trials if trial.signature
            },
            "rungs": signatures.of_rungs(Rungs(network, probes), plan.reader.example),
        },
    }


def _warn_of_whole_range(plan: Plan) -> None:
    threat = plan.threats.whole
    if threat.norm == "linf" and threat.scale is None and is_picture(plan.reader.example.shape):
        low, high = threat.box or plan.model.bounds
        width = float(torch.as_tensor(high - low).max())
        if wide := [eps for eps in plan.settings.at if eps >= width]:
            warn(
                f"A budget of {wide[0]:g} in L∞ lets every pixel take any value in its range. For "
                f"{wide[0]:g} grey levels, write {wide[0] * width:g}/255."
            )


def _references(plan: Plan) -> References | None:
    users = [*plan.directions.values(), *([plan.attack] if plan.attack else [])]
    wishes = [wish for user in users if (wish := getattr(user.value, "references", False))]
    if not wishes:
        return None
    named = [sample for wish in wishes if wish is not True for sample in wish]
    count = _REFERENCES if True in wishes else 0
    drawn = draw_references(plan.network, plan.reader, int(plan.settings.seed), count, named)
    return replace(drawn, kept=plan.classes.kept) if plan.restricted else drawn


def _decisions(plan: Plan, trials: list[Trial]) -> dict[str, Any]:
    # Chunks suit the device that computes them, which a login node need not have.
    kind = str(plan.settings.device or plan.network.device).partition(":")[0]
    rays = sum(trial.plan.draws for trial in trials)
    size = max(1, min(plan.network.suitable_batch(kind), 128, 2048 // rays))
    if plan.settings.prove == "always" and plan.network.is_heavy:
        size = 1  # A proof can take minutes, and a finished one should not be lost.
    return {
        "samples": len(plan.samples),
        "chunk_size": size,
        "chunks": math.ceil(len(plan.samples) / size),
        "courses": [asdict(trial.plan) for trial in trials],
    }


def _per_feature(plan: Plan) -> dict[str, list[float]] | None:
    """Bounds and scales that differ by feature, so that the report can show a row as it
    was tried."""
    threat = plan.threats.whole
    parts = dict(zip(("low", "high"), threat.box or (), strict=False)) | {"scale": threat.scale}
    shown = {
        name: part.flatten().clamp(-1e300, 1e300).tolist()[:1024]
        for name, part in parts.items()
        if isinstance(part, Tensor)
    }
    return shown if shown and not is_picture(plan.reader.example.shape) else None


def _about_model(plan: Plan) -> dict[str, Any]:
    model = plan.model
    network = plan.network
    low, high = (torch.as_tensor(bound).double() for bound in model.bounds)
    return {
        "name": model.name,
        "plugin": model.facts.get("plugin"),
        "weights_hash": plan.identity["weights_hash"],
        "parameters": network.weights,
        "work": network.work if network.graph else None,
        "input_shape": tuple(plan.reader.example.shape),
        "bounds": (float(low.min()), float(high.max())),
        "classes": network.classes,
        "class_names": model.class_names and [str(name) for name in model.class_names],
        "notes": list(model.notes),
        "facts": model.facts,
    }


def _probes(plan: Plan) -> tuple[Probes, scoring.HeldOut, dict[str, Any] | None]:
    network = plan.network
    settings = plan.settings
    example = plan.reader.example
    order = sampling.shuffled(plan.split, settings.seed)
    probes = controls = Probes(plan.features.value, None)
    if not plan.probe:
        if settings.indices is not None or settings.command == "evaluate":
            chosen = set(plan.samples)  # No more is asked for than a look at those.
            order = [sample for sample in order if sample in chosen][:500]
        rungs = Rungs(network, probes)
        most = _HELD_OUT[network.is_heavy]
        return (
            probes,
            scoring.score_held_out(
                rungs, rungs, plan.reader, order[:most], (), plan.classes, settings.progress
            ),
            None,
        )

    data = _probe_set(plan)
    sources = read_through(network, plan.taps)
    augments = (
        settings.augment
        and is_picture(example.shape)
        and not getattr(plan.probe.value, "uses_labels", True)
    )
    made = augments * min(plan.probe_samples - len(data.samples), MOST_COPIES * len(data.samples))
    fitted = list(dict.fromkeys(sources.values()))
    fitter = fitting.Fitter(
        network, fitted, plan.features, plan.probe, int(settings.seed), settings.progress, made
    )
    model_key = plan.identity["weights_hash"], plan.identity["operations"], plan.classes.kept
    states, control_states, cached = fitter.fitted(data, model_key)
    probes, controls = (
        Probes(plan.features.value, plan.probe.value, sources, each)
        for each in (states, control_states)
    )
    if plan.training is None:
        used = set(data.samples)
        order = [sample for sample in order if sample not in used]
    held_out = scoring.score_held_out(
        Rungs(network, probes),
        Rungs(network, controls),
        plan.reader,
        order[: _HELD_OUT[network.is_heavy]],
        set(data.hashes),
        plan.classes,
        settings.progress,
    )
    widths = dict(zip(fitted, fitter.widths(example), strict=True))
    taps = [
        {
            "tap": tap,
            "read_at": source,
            "features": widths[source],
            "converged": _converged(states[source]),
            **scores,
        }
        for (tap, source), scores in zip(sources.items(), held_out.taps, strict=True)
    ]
    scoring.warn_about_probes(plan.probe, data, taps, plan.classes)
    return (
        probes,
        held_out,
        {"fitted_on": len(data.samples), "made": made, "cached": cached, "taps": taps},
    )


def _probe_set(plan: Plan) -> fitting.ProbeSet:
    reader = sampling.Reader(plan.training, plan.reader.example) if plan.training else plan.reader
    order = sampling.shuffled(reader.split, plan.settings.seed)
    if plan.training is None:
        chosen = set(plan.samples)
        order = [sample for sample in order if sample not in chosen]
        # Some are kept back, so that the probes are judged on more than a few analysed inputs.
        order = order[: len(order) - min(max(0, 100 - len(chosen)), len(order) // 5)]
    batches = plan.reader.batches(plan.samples if order else [], 32)
    analysed = {sampling.input_hash(x) for batch in batches for x in batch.x}
    return fitting.gather(reader, order, plan.probe_samples, analysed, plan.classes)


def _converged(state: Mapping[str, Tensor]) -> bool | None:
    return bool(state["converged"]) if "converged" in state else None
