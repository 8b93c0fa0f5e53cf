"""Maps the planes of a few rays that the report shows, once all stages are done."""

from dataclasses import replace

import torch

from rayprobe.common.errors import describe, warn
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.common.progress import track
from rayprobe.rays.mapping import Mapper, angle_of, axes
from rayprobe.rays.norms import EUCLIDEAN
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.threat import unit_in
from rayprobe.results.reading import Results
from rayprobe.results.showcase import telling_rays
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.records import PlaneRecord, SpokeRecord

# A plane reaches this many times as far as its ray's margin, and as its input's witness.
_PAST_THE_MARGIN = 1.3
_PAST_THE_WITNESS = 2.5
_SAME_FLIP = 1.01


def map_planes(bench: Bench, plan: Plan, results: Results, count: int) -> list[PlaneRecord]:
    """Each holds a ray and the way to its input's witness. A plane that fails is only left out."""
    provers = None
    if bench.network.defaults.proves_planes:
        effort = replace(bench.job.effort, all_crossings=True, at_any_cost=False)
        provers = Provers(bench.network, effort)
    rows = [row for row in telling_rays(results) if results.rays.witness_distance[row] > 0][:count]
    planes = []
    for row in track(rows, "Mapping planes", len(rows), plan.settings.progress):
        try:
            plane = _plane_of_ray(bench, plan, results, row, provers)
        except Exception as error:
            stop_if_of_the_machine(error)
            warn(f"The plane of sample {results.key(row)[0]} is left out: {describe(error)}")
            continue
        if plane is not None:
            planes.append(plane)
    return planes


def _plane_of_ray(
    bench: Bench, plan: Plan, results: Results, row: int, provers: Provers | None
) -> PlaneRecord | None:
    sample, direction, draw = results.key(row)
    x = plan.reader.read([sample]).x
    threat = plan.threats.of([sample])
    to_witness = torch.tensor(results.arrays.point(sample, "witness")).double() - x[0]
    u = to_witness[None]
    if not results.plans[direction].through_witness:
        u = bench.aimer.aim(threat, bench.job.directions[direction], x, [sample], draw).u
    elif results.rays.anisotropy[row] > _SAME_FLIP:
        return None  # Its witness has given way to a closer one, and its vector is not kept.
    u = unit_in(threat, u)[0]

    euclidean = replace(threat, norm=EUCLIDEAN, target=None)
    basis = axes(euclidean, to_witness, u)
    if basis is None:  # A ray that points at the witness needs some other direction beside it.
        other = torch.randn(u.shape, generator=torch.Generator().manual_seed(0))
        basis = axes(euclidean, to_witness, other)
    if basis is None:
        return None

    stride = float(euclidean.distance(u[None]))
    along_the_ray = min(_PAST_THE_MARGIN * results.rays.margin[row], results.rays.eps_max[row])
    round_the_witness = _PAST_THE_WITNESS * float(euclidean.distance(to_witness[None]))
    extent = max(stride * along_the_ray, round_the_witness)
    angle = angle_of(euclidean, basis, u)
    mapper = Mapper(bench.network, euclidean, x[0], basis, extent, provers)
    fan = mapper.fan(bench.network.defaults.plane_rays_in_a_run, angle)

    kept = bench.job.classes.kept
    spokes = []
    for spoke in fan.rays:
        crossings = tuple((distance, kept[column]) for distance, column in spoke.crossings)
        spokes.append(
            SpokeRecord(angle=spoke.angle, crossings=crossings, guarantee=spoke.guarantee)
        )
    return PlaneRecord(
        sample=sample,
        direction=direction,
        draw=draw,
        angle=angle,
        stride=stride,
        extent=extent,
        prediction=kept[fan.prediction],
        rays=spokes,
    )
