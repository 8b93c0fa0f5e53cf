"""The stage that measures how far each tap has moved at a ray's margin, beside noise as long."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.common.doubts import Doubt, raise_doubt
from rayprobe.common.errors import describe
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.interfaces import seed_from
from rayprobe.probes.growth import Movement
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs, Stacked
from rayprobe.runs.stages.rays import AimedRay, stacked_rays
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import GrowthRecord, RayRecord
from rayprobe.store.entries import Entry

Crossed = dict[tuple[int, str], Entry[RayRecord]]
"""The first draw's rays that flip, by sample and direction."""


def measure_growth(
    bench: Bench, inputs: Inputs, rays: Sequence[Entry[RayRecord]]
) -> list[Entry[GrowthRecord]]:
    """An input on which a tap fails has no growth, and loses nothing else."""
    crossed: dict[tuple[int, str], Entry[RayRecord]] = {}
    for entry in sorted(rays, key=lambda entry: entry.record.margin or 0):
        ray = entry.record
        # Of a random direction the first draw counts, and of a corruption the nearer way.
        if ray.status is Status.CROSSED and (ray.draw == 0 or bench.job.corrupters):
            crossed.setdefault((ray.sample, ray.direction), entry)

    def records_of(samples: Sequence[int]) -> list[GrowthRecord]:
        return _records(bench, inputs, samples, crossed)

    entries: list[Entry[GrowthRecord]] = []
    flipped = {sample for sample, _ in crossed}
    with_a_flip = [sample for sample in inputs.records if sample in flipped]
    for _, found in isolated(bench.network, records_of, with_a_flip):
        if isinstance(found, Exception):
            text = f"Growth by layer could not be measured on some inputs: {describe(found)}"
            raise_doubt(Doubt("growth", text, may_flatter=False))
        else:
            entries += map(Entry, found)
    return entries


def _records(
    bench: Bench, inputs: Inputs, samples: Sequence[int], crossed: Crossed
) -> list[GrowthRecord]:
    some = inputs.stacked(samples)
    assert bench.job.plan.growth is not None
    movement = Movement(bench.network, bench.job.plan.growth.taps, some.threat.scale)
    x = some.x.double()
    draws = torch.stack([_noise(bench, sample, x[0]) for sample in some.samples])
    plans = bench.job.plan.directions
    flips = [_flips(bench, inputs, some, crossed, plan.direction) for plan in plans]
    controls = [x + movement.noise_like(some.threat, points - x, draws) for points in flips]

    moved, by_noise = movement.between(x, [*flips, *controls]).chunk(2)
    return [
        GrowthRecord(
            sample=sample,
            direction=plan.direction,
            draw=crossed[sample, plan.direction].record.draw,
            moved=moved[place, row].tolist(),
            by_noise=by_noise[place, row].tolist(),
        )
        for place, plan in enumerate(plans)
        for row, sample in enumerate(some.samples)
        if (sample, plan.direction) in crossed
    ]


def _noise(bench: Bench, sample: int, like: Tensor) -> Tensor:
    source = torch.Generator().manual_seed(seed_from(bench.job.seed, sample, "growth"))
    return torch.randn(like.shape, generator=source, dtype=like.dtype)


def _flips(bench: Bench, inputs: Inputs, some: Stacked, crossed: Crossed, direction: str) -> Tensor:
    """The point at each ray's margin; NaN where it has none."""
    points = torch.full_like(some.x, torch.nan, dtype=torch.float64)
    rows = [row for row, sample in enumerate(some.samples) if (sample, direction) in crossed]
    if rows:
        entries = [crossed[some.samples[row], direction] for row in rows]
        rays, _ = stacked_rays(bench, inputs, [AimedRay.of(entry) for entry in entries])
        margins = torch.tensor([entry.record.margin for entry in entries], dtype=torch.float64)
        points[rows] = rays.at(rays.rows, margins, torch.float64).cpu()
    return points
