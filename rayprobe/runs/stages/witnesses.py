"""Makes records of witnesses. Any stage that meets a closer flip than is known may add one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rayprobe.attacks.quantisation import quantised
from rayprobe.attacks.witnesses import witnesses
from rayprobe.data.sampling import groups
from rayprobe.graph.isolation import isolated
from rayprobe.rays.results import Nearest
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs, Stacked
from rayprobe.runs.stages.rays import AimedRay, excursion, rays_at_once, stacked_rays
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import RayRecord, WitnessRecord
from rayprobe.schema.shapes import is_picture
from rayprobe.store.entries import Entry

_CHANGE = "change"


@dataclass(frozen=True)
class Flip:
    """A point that the module itself puts across an input's boundary, into `new_class`."""

    sample: int
    point: Tensor
    distance: float
    new_class: int


def flips_in(bench: Bench, samples: Sequence[int], found: Nearest) -> list[Flip]:
    """One for each of these inputs that has an entry in `found`."""
    flips = []
    for row, sample in enumerate(samples):
        distance = float(found.distance[row])
        if not math.isnan(distance):
            new_class = bench.job.classes.kept[int(found.new_class[row])]
            flips.append(Flip(sample, found.point[row], distance, new_class))
    return flips


def closest_flips(flips: Iterable[Flip]) -> dict[int, Flip]:
    """By sample. The first of equally close ones is kept."""
    closest: dict[int, Flip] = {}
    for flip in flips:
        if flip.sample not in closest or flip.distance < closest[flip.sample].distance:
            closest[flip.sample] = flip
    return closest


def closest_witnesses(entries: Iterable[Entry[WitnessRecord]]) -> dict[int, Entry[WitnessRecord]]:
    """By sample. A witness is only ever added if it is closer, so the last is the closest."""
    return {entry.record.sample: entry for entry in entries}


def perturbations(closest: Mapping[int, Entry[WitnessRecord]], some: Stacked) -> Tensor:
    """From each input to its witness; NaN where it has none."""
    changes = torch.full_like(some.x, torch.nan, dtype=torch.float64)
    for row, sample in enumerate(some.samples):
        if sample in closest:
            changes[row] = torch.tensor(closest[sample].pending[_CHANGE][0])
    return changes


def flips_on_rays(
    bench: Bench, inputs: Inputs, rays: Sequence[Entry[RayRecord]], known: Mapping[int, float]
) -> list[Flip]:
    """The flips of rays that cross sooner than the distance that is `known` for their input."""
    shortest: dict[int, Entry[RayRecord]] = {}
    bounds = dict(known)
    for entry in rays:
        ray = entry.record
        has_flipped = ray.status in (Status.CROSSED, Status.TIE) and ray.realised is not None
        if has_flipped and (ray.realised or 0) < bounds.get(ray.sample, math.inf):
            shortest[ray.sample] = entry
            bounds[ray.sample] = ray.realised or 0

    def flips_of(some: Sequence[Entry[RayRecord]]) -> list[Flip]:
        batch, _ = stacked_rays(bench, inputs, [AimedRay.of(entry) for entry in some])
        samples = [entry.record.sample for entry in some]
        margins = torch.tensor([entry.record.margin for entry in some], dtype=torch.float64)
        # A witness lies up to a tolerance past the margin, and must still be closer then.
        at_most = batch.realised(margins) + batch.tolerance(batch.rows, margins)
        is_closer = at_most < torch.tensor([known.get(sample, math.inf) for sample in samples])
        return flips_in(bench, samples, witnesses(batch, margins.where(is_closer, torch.nan)))

    flips = []
    for group in groups(list(shortest.values()), rays_at_once(bench.network)):
        for _, found in isolated(bench.network, flips_of, group):
            if not isinstance(found, Exception):
                flips += found
    return [flip for flip in flips if flip.distance < known.get(flip.sample, math.inf)]


def closer_witnesses(
    bench: Bench,
    inputs: Inputs,
    rays: Sequence[Entry[RayRecord]],
    earlier: Sequence[Entry[WitnessRecord]],
) -> list[Entry[WitnessRecord]]:
    """The witnesses on `rays` that are closer than the `earlier` ones."""
    known = {sample: entry.record.distance for sample, entry in closest_witnesses(earlier).items()}
    return witness_entries(bench, inputs, flips_on_rays(bench, inputs, rays, known))


def witness_entries(
    bench: Bench, inputs: Inputs, flips: Sequence[Flip]
) -> list[Entry[WitnessRecord]]:
    in_bytes = _in_bytes(bench, inputs, flips)
    entries = []
    for flip in flips:
        x = inputs.x(flip.sample)
        point = flip.point.to(x.dtype)
        levels, quantised_distance = in_bytes.get(flip.sample, (None, None))
        record = WitnessRecord(
            sample=flip.sample,
            distance=flip.distance,
            new_class=flip.new_class,
            outside=float(excursion(bench.job.model, x[None], point[None])),
            quantised_distance=quantised_distance,
        )
        entry = Entry(record, pending={_CHANGE: (point - x)[None].numpy()})
        if bench.job.keeps_points:
            entry.points["witness"] = point[None].numpy()
            entry.points["input"] = x[None].numpy()
        if levels is not None:
            entry.points["quantised"] = levels[None].numpy()
        entries.append(entry)
    return entries


def _in_bytes(
    bench: Bench, inputs: Inputs, flips: Sequence[Flip]
) -> dict[int, tuple[Tensor, float]]:
    """By sample, a picture of 256 levels that also flips, and its distance."""
    if not flips or not bench.job.keeps_points or bench.smoothed is not None:
        return {}
    if not _has_levels(inputs.stacked([flips[0].sample])):
        return {}

    def quantise(some: Sequence[Flip]) -> tuple[Tensor, Tensor]:
        starts = inputs.stacked([flip.sample for flip in some])
        threat = starts.threat
        if some[0].distance == 0:  # It need only stay wrong, and not reach a target.
            threat = replace(threat, target=None)
        own_classes = [inputs.records[flip.sample].own_class for flip in some]
        leader = torch.tensor([bench.job.classes.column(k) for k in own_classes if k is not None])
        points = torch.stack([flip.point.to(starts.x.dtype) for flip in some]).double()
        return quantised(bench.network, threat, starts.x, points, leader)

    attacked = [flip for flip in flips if flip.distance > 0]
    unchanged = [flip for flip in flips if flip.distance == 0]
    found = {}
    for alike in (attacked, unchanged):
        for some, result in isolated(bench.network, quantise, alike):
            if isinstance(result, Exception):
                continue
            for flip, levels, distance in zip(some, result[0], result[1].tolist(), strict=True):
                if not math.isnan(distance):
                    found[flip.sample] = (levels, distance)
    return found


def _has_levels(some: Stacked) -> bool:
    """Whether the inputs are pictures that are clipped to one finite range."""
    if some.threat.box is None or not is_picture(some.x.shape[1:]):
        return False
    low, high = some.threat.box
    return isinstance(low, float) and math.isfinite(high - low)
