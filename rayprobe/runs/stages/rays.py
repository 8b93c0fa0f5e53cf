"""Goes between a run's records of single rays and the batches that the engine measures."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.curves.batch import Curves, Way
from rayprobe.graph.network import Network
from rayprobe.plugging.interfaces import Model
from rayprobe.rays.geometry import NOT_FINITE, Rays
from rayprobe.rays.results import Margins
from rayprobe.rays.vectors import like
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.schema.defaults import curve_effort_for
from rayprobe.schema.outcomes import MEASURED, Status
from rayprobe.schema.records import RayRecord
from rayprobe.store.entries import Entry

_VECTOR = "vector"
# What a curve leaves pending instead: the points at which it was evaluated.
SEEN_EPS = "seen_eps"
SEEN_LOGITS = "seen_logits"
# Rays are measured together so that batches are full. These bound the logits of all their points.
_MOST_RAYS = 512
_MOST_RAYS_TIMES_CLASSES = 100_000
_WITHIN_BOUNDS = 1e-6


@dataclass(frozen=True)
class AimedRay:
    """One ray of a run. `u` has length 1 in the threat's norm. A corruption's curve has none."""

    sample: int
    direction: str
    draw: int
    eps_max: float
    u: Tensor | None

    @classmethod
    def of(cls, entry: Entry[RayRecord]) -> "AimedRay":
        """The ray of a record that an earlier stage measured."""
        record = entry.record
        assert record.eps_max is not None
        u = torch.tensor(entry.pending[_VECTOR][0]) if _VECTOR in entry.pending else None
        return cls(record.sample, record.direction, record.draw, record.eps_max, u)

    def record(self, status: Status, error: str | None = None) -> RayRecord:
        return RayRecord(
            sample=self.sample,
            direction=self.direction,
            draw=self.draw,
            eps_max=self.eps_max,
            status=status,
            error=error,
        )

    def entry(self, record: RayRecord, network: Network) -> Entry[RayRecord]:
        """Its record, with its vector for later stages, at the precision of the model."""
        if self.u is None:
            return Entry(record)
        vector = self.u.to(torch.promote_types(network.dtype, torch.float32))
        return Entry(record, pending={_VECTOR: vector[None].numpy()})


def rays_at_once(network: Network) -> int:
    most = min(_MOST_RAYS, _MOST_RAYS_TIMES_CLASSES // network.classes + 1)
    return min(most, network.defaults.groups_at_once * network.group_size)


def stacked_rays(bench: Bench, inputs: Inputs, aimed: Sequence[AimedRay]) -> tuple[Rays, Tensor]:
    """The rays as one batch, and where each ends."""
    eps_max = torch.tensor([ray.eps_max for ray in aimed], dtype=torch.float64)
    vectors = [ray.u for ray in aimed if ray.u is not None]
    if not vectors:
        return curves_of(bench, inputs, aimed), eps_max
    starts = inputs.stacked([ray.sample for ray in aimed])
    return Rays(bench.network, starts.threat, starts.x, torch.stack(vectors), starts.clean), eps_max


def curves_of(bench: Bench, inputs: Inputs, aimed: Sequence[AimedRay]) -> Curves:
    starts = inputs.stacked([ray.sample for ray in aimed])
    ways = [Way(bench.job.corrupters[ray.direction], ray.sample, ray.draw) for ray in aimed]
    effort = curve_effort_for(bench.network.units, bench.job.effort.at_any_cost)
    return Curves(bench.network, starts.threat, starts.x, ways, starts.clean, effort)


def ray_records(
    bench: Bench, aimed: Sequence[AimedRay], rays: Rays, found: Margins
) -> list[RayRecord]:
    """A record for each of the `aimed` rays, from what was `found` on their batch."""
    kept = bench.job.classes.kept
    eps_max = torch.tensor([ray.eps_max for ray in aimed], dtype=torch.float64)
    realised_max = rays.realised(eps_max)
    outside = torch.full_like(eps_max, torch.nan)
    if rays.is_straight:
        outside = excursion(bench.job.model, rays.x, rays.at(rays.rows, found.distance))
    records = []
    for row, ray in enumerate(aimed):
        status = found.status[row]
        record = ray.record(status)
        if status in (*MEASURED, Status.TIE):
            record = record.having(
                margin=float(found.distance[row]),
                realised=float(found.realised[row]),
                realised_max=float(realised_max[row]),
                guarantee=found.guarantee[row],
                proved_to=float(found.proved_to[row]),
                proof_passes=float(found.proof_passes[row]),
                outside=float(outside[row]),
                crossings=[(eps, kept[k]) for eps, k in found.crossings[row] if k != NOT_FINITE],
            )
        if status is Status.CROSSED:
            record = record.having(new_class=kept[int(found.new_class[row])])
        records.append(record)
    return records


def excursion(model: Model, x: Tensor, points: Tensor) -> Tensor:
    """How far each point lies outside the model's bounds; NaN if its input already does."""
    x = x.cpu().double()
    low, high = (like(torch.as_tensor(bound), x) for bound in model.bounds)

    def beyond_bounds(values: Tensor) -> Tensor:
        return torch.maximum(low - values, values - high).flatten(1).amax(1).clamp(min=0)

    of_points = beyond_bounds(points.cpu().double())
    return of_points.where((beyond_bounds(x) <= _WITHIN_BOUNDS) & of_points.isfinite(), torch.nan)
