"""The stage of margins in a stress test: each severity's answer, and each breaking point."""

from collections.abc import Sequence

import torch

from rayprobe.common.errors import describe
from rayprobe.curves.batch import Curves
from rayprobe.curves.breaking_points import CurveSearch, Seen
from rayprobe.curves.pieces import PieceProver
from rayprobe.data.sampling import groups
from rayprobe.graph.isolation import isolated
from rayprobe.rays.geometry import classify
from rayprobe.rays.measure import measure_with
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.runs.stages.previews import add_preview
from rayprobe.runs.stages.rays import (
    SEEN_EPS,
    SEEN_LOGITS,
    AimedRay,
    curves_of,
    ray_records,
    rays_at_once,
)
from rayprobe.schema.outcomes import Guarantee, Status
from rayprobe.schema.records import RayRecord, SeverityRecord, StageRecord
from rayprobe.schema.run import CurvePlan
from rayprobe.store.entries import Entry


def follow_curves(bench: Bench, inputs: Inputs) -> list[Entry[StageRecord]]:
    """A misclassified input has no curve, but a corruption may set it right, so it is measured."""
    entries: list[Entry[StageRecord]] = []
    for plan in bench.job.plan.curves:
        ways = [
            AimedRay(sample, plan.corruption, draw, plan.reach, u=None)
            for sample in inputs.records
            for draw in range(plan.draws)
        ]
        for group in groups(ways, rays_at_once(bench.network)):
            entries += _isolated(bench, inputs, plan, group)
    return entries


def _isolated(
    bench: Bench, inputs: Inputs, plan: CurvePlan, ways: Sequence[AimedRay]
) -> list[Entry[StageRecord]]:
    entries: list[Entry[StageRecord]] = []
    outcomes = isolated(bench.network, lambda some: _followed(bench, inputs, plan, some), ways)
    for some, found in outcomes:
        if not isinstance(found, Exception):
            entries += found
            continue
        (way,) = some
        unanswered = _severity_record(way, [None] * len(plan.strengths))
        entries.append(Entry(unanswered.having(error=describe(found))))
        if _has_a_curve(bench, inputs, way):
            entries.append(Entry(way.record(Status.FAILED, describe(found))))
    return entries


def _has_a_curve(bench: Bench, inputs: Inputs, way: AimedRay) -> bool:
    return bench.job.has_curve and inputs.records[way.sample].status is None


def _severity_record(way: AimedRay, classes: Sequence[int | None]) -> SeverityRecord:
    return SeverityRecord(
        sample=way.sample, direction=way.direction, draw=way.draw, classes=list(classes)
    )


def _followed(
    bench: Bench, inputs: Inputs, plan: CurvePlan, ways: Sequence[AimedRay]
) -> list[Entry[StageRecord]]:
    curves = curves_of(bench, inputs, ways)
    distances = torch.tensor(plan.distances, dtype=torch.float64)
    rows = curves.rows.repeat_interleave(len(distances))
    logits = curves.logits(rows, distances.repeat(len(ways)))

    entries: list[Entry[StageRecord]] = []
    kept = bench.job.classes.kept
    for way, columns in zip(ways, classify(logits).view(len(ways), -1).tolist(), strict=True):
        classes = [kept[column] if column >= 0 else None for column in columns]
        entries.append(Entry(_severity_record(way, classes)))

    places = [place for place, way in enumerate(ways) if _has_a_curve(bench, inputs, way)]
    if places:
        followed = [ways[place] for place in places]
        at_severities = Seen(
            rows=torch.arange(len(places)).repeat_interleave(len(distances)),
            eps=distances.repeat(len(places)),
            logits=logits.unflatten(0, (len(ways), -1))[places].flatten(0, 1),
        )
        entries += _breaking_points(
            bench, curves_of(bench, inputs, followed), followed, at_severities
        )
    return entries


def _breaking_points(
    bench: Bench, curves: Curves, ways: Sequence[AimedRay], at_severities: Seen
) -> list[Entry[RayRecord]]:
    """The points that were seen stay pending, so that the ladders cost no more passes."""
    at_any_cost = bench.job.effort.at_any_cost
    searcher = CurveSearch(curves, at_severities, curves.effort.tries_every_step or at_any_cost)
    prover = None
    if bench.provers.can_prove and (bench.network.defaults.proves_curves or at_any_cost):
        prover = PieceProver(curves, bench.provers)
    found = measure_with(curves, curves.ends, searcher, prover)

    seen = searcher.seen
    past_the_flips = found.distance.where(found.distance.isfinite(), curves.ends)
    pictures = curves.at(curves.rows, past_the_flips).cpu()
    entries = []
    for row, record in enumerate(ray_records(bench, ways, curves, found)):
        if searcher.is_exhaustive(row) and record.guarantee is Guarantee.BRACKETED:
            record = record.having(guarantee=Guarantee.EXHAUSTIVE)
        own = seen.rows == row
        pending = {SEEN_EPS: seen.eps[own].numpy(), SEEN_LOGITS: seen.logits[own].numpy()}
        entry = Entry(record, pending=pending)
        add_preview(entry, "changed", pictures[row], keeps_full_size=False)
        entries.append(entry)
    return entries
