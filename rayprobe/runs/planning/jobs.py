"""From a plan to what a process needs for its work: the job, its aimer and its chunks."""

from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.data.references import draw_references
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.interfaces import seed_from
from rayprobe.plugging.traits import traits_of
from rayprobe.probes.rungs import Probes
from rayprobe.rays.effort import Effort
from rayprobe.runs.execution.job import Chunk, Job
from rayprobe.runs.planning import signatures
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.planning.rounds import audited_samples
from rayprobe.schema.defaults import AVERAGED_DRAWS
from rayprobe.schema.run import (
    RunRecord,
)
from rayprobe.schema.settings import Preset

_REFERENCES = 1000


def effort_of(settings: Preset) -> Effort:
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
    for user in (*plan.directions.values(), *plan.all_attacks):
        wish = traits_of(user).references
        if wish is True:
            count = _REFERENCES
        elif wish:
            named += wish
    references = None
    if count or named:
        drawn = draw_references(plan.network, plan.reader, plan.settings.seed, count, named)
        references = replace(drawn, kept=plan.kept)
    seed = plan.settings.seed
    return Aimer(plan.network, plan.model, seed, references, plan.budgets, plan.has_curve)


def job_for(plan: Plan, record: RunRecord, aimer: Aimer) -> Job:
    """It has no probes yet."""
    return Job(
        model=replace(plan.model, data=None, prepare_image=None, prepare_array=None),
        example=plan.reader.example.to(plan.network.dtype),
        kept=plan.kept,
        classes=plan.classes,
        defaults=plan.network.defaults,
        plan=record.plan,
        directions=plan.directions,
        corrupters=plan.corrupters,
        controls=_controls(plan, record),
        attacks=_attacks_by_label(plan, record),
        audited=audited_samples(plan.samples),
        has_curve=plan.has_curve,
        averaged_draws=None if record.attack is None else record.attack.averaged_draws,
        smoothing=plan.smoothing,
        attacked_noise=_attacked_noise(plan),
        references=aimer.references,
        budgets=aimer.budgets,
        effort=effort_of(plan.settings),
        probes=Probes(plan.features.value, probe=None),
        probe_scores=None,
        keeps_points=plan.settings.witnesses,
        seed=plan.settings.seed,
        device=device_of(plan),
        batch_size=plan.settings.batch_size,
    )


def _attacked_noise(plan: Plan) -> Tensor | None:
    """Half the draws mirror the others, so that a linear model's mean is exact."""
    if plan.smoothing is None:
        return None
    source = torch.Generator().manual_seed(seed_from(plan.settings.seed, "attacked noise"))
    half = torch.randn(AVERAGED_DRAWS // 2, *plan.reader.example.shape, generator=source)
    threat = plan.threats.whole
    if threat.mask is not None and len(threat.mask) > 1:  # It only aims, so it may ignore those.
        threat = replace(threat, mask=None)
    return threat.in_units(plan.smoothing.sigma * torch.cat([half, -half]))


def _controls(plan: Plan, record: RunRecord) -> dict[str, Chunk]:
    controls = {}
    for direction in record.plan.directions:
        if direction.worked_on is not None:
            controls[direction.direction] = read_chunk(plan, [direction.worked_on])
    return controls


def _attacks_by_label(plan: Plan, record: RunRecord) -> dict[str, Choice]:
    """An earlier round may have had an audit that this command does not ask for."""
    attacks = {attack.label: attack for attack in plan.all_attacks}
    for planned in record.plan.attacks:
        if planned.attack not in attacks:
            attacks[planned.attack] = choose("attack", planned.attack)
    return attacks


def read_chunk(plan: Plan, samples: list[int]) -> Chunk:
    return Chunk(plan.reader.read(samples), plan.threats.of(samples))


def change_of_behaviour(plan: Plan, record: RunRecord, aimer: Aimer) -> str | None:
    """What no longer behaves as it did when the run began, if anything."""
    stored = record.signatures
    is_repeatable = not aimer.network.verdict.random
    if is_repeatable and not signatures.same_logits(
        stored.logits, signatures.of_model(aimer.network)
    ):
        return "model: the same weights, but other logits"
    controls = _controls(plan, record)
    for label, signature in stored.directions.items():
        control = controls[label]
        batch = control.batch
        u = aimer.aim(control.threat, plan.directions[label], batch.x, batch.samples).u
        if not signatures.same_ray(signature, signatures.of_direction(u[0])):
            return f"direction {label}: the same name, but other rays"
    return None


def device_of(plan: Plan) -> str:
    """Where chunks are computed. A login node need not have its workers' device."""
    return str(plan.settings.device or plan.network.device)
