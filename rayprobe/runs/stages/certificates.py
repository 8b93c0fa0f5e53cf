"""The stage that certifies a radius round each input, short of its nearest known flip."""

import math

from rayprobe.certificates.certifier import Question, certified_radii
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import AttackRecord, CertificateRecord, RayRecord, WitnessRecord
from rayprobe.store.entries import Entries, Entry, of_kind

_SURELY_PAST_A_MARGIN = 1.01  # A margin may fall short of its flip by a tolerance.


def certify_inputs(
    bench: Bench, inputs: Inputs, number: int, earlier: Entries
) -> list[Entry[CertificateRecord]]:
    """At the budgets of the round of this `number`, but for those that an earlier one certified."""
    budgets = bench.job.plan.rounds[number].certify_at or []
    flips = _nearest_flips(earlier)
    held: dict[int, float] = {}
    for entry in of_kind(earlier, CertificateRecord):
        held[entry.record.sample] = max(entry.record.radius, held.get(entry.record.sample, 0))

    questions = []
    for sample in inputs.with_status(None):
        still_open = [eps for eps in budgets if eps > held.get(sample, 0)]
        if sample in held and not still_open:
            continue
        one = inputs.stacked([sample])
        questions.append(
            Question(
                sample=sample,
                x=one.x,
                threat=one.threat,
                leader=int(one.clean.argmax()),
                flips_at=flips.get(sample, math.inf),
                budgets=still_open,
                seeks_radius=bench.job.has_curve and sample not in held,
            )
        )
    radii = certified_radii(bench.certifier, questions)
    return [
        Entry(CertificateRecord(sample=question.sample, radius=radius))
        for question, radius in zip(questions, radii, strict=True)
    ]


def _nearest_flips(entries: Entries) -> dict[int, float]:
    """By sample, a distance within which a flip is known to lie."""
    nearest: dict[int, float] = {}
    for entry in entries:
        record = entry.record
        match record:
            case WitnessRecord() | AttackRecord() if record.distance is not None:
                distance = record.distance
            case RayRecord(status=Status.CROSSED) if record.realised is not None:
                distance = _SURELY_PAST_A_MARGIN * record.realised
            case _:
                continue
        nearest[record.sample] = min(distance, nearest.get(record.sample, math.inf))
    return nearest
