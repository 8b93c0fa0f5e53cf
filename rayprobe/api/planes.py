"""The plane through an input: on request, and for the rays that a run's report shows."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from rayprobe.api.questions import Batch, opened
from rayprobe.attacks.aiming import Scene, choose_attack
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.common.progress import track
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.effort import NO_PROOF, Effort
from rayprobe.rays.fan import Fan, axes, fan_out
from rayprobe.rays.threat import Threat, unit_in
from rayprobe.rays.vectors import as_tensor
from rayprobe.report.planes import plane_figure
from rayprobe.results.rows import Results
from rayprobe.results.showcase import telling_rays
from rayprobe.runs.directions import is_nearest
from rayprobe.runs.job import Job
from rayprobe.runs.plan import Plan
from rayprobe.store.folder import PLANES, Store

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# By whether the model is heavy.
_RAYS = {False: 56, True: 16}
_RAYS_IN_A_RUN = {False: 32, True: 16}
_PLANES = {False: 4, True: 0}


@dataclass(frozen=True)
class Plane(Fan):
    """The classes on a plane through an input.

    Attributes:
        extent: The plane covers a and b from `-extent` to `extent`.
        prediction: The class of the input, at a = b = 0.
        rays: Each has its `angle` from û towards v̂, its `crossings` and its `guarantee`. The
            picture between them is interpolated, and has none.
        marks: The angles of the directions that span it, by name.
        class_names: Of the classes that appear.
    """

    marks: dict[str, float] = field(default_factory=dict)
    class_names: dict[int, str] = field(default_factory=dict)

    def figure(self) -> "Figure":
        """The map, with its rays' crossings."""
        return plane_figure(self, self.marks, self.class_names)


def plane(
    module: nn.Module | Model,
    x: Batch,
    u: Batch,
    v: Batch | None = None,
    extent: float | None = None,
    *,
    clip: bool | tuple[Any, Any] = False,
    scale: Batch | None = None,
    rays: int | None = None,
) -> Plane:
    """Maps the classes at x + a·û + b·v̂, where û and v̂ are `u` and `v` made orthonormal.

    Args:
        module: Any classifier, or what `load_model` gives.
        x: One input, with no batch axis.
        u: A direction, in the shape of `x`.
        v: Another. By default it points at the nearest boundary.
        extent: How far a and b go. By default, five times the distance to that boundary.
        clip: As for `margin`.
        scale: As for `margin`.
        rays: How many to spend. By default 56, or 16 for a large model.
    """
    model = as_model(module)
    batch = inputs.as_batch(as_tensor(x, "x")[None], "x")
    given = [as_tensor(one, "A direction") for one in (u, v) if one is not None]
    if any(one.shape != batch.shape[1:] for one in given):
        raise RayprobeError(f"u and v must have the shape of x, {tuple(batch.shape[1:])}.")
    if not (extent is None or 0 < extent < math.inf) or rays not in (None, *range(8, 10_001)):
        raise RayprobeError(
            "extent must be a positive number, and rays a whole one from 8 to 10,000."
        )
    with opened(model, batch, clip=clip, scale=scale) as (network, threat):
        inputs.warn_of_verdict(network.verdict, require_exact=False)
        if v is None or extent is None:
            attack = choose_attack("best" if network.graph else "strong")
            found = nearest_boundary(
                Scene(network, model), threat, attack, batch, network.logits(batch).double(), [0]
            )
            if not found.distance > 0:
                raise RayprobeError("No boundary was found near x. Give both v and extent.")
            given = [*given, found.direction[0]]
            extent = extent or 5 * float(found.distance)
        if (basis := axes(threat, *given[:2])) is None:
            raise RayprobeError("u and v span no plane: they are parallel, zero or not finite.")
        marks = {
            "u": 0.0,
            "nearest boundary" if v is None else "v": _angle(threat, basis, given[1]),
        }
        effort = NO_PROOF if network.is_heavy else Effort(every=True)
        fan = fan_out(
            network,
            threat,
            batch[0],
            basis,
            extent,
            rays or _RAYS[network.is_heavy],
            effort,
            max(marks.values()),
        )
    names = {k: str(model.class_names[k] if model.class_names else k) for k in _classes(fan)}
    return Plane(fan.extent, fan.prediction, fan.rays, marks, names)


def _classes(fan: Fan) -> set[int]:
    return {fan.prediction, *(k for ray in fan.rays for _, k in ray.crossings)}


def _angle(threat: Threat, basis: Tensor, vector: Tensor) -> float:
    scaled = basis * vector.cpu().double() / (1 if threat.scale is None else threat.scale**2)
    across, up = scaled.flatten(1).sum(1).tolist()
    return math.atan2(up, across)


def add_planes(plan: Plan, job: Job, store: Store) -> None:
    """Each holds a ray and the way to its input's witness. A plane that fails is only left out."""
    wanted = (
        _PLANES[plan.network.is_heavy] if plan.settings.planes is None else plan.settings.planes
    )
    if (
        not wanted
        or not job.witnesses
        or (plan.settings.planes is None and (store.folder / PLANES).exists())
    ):
        return
    results = Results(store)
    planes = []
    rows = [row for row in telling_rays(results) if results.rays.witness_distance[row] > 0][:wanted]
    for row in track(rows, "Mapping planes", len(rows), plan.settings.progress):
        try:
            planes.append(_of_ray(plan, job, results, row))
        except Exception as error:
            stop_if_of_the_machine(error)
            warn(
                f"The plane of sample {results.rays['sample'][row]} is left out: {describe(error)}"
            )
    store.write(PLANES, json.dumps({"id": plan.id, "planes": list(filter(None, planes))}).encode())


def _of_ray(plan: Plan, job: Job, results: Results, row: int) -> dict[str, Any] | None:
    network = plan.network
    ray: Any = results.rays.loc[row]
    task = plan.task([int(ray["sample"])])
    direction = job.directions[ray.direction]
    x = task.batch.x
    flat = replace(task.threat, norm="l2", target=None)
    to_nearest = torch.tensor(results.stored_point(int(ray["sample"]), "witness")).double() - x[0]
    u = to_nearest[None]
    if not is_nearest(direction):
        u = job.scene(network).aim(task.threat, direction, x, task.batch.samples, int(ray.draw))[0]
    u = unit_in(task.threat, u)[0]
    # A ray that points at the nearest boundary needs some other direction beside it.
    other = torch.randn(u.shape, generator=torch.Generator().manual_seed(0))
    basis = axes(flat, to_nearest, u)
    if (basis := axes(flat, to_nearest, other) if basis is None else basis) is None:
        return None
    angle = _angle(flat, basis, u)
    stride = float(flat.distance(u[None]))
    extent = max(
        1.3 * stride * min(ray.margin, ray.eps_max / 1.3),
        2.5 * float(flat.distance(to_nearest[None])),
    )
    effort = NO_PROOF if network.is_heavy else replace(job.effort, every=True, prove="auto")
    fan = fan_out(
        network, flat, x[0], basis, extent, _RAYS_IN_A_RUN[network.is_heavy], effort, angle
    )
    kept = job.classes.kept
    spokes = [
        asdict(replace(one, crossings=tuple((at, kept[k]) for at, k in one.crossings)))
        for one in fan.rays
    ]
    about = {
        "sample": int(ray["sample"]),
        "direction": ray.direction,
        "draw": int(ray.draw),
        "angle": angle,
        "stride": stride,
    }
    return about | {"extent": extent, "prediction": kept[fan.prediction], "rays": spokes}


def stored_plane(results: Results, row: int) -> Plane:
    if row not in (planes := results.planes):
        mapped = (
            ", ".join(f"{plane['sample']}:{plane['direction']}" for plane in planes.values())
            or "none"
        )
        raise RayprobeError(
            f"The run mapped no plane for that ray, only for: {mapped}. `rayprobe.plane` maps any."
        )
    fan = results.fan(row)
    marks = {"nearest boundary": 0.0, planes[row]["direction"]: planes[row]["angle"]}
    return Plane(
        fan.extent,
        fan.prediction,
        fan.rays,
        marks,
        {k: results.class_name(k) for k in _classes(fan)},
    )
