"""The last stage, which certifies a radius round each input, short of its nearest known flip."""

import math
from collections.abc import Sequence

from rayprobe.certificates.certifier import Certifier
from rayprobe.runs.execution.job import Bench, Chunk
from rayprobe.runs.stages.inputs import read_again
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import (
    CertificateRecord,
    InputRecord,
    RayRecord,
    StageRecord,
    WitnessRecord,
)
from rayprobe.store.entries import Entry

_SURELY_PAST_A_MARGIN = 1.01  # A margin may fall short of its flip by a tolerance.


def certify_inputs(
    bench: Bench, chunk: Chunk, records: Sequence[StageRecord]
) -> list[Entry[CertificateRecord]]:
    """It takes nothing that is pending, so that it can be added to a finished run."""
    flips = _nearest_flips(records)
    entries = []
    for record in records:
        if not isinstance(record, InputRecord) or record.status is not None:
            continue
        assert record.prediction is not None
        threat = chunk.threat[[chunk.batch.samples.index(record.sample)]]
        x = read_again(chunk, record.sample)[None]
        leader = bench.job.classes.column(record.prediction)
        certifier = Certifier(bench.network, bench.layered, threat, x, leader)
        radius = _radius(bench, certifier, flips.get(record.sample, math.inf))
        entries.append(Entry(CertificateRecord(sample=record.sample, radius=radius)))
    return entries


def _nearest_flips(records: Sequence[StageRecord]) -> dict[int, float]:
    """By sample, a distance within which a flip is known to lie."""
    nearest: dict[int, float] = {}
    for record in records:
        match record:
            case WitnessRecord():
                distance = record.distance
            case RayRecord(status=Status.CROSSED) if record.realised is not None:
                distance = _SURELY_PAST_A_MARGIN * record.realised
            case _:
                continue
        nearest[record.sample] = min(distance, nearest.get(record.sample, math.inf))
    return nearest


def _radius(bench: Bench, certifier: Certifier, flips_at: float) -> float:
    """With budgets, all the work goes to those that no witness has decided."""
    job = bench.job
    work = job.plan.certify_work
    assert work is not None
    if not job.budgets:
        return certifier.largest_radius(flips_at, work)
    radius = certifier.plain_radius(flips_at) if job.has_curve else 0.0
    undecided = [budget for budget in job.budgets if radius < budget < flips_at]
    return max(radius, certifier.largest_budget(undecided, work))
