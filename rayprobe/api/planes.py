"""`plane`: the classes on a plane through an input."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from rayprobe.api.batches import Batch, network_for
from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.common.display import as_html
from rayprobe.common.errors import RayprobeError
from rayprobe.graph.devices import cpu_by_default
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import choose
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.effort import Effort
from rayprobe.rays.fan import Fan
from rayprobe.rays.faults import clean_logits
from rayprobe.rays.mapping import Mapper, angle_of, axes
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.results import Nearest
from rayprobe.rays.threat import Threat
from rayprobe.rays.threat_options import build_threat
from rayprobe.rays.vectors import as_tensor
from rayprobe.report.planes import plane_figure
from rayprobe.results.reading import NEAREST, Results
from rayprobe.schema import values
from rayprobe.schema.defaults import PROOF_CELLS

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_RAYS = values.whole_number(8, 10_000)
_PAST_THE_BOUNDARY = 5  # The default extent, as a multiple of the distance to it.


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

    def _repr_html_(self) -> str:
        columns = {
            "angle": [ray.angle for ray in self.rays],
            "first crossing": [ray.crossings[0][0] if ray.crossings else None for ray in self.rays],
            "guarantee": [ray.guarantee for ray in self.rays],
        }
        return as_html(columns, ["These rays map the plane, which `figure()` draws."])

    def figure(self) -> "Figure":
        """The map, with its rays' crossings."""
        return plane_figure(self, self.marks, self.class_names)


@cpu_by_default()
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
    first = _checked_direction(u, batch)
    second = None if v is None else _checked_direction(v, batch)
    if extent is not None and not 0 < extent < math.inf:
        raise RayprobeError(f"extent must be a positive number, not {extent!r}.")
    if rays is not None:
        rays = _RAYS.checked("rays", rays)
    threat = build_threat(batch.shape, model.bounds, clip=clip, scale=scale)

    with network_for(model, batch, threat) as network:
        inputs.warn_of_verdict(network.verdict, require_exact=False)
        if second is None or extent is None:
            found = _nearest_boundary(network, model, threat, batch)
            second = found.direction[0] if second is None else second
            extent = extent or _PAST_THE_BOUNDARY * float(found.distance)
        basis = axes(threat, first, second)
        if basis is None:
            raise RayprobeError("u and v span no plane: they are parallel, zero or not finite.")
        angle = angle_of(threat, basis, second)
        provers = None
        if network.defaults.proves_planes:
            provers = Provers(network, Effort(cells=PROOF_CELLS, all_crossings=True))
        mapper = Mapper(network, threat, batch[0], basis, extent, provers)
        fan = mapper.fan(rays or network.defaults.plane_rays, angle)

    marks = {"u": 0.0, NEAREST if v is None else "v": angle}
    names = {k: str(model.class_names[k] if model.class_names else k) for k in _classes(fan)}
    return Plane(fan.extent, fan.prediction, fan.rays, marks, names)


def _checked_direction(values: Batch, batch: Tensor) -> Tensor:
    direction = as_tensor(values, "A direction")
    if direction.shape != batch.shape[1:]:
        raise RayprobeError(f"u and v must have the shape of x, {tuple(batch.shape[1:])}.")
    return direction


def _nearest_boundary(network: Network, model: Model, threat: Threat, batch: Tensor) -> Nearest:
    # A model that has no graph may have no gradient either.
    attack = choose("attack", "strong" if network.graph is None else "best")
    clean = clean_logits(network, batch)
    found = nearest_boundary(Aimer(network, model), threat, attack, batch, clean, [0])
    if not found.distance > 0:
        raise RayprobeError("No boundary was found near x. Give both v and extent.")
    return found


def _classes(fan: Fan) -> set[int]:
    return {fan.prediction, *(k for ray in fan.rays for _, k in ray.crossings)}


def stored_plane(results: Results, row: int) -> Plane:
    """The one that a run mapped for this row's ray."""
    if row not in results.planes:
        mapped = [f"{plane.sample}:{plane.direction}" for plane in results.planes.values()]
        raise RayprobeError(
            f"The run mapped no plane for that ray, only for: {', '.join(mapped) or 'none'}. "
            "`rayprobe.plane` maps any."
        )
    stored = results.planes[row]
    fan = Fan.of(stored)
    marks = {NEAREST: 0.0, stored.direction: stored.angle}
    names = {k: results.class_name(k) for k in _classes(fan)}
    return Plane(fan.extent, fan.prediction, fan.rays, marks, names)
