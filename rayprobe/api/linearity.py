"""`verify`, `jacobian` and `pieces`: whether a model is piecewise linear, and its pieces."""

from typing import Any

import torch
from torch import Tensor, nn

from rayprobe.api.batches import Batch, checked_rays, network_for
from rayprobe.common.errors import RayprobeError, warn
from rayprobe.graph.devices import cpu_by_default
from rayprobe.graph.pieces import breakpoints
from rayprobe.graph.verdict import Verdict
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import as_model
from rayprobe.rays import inputs
from rayprobe.rays.effort import WORK_PER_SECOND, Tuning, duration
from rayprobe.rays.faults import clean_logits, direction_faults
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.follower import Follower
from rayprobe.rays.provers.front import find_front
from rayprobe.rays.results import Pieces
from rayprobe.rays.threat import Threat
from rayprobe.rays.threat_options import build_threat
from rayprobe.rays.vectors import finite_rows, like

_PASSES_PER_PIECE = 40  # What `pieces` spends on each, in float32 passes.
_WORTH_A_WARNING = 60 * WORK_PER_SECOND
_ERROR_OF_THE_FORECAST = 2  # A ray is refused beforehand only this many times past the limit.


@cpu_by_default()
def verify(module: nn.Module | Model, x: Batch) -> Verdict:
    """Decides whether `module` is continuous and piecewise linear in inputs shaped like `x`."""
    with network_for(as_model(module), inputs.as_batch(x, "x"), Threat()) as network:
        return network.verdict


@cpu_by_default()
def jacobian(module: nn.Module | Model, x: Batch) -> Tensor:
    """The analytic Jacobian of a verified model, of shape (inputs, classes, *input shape)."""
    x = inputs.as_batch(x, "x")
    with network_for(as_model(module), x, Threat()) as network:
        inputs.warn_of_verdict(network.verdict, require_exact=True)

        def of_a_pool(pool: slice) -> Tensor:
            logits, pullback = network.linearise(x[pool])
            rows = [pullback(row.expand_as(logits)) for row in torch.eye(network.classes)]
            return torch.stack(rows, 1).to(x.device)

        return like(torch.cat(network.pools.over(len(x), of_a_pool)), x)


@cpu_by_default()
def pieces(
    module: nn.Module | Model,
    x: Batch,
    u: Batch,
    eps_max: float = 30,
    *,
    clip: bool | tuple[Any, Any] = False,
    limit: int = 100_000,
) -> list[Pieces]:
    """Every linear piece of each L2 ray through a verified model, in float64.

    It is slow, and warns first if it expects to take minutes. A ray with more than `limit` pieces
    is refused.
    """
    model = as_model(module)
    x, u = checked_rays(x, u)
    ends = inputs.as_ends(eps_max, len(x))
    if not finite_rows(x).all() or any(direction_faults(u, Threat())):
        raise RayprobeError("Pieces need finite inputs and finite directions of some length.")
    threat = build_threat(x.shape, model.bounds, clip=clip)
    with network_for(model, x, threat) as network:
        inputs.warn_of_verdict(network.verdict, require_exact=True)
        rays = Rays(network, threat, x, u, clean_logits(network, x))
        network.passes.retried(lambda: _check_the_cost(rays, ends, limit))
        return [_pieces_of_ray(rays, row, float(ends[row]), limit) for row in range(len(rays))]


def _check_the_cost(rays: Rays, ends: Tensor, limit: int) -> None:
    """A ray has about as many pieces as there are units that differ between its two ends."""
    front = find_front(rays.network, Tuning())
    if front is None:
        return
    follower = Follower(rays, front, Tuning())
    switches = follower.switches(rays.rows, torch.zeros_like(ends), ends).sum(1)
    if switches.max() > _ERROR_OF_THE_FORECAST * limit:
        raise RayprobeError(
            f"A ray has about {switches.max():,.0f} linear pieces, more than {limit:,}."
        )
    ends_of_rays = 2 * len(front.cuts) * len(rays)
    work = float(switches.sum() + ends_of_rays) * _PASSES_PER_PIECE * rays.network.work
    if work > _WORTH_A_WARNING:
        warn(
            f"Listing about {switches.sum():,.0f} pieces will take some {duration(work)} on two "
            "cores. `margin` with prove='always' proves the crossings far sooner."
        )


def _pieces_of_ray(rays: Rays, row: int, eps_max: float, limit: int) -> Pieces:
    # Between these, the point itself is linear in ε. It bends where a feature meets a bound.
    ends = torch.tensor([0, eps_max], dtype=torch.float64)
    for bound in rays.threat.box or ():
        meetings = ((bound - rays.x[row].cpu().double()) / rays.u[row]).flatten()
        ends = torch.cat([ends, meetings[(meetings > 0) & (meetings < eps_max)]]).unique()

    def point(eps: Tensor) -> Tensor:
        return rays.at(torch.full((len(eps),), row), eps, torch.float64)

    program = rays.network.program(torch.float64, as_written=True)
    passes = rays.network.passes
    eps = passes.retried(lambda: breakpoints(program, point, ends, limit, passes.now))
    return Pieces(eps, rays.logits(torch.full((len(eps),), row), eps, torch.float64))
