"""The stage that reads every layer along each ray, and so looks at the whole ray again."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.errors import describe
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import groups
from rayprobe.graph.isolation import isolated
from rayprobe.probes import readability
from rayprobe.probes.ladder import Ladder, prediction_depth
from rayprobe.probes.rungs import gamma
from rayprobe.probes.scan import depth_by_ratio, scan, scan_again
from rayprobe.rays.geometry import Rays
from rayprobe.rays.measure import conclude
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.search import Search
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.runs.stages.rays import (
    SEEN_EPS,
    SEEN_LOGITS,
    AimedRay,
    ray_records,
    rays_at_once,
    stacked_rays,
)
from rayprobe.runs.stages.witnesses import closer_witnesses
from rayprobe.schema.outcomes import MEASURED, Status
from rayprobe.schema.records import (
    DepthRecord,
    LadderRecord,
    RayRecord,
    StageRecord,
    WitnessRecord,
)
from rayprobe.store.entries import Entry, of_kind


def read_layers(
    bench: Bench,
    inputs: Inputs,
    rays: Sequence[Entry[RayRecord]],
    witnesses: Sequence[Entry[WitnessRecord]],
) -> list[Entry[StageRecord]]:
    """Each input's depth and each ray's ladder, and a record of any earlier flip that they meet."""
    entries: list[Entry[StageRecord]] = []
    if bench.rungs.taps:
        entries += map(Entry, _clean_depths(bench, inputs))

    measured = [entry for entry in rays if entry.record.status in MEASURED]
    for group in groups(measured, rays_at_once(bench.network)):
        outcomes = isolated(bench.network, lambda some: _scanned(bench, inputs, some), group)
        for some, found in outcomes:
            if isinstance(found, Exception):
                entries.append(Entry(_empty_ladder(some[0].record).having(error=describe(found))))
            else:
                entries += found
    earlier_flips = of_kind(entries, RayRecord)
    return [*entries, *closer_witnesses(bench, inputs, earlier_flips, witnesses)]


def _clean_depths(bench: Bench, inputs: Inputs) -> list[DepthRecord]:
    def depths_of(samples: Sequence[int]) -> list[float]:
        starts = inputs.stacked(samples)
        _, scores = bench.rungs.scores(starts.x)
        (moving,) = gamma(scores, starts.clean.argmax(1))
        return prediction_depth(moving.numpy()).tolist()

    records = []
    for samples, depths in isolated(bench.network, depths_of, list(inputs.records)):
        if isinstance(depths, Exception):
            records.append(DepthRecord(sample=samples[0], depth=None, error=describe(depths)))
            continue
        for sample, depth in zip(samples, depths, strict=True):
            records.append(
                DepthRecord(sample=sample, depth=None if math.isnan(depth) else int(depth))
            )
    return records


def _scanned(
    bench: Bench, inputs: Inputs, entries: Sequence[Entry[RayRecord]]
) -> list[Entry[StageRecord]]:
    """For each ray, its ladder, and a new record of the ray if it has an earlier flip."""
    records = [entry.record for entry in entries]
    aimed = [AimedRay.of(entry) for entry in entries]
    rays, eps_max = stacked_rays(bench, inputs, aimed)
    search = _search_so_far(rays, eps_max, records, bench.job.classes)
    proved_to = search.proof.reach.clone()
    if rays.is_straight:
        ladders = scan(search, bench.rungs)
    else:
        ladders = scan_again(search, bench.rungs, *_seen_points(entries))

    found: list[Entry[StageRecord]] = []
    margins, _ = search.arrivals()
    is_outdated = margins < torch.tensor([record.margin for record in records], dtype=torch.float64)
    is_outdated |= search.proof.reach < proved_to  # A point has contradicted its proof.
    if is_outdated.any():
        anew = ray_records(bench, aimed, rays, conclude(search))
        for row in is_outdated.nonzero()[:, 0].tolist():
            records[row] = anew[row].having(proof_passes=records[row].proof_passes)
            found.append(aimed[row].entry(records[row], bench.network))
    for record, ladder in zip(records, ladders, strict=True):
        if record.status in MEASURED:
            found.append(_ladder_entry(bench, record, ladder))
    return found


def _seen_points(entries: Sequence[Entry[RayRecord]]) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, ε and logits of the points that the search for breaking points evaluated."""
    counts = torch.tensor([len(entry.pending[SEEN_EPS]) for entry in entries])
    eps = np.concatenate([entry.pending[SEEN_EPS] for entry in entries])
    logits = np.concatenate([entry.pending[SEEN_LOGITS] for entry in entries])
    return torch.repeat_interleave(counts), torch.from_numpy(eps), torch.from_numpy(logits)


def _search_so_far(
    rays: Rays, eps_max: Tensor, records: Sequence[RayRecord], classes: Classes
) -> Search:
    """A search that knows each ray's proof, and its margin if that is not proved."""
    proof = Proof(rays)
    located = []  # Each is a ray, its margin, and the classes before and after it.
    for row, record in enumerate(records):
        crossings = [(eps, classes.column(k)) for eps, k in record.crossings]
        proof.recall(row, record.proved_to or 0, crossings)
        if record.status is not Status.CROSSED or proof.arrived[row] or not rays.is_straight:
            continue  # A curve's own points will show its margin again.
        before = int(rays.prediction[row])
        for eps, after in crossings:
            if eps == record.margin:
                located.append((row, eps, before, after))
                break
            before = after
    search = Search(proof, eps_max)
    if located:
        rows, margins, befores, afters = torch.tensor(located, dtype=torch.float64).T
        search.recall_margins(rows.long(), margins, befores.long(), afters.long())
    return search


def _empty_ladder(ray: RayRecord) -> LadderRecord:
    return LadderRecord(sample=ray.sample, direction=ray.direction, draw=ray.draw)


def _ladder_entry(bench: Bench, ray: RayRecord, ladder: Ladder) -> Entry[LadderRecord]:
    """The `ladder` holds columns of the network, and the entry the model's own classes."""
    kept = bench.job.classes.kept
    first_column = int(ladder.classes[0])
    returns = [eps for eps, column in ladder.crossings if column == first_column]
    first_flip = ladder.crossings[0][0] if ladder.crossings else math.inf
    exact_taps = bench.rungs.exact_taps
    record = _empty_ladder(ray).having(
        crossings=len(ladder.crossings),
        reentry_eps=returns[0] if returns else None,
        tap_crossings=ladder.tap_crossings | dict.fromkeys(exact_taps, first_flip),
    )
    crossings = [(eps, kept[column]) for eps, column in ladder.crossings]
    entry = Entry(
        record,
        arrays={
            "eps": ladder.eps,
            "classes": np.take(kept, ladder.classes).astype(np.int32),
            "frozen": ladder.frozen,
            "moving": ladder.moving,
            "crossings": np.array(crossings, np.float64).reshape(-1, 2),
        },
    )
    if bench.job.probe_scores is None or ray.margin is None or ray.new_class is None:
        return entry

    entry.arrays["depth"] = depth_by_ratio(ladder, ray.margin)[None]
    taps = bench.rungs.taps
    new_column = bench.job.classes.column(ray.new_class)
    correlations = readability.correlations(bench.job.probe_scores, first_column, new_column)
    reads = dict(zip(taps, correlations, strict=True)) | dict.fromkeys(exact_taps, 1.0)
    record = record.having(reads=reads)
    is_readable = [value >= readability.READABLE for value in reads.values()]
    if formed := readability.formation(ladder, ray.margin, is_readable):
        place, no_earlier = formed
        record = record.having(forms_at=taps[place], forms_no_earlier=no_earlier)
    return replace(entry, record=record)
