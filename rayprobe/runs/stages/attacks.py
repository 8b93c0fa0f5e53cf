"""The stage in which a round's attacks try the inputs, and a judge says what came of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rayprobe.common.errors import describe
from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.traits import traits_of
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.runs.stages.judges import Findings, judge_of
from rayprobe.runs.stages.labels import distances_to_labels
from rayprobe.runs.stages.witnesses import closest_flips, flips_on_rays, witness_entries
from rayprobe.schema.records import AttackRecord, RayRecord, StageRecord, WitnessRecord
from rayprobe.schema.run import PlannedAttack, Purpose
from rayprobe.store.entries import Entries, Entry, of_kind


@dataclass(frozen=True)
class _Attempt:
    """One attack on the samples that it tried, with the errors that it raised on any."""

    planned: PlannedAttack
    samples: list[int]
    findings: Findings
    errors: dict[int, str]


def attack_inputs(
    bench: Bench, inputs: Inputs, number: int, earlier: Entries
) -> list[Entry[StageRecord]]:
    """For the round of this `number`, a record of each try, and each witness that is closer."""
    if bench.job.corrupters:  # A corrupted input is no witness of any distance.
        return []
    this_round = bench.job.plan.rounds[number]
    witnesses = [entry.record for entry in of_kind(earlier, WitnessRecord)]
    known = {witness.sample: witness.distance for witness in witnesses}

    findings = Findings()
    if number == 0:
        findings = _as_they_are(bench, inputs)
    attempts = []
    for planned in this_round.attacks:
        nearest = _least_distances(known, findings)
        attempt = _attempt(
            bench, inputs, planned, _open_to(bench, inputs, planned, nearest, earlier)
        )
        attempts.append(attempt)
        if planned.purpose is not Purpose.AUDIT:
            findings.add(attempt.findings)

    records: list[StageRecord] = [*findings.draws]
    moved = findings.moved | set(known)
    for attempt in attempts:
        records += _records(bench, inputs, attempt, moved | attempt.findings.moved)
    if this_round.seeks_labels:
        records += distances_to_labels(bench, inputs)

    if number == 0:
        rays = of_kind(earlier, RayRecord)
        findings.flips += flips_on_rays(bench, inputs, rays, _least_distances(known, findings))
    flips = closest_flips(findings.flips).values()
    closer = [flip for flip in flips if flip.distance < known.get(flip.sample, math.inf)]
    return [*map(Entry, records), *witness_entries(bench, inputs, closer)]


def _least_distances(known: dict[int, float], findings: Findings) -> dict[int, float]:
    least = dict(known)
    for flip in findings.flips:
        least[flip.sample] = min(flip.distance, least.get(flip.sample, math.inf))
    return least


def _as_they_are(bench: Bench, inputs: Inputs) -> Findings:
    """An input on which the model fails now fails under the attacks too, which name the error."""
    findings = Findings()
    judge = judge_of(bench, inputs)
    for _, found in isolated(bench.network, judge.as_they_are, list(inputs.records)):
        if not isinstance(found, Exception):
            findings.add(found)
    return findings


def _open_to(
    bench: Bench,
    inputs: Inputs,
    planned: PlannedAttack,
    nearest: dict[int, float],
    earlier: Entries,
) -> list[int]:
    """The samples on which an attack has work. One that it has decided already needs none."""
    samples = judge_of(bench, inputs).contestants()
    least_budget = min(planned.budgets, default=0)
    if planned.purpose is Purpose.AUDIT:
        standing = [one for one in samples if nearest.get(one, math.inf) > least_budget]
        return [sample for sample in standing if sample in bench.job.audited]

    closed = set(traits_of(bench.job.attacks[planned.attack]).skips)
    for entry in of_kind(earlier, AttackRecord):
        record = entry.record
        is_its_own = record.attack == planned.attack and not record.is_audit
        if is_its_own and record.distance is not None and record.distance <= least_budget:
            closed.add(record.sample)
    return [sample for sample in samples if sample not in closed]


def _attempt(bench: Bench, inputs: Inputs, planned: PlannedAttack, samples: list[int]) -> _Attempt:
    attack = bench.job.attacks[planned.attack]
    judge = judge_of(bench, inputs)
    aimer = replace(bench.aimer, budgets=planned.budgets)
    if planned.purpose is Purpose.AUDIT:
        aimer = replace(aimer, curve=False)

    def judged(some: Sequence[int]) -> Findings:
        try:
            return judge.under(attack, aimer, some)
        except NoGradient:  # It holds for every input, so there is none to single out.
            return Findings()

    attempt = _Attempt(planned, samples, Findings(), errors={})
    for some, found in isolated(bench.network, judged, samples):
        if not isinstance(found, Exception):
            attempt.findings.add(found)
        elif planned.purpose is not Purpose.COMPANION:  # A companion just finds nothing.
            attempt.errors[some[0]] = f"{attack.label} failed: {describe(found)}"
    return attempt


def _records(bench: Bench, inputs: Inputs, attempt: _Attempt, moved: set[int]) -> list[StageRecord]:
    """`moved` holds the samples on which any attack got anywhere."""
    planned = attempt.planned
    is_audit = planned.purpose is Purpose.AUDIT
    failed = set(attempt.errors)
    if planned.purpose is not Purpose.COMPANION:
        failed |= _failures(bench, inputs, planned, set(attempt.samples) - moved)

    distances = {flip.sample: flip.distance for flip in attempt.findings.flips}
    records: list[StageRecord] = [
        AttackRecord(
            sample=sample,
            attack=planned.attack,
            budgets=tuple(planned.budgets),
            seeks_distance=planned.seeks_distance,
            is_audit=is_audit,
            distance=distances.get(sample),
            failed=sample in failed,
            error=attempt.errors.get(sample),
        )
        for sample in attempt.samples
    ]
    if is_audit:
        records += [draws.having(is_audit=True) for draws in attempt.findings.draws]
    return records


def _failures(bench: Bench, inputs: Inputs, planned: PlannedAttack, unmoved: set[int]) -> set[int]:
    """The samples on which finding nothing is a failure, and so no sign of robustness."""
    attack = bench.job.attacks[planned.attack]
    failed = set(_without_gradient(bench, inputs, attack, sorted(unmoved)))
    if planned.seeks_distance and traits_of(attack).minimises:
        failed.update(sample for sample in unmoved if _has_a_flip(bench, inputs, sample))
    return failed


def _without_gradient(
    bench: Bench, inputs: Inputs, attack: Choice, samples: Sequence[int]
) -> list[int]:
    """The inputs at which the attack had nothing to follow."""

    def among(some: Sequence[int]) -> list[int]:
        try:
            responds = bench.network.responds(inputs.stacked(some).x).tolist()
        except NoGradient:  # A zero gradient may be a dead model, but this is only a black box.
            return [] if traits_of(attack).needs_gradient is False else list(some)
        return [sample for sample, does in zip(some, responds, strict=True) if not does]

    found: list[int] = []
    for some, result in isolated(bench.network, among, samples):
        found += some if isinstance(result, Exception) else result
    return found


def _has_a_flip(bench: Bench, inputs: Inputs, sample: int) -> bool:
    """Whether a flip is known to exist: the threat lets it become an input of another class."""
    threat = inputs.stacked([sample]).threat
    if threat.mask is not None or threat.target is not None:
        return False
    prediction = inputs.records[sample].prediction
    return any(k != prediction for k in bench.job.plan.seen_classes)
