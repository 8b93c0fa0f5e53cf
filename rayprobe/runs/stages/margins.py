"""The stages that aim rays and find their margins: before the attack, and through its witnesses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Vectors
from rayprobe.common.errors import describe
from rayprobe.data.sampling import groups
from rayprobe.graph.isolation import isolated
from rayprobe.rays.faults import direction_faults
from rayprobe.rays.geometry import grid
from rayprobe.rays.measure import GridSearch, measure
from rayprobe.rays.threat import allowed, unit_in
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs, Stacked
from rayprobe.runs.stages.previews import add_preview
from rayprobe.runs.stages.rays import AimedRay, ray_records, rays_at_once, stacked_rays
from rayprobe.runs.stages.witnesses import closer_witnesses, closest_witnesses, perturbations
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import RayRecord, WitnessRecord
from rayprobe.schema.run import DirectionPlan
from rayprobe.store.entries import Entry

# A ray through a witness runs on to this many times the witness's distance.
_PAST_THE_WITNESS = 2

VectorSource = Callable[[DirectionPlan, int, Stacked], Vectors]
"""Gives the vectors of one direction and draw, for some inputs."""


def find_margins(bench: Bench, inputs: Inputs) -> list[Entry[RayRecord]]:
    """A record for each ray of every direction that does not wait for the attack."""

    def aim(plan: DirectionPlan, draw: int, some: Stacked) -> Vectors:
        direction = bench.job.directions[plan.direction]
        return bench.aimer.aim(some.threat, direction, some.x, some.samples, draw, some.clean)

    plans = [plan for plan in bench.job.plan.directions if not plan.through_witness]
    return _measured(bench, inputs, _aimed(bench, inputs, plans, aim))


def follow_witnesses(
    bench: Bench, inputs: Inputs, witnesses: Sequence[Entry[WitnessRecord]]
) -> list[Entry[RayRecord | WitnessRecord]]:
    """A record for the ray through each witness, and any closer witness that lies on it."""
    closest = closest_witnesses(witnesses)

    def aim(_plan: DirectionPlan, _draw: int, some: Stacked) -> Vectors:
        return Vectors(perturbations(closest, some), maps=None)

    plans = [plan for plan in bench.job.plan.directions if plan.through_witness]
    rays = _measured(bench, inputs, _aimed(bench, inputs, plans, aim))
    return [*rays, *closer_witnesses(bench, inputs, rays, witnesses)]


@dataclass(frozen=True)
class _Unmeasured:
    """A ray that is aimed, and the map behind it if it has one."""

    ray: AimedRay
    map: Tensor | None


def _aimed(
    bench: Bench, inputs: Inputs, plans: Sequence[DirectionPlan], source: VectorSource
) -> Iterator[_Unmeasured | RayRecord]:
    """Every ray, one group at a time. One that cannot be aimed comes as its finished record."""
    for plan in plans:
        for draw in range(plan.draws):
            for samples in groups(inputs.with_status(None), bench.network.group_size):
                yield from _aimed_group(bench, inputs, samples, plan, draw, source)


def _aimed_group(
    bench: Bench,
    inputs: Inputs,
    samples: Sequence[int],
    plan: DirectionPlan,
    draw: int,
    source: VectorSource,
) -> Iterator[_Unmeasured | RayRecord]:
    def aim(some: Sequence[int]) -> Vectors:
        return source(plan, draw, inputs.stacked(some))

    def aim_at_the_control() -> None:
        if control := bench.job.controls.get(plan.direction):
            direction = bench.job.directions[plan.direction]
            bench.aimer.aim(control.threat, direction, control.batch.x, control.batch.samples)

    def without_a_ray(sample: int, status: Status, error: str | None = None) -> RayRecord:
        return RayRecord(
            sample=sample,
            direction=plan.direction,
            draw=draw,
            eps_max=plan.eps_max,
            status=status,
            error=error,
        )

    for some, vectors in isolated(bench.network, aim, samples, aim_at_the_control):
        if isinstance(vectors, Exception):
            yield without_a_ray(some[0], Status.FAILED, describe(vectors))
            continue
        threat = inputs.stacked(some).threat
        units = unit_in(threat, vectors.u)
        lengths = threat.distance(allowed(threat, vectors.u)).tolist()
        for place, fault in enumerate(direction_faults(vectors.u, threat)):
            if fault is not None:
                yield without_a_ray(some[place], fault)
                continue
            eps_max = _end_of_ray(plan, lengths[place])
            ray = AimedRay(some[place], plan.direction, draw, eps_max, units[place])
            yield _Unmeasured(ray, None if vectors.maps is None else vectors.maps[place])


def _end_of_ray(plan: DirectionPlan, length_of_vector: float) -> float:
    if plan.eps_max is not None:
        return plan.eps_max
    if plan.path:
        return length_of_vector
    return _PAST_THE_WITNESS * length_of_vector


def _measured(
    bench: Bench, inputs: Inputs, aimed: Iterable[_Unmeasured | RayRecord]
) -> list[Entry[RayRecord]]:
    searcher = GridSearch(grid(bench.network.defaults.run_grid))

    def records_of(some: Sequence[_Unmeasured]) -> list[RayRecord]:
        own = [one.ray for one in some]
        rays, eps_max = stacked_rays(bench, inputs, own)
        return ray_records(bench, own, rays, measure(rays, eps_max, searcher, bench.provers))

    entries = []
    remaining = iter(aimed)
    while group := list(islice(remaining, rays_at_once(bench.network))):
        entries += [Entry(one) for one in group if isinstance(one, RayRecord)]
        unmeasured = [one for one in group if isinstance(one, _Unmeasured)]
        for some, records in isolated(bench.network, records_of, unmeasured):
            if isinstance(records, Exception):
                entries.append(Entry(some[0].ray.record(Status.FAILED, describe(records))))
                continue
            for one, record in zip(some, records, strict=True):
                entries.append(_with_arrays(bench, one, record))
    return entries


def _with_arrays(bench: Bench, measured: _Unmeasured, record: RayRecord) -> Entry[RayRecord]:
    entry = measured.ray.entry(record, bench.network)
    assert measured.ray.u is not None
    add_preview(entry, "u", measured.ray.u, bench.job.keeps_points and record.draw == 0)
    if measured.map is not None:
        scaled = torch.nan_to_num(measured.map / measured.map.abs().max())
        add_preview(entry, "map", scaled, keeps_full_size=False)
    return entry
