"""Chooses a prover for each ray by its cost."""

import math

import torch
from torch import Tensor

from rayprobe.common.errors import warn
from rayprobe.common.progress import bar
from rayprobe.graph.network import Network
from rayprobe.rays.effort import WORK_PER_SECOND, Effort, duration
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.bands import PASSES_PER_CELL, USUAL_CELLS, Bands
from rayprobe.rays.provers.base import Prover
from rayprobe.rays.provers.follower import Follower
from rayprobe.rays.provers.front import Front, front_of
from rayprobe.rays.provers.march import Limits, March, is_small
from rayprobe.rays.threat import Threat

_GATES_ON_TRIAL = 48  # Bands that hold on this many are cheaper than following each.
_CELLS_BEFORE_FOLLOWING = 100
_WORTH_SHOWING = 10 * WORK_PER_SECOND


def prove_cheaply(march: March, effort: Effort) -> None:
    """Where bands suit the network, they need no search before them."""
    rays = march.rays
    if _bands_suit(rays):
        cells = min(effort.budget, _CELLS_BEFORE_FOLLOWING if front_of(rays.network) else math.inf)
        march.run(Bands(rays), rays.rows, Limits(cells, _most_work(rays.network), effort.every))


def prove_the_rest(march: March, effort: Effort, horizon: Tensor) -> None:
    """`horizon` is where a search has seen each ray's margin end, or else the ray's own end."""
    rays = march.rays
    proof = march.proof
    if not len(rows := rays.rows[~proof.is_finished(march.eps_max, effort.every)]):
        return
    prover = _thorough(rays)
    horizon = march.eps_max if effort.every else torch.maximum(horizon, proof.reach)
    proof.cost[rows] = prover.cost(rows, proof.reach[rows], horizon[rows])
    limits = Limits(effort.budget, _most_work(rays.network), effort.every)
    if effort.always:
        _prove_at_any_cost(march, prover, rows, horizon, effort)
    else:
        march.run(prover, rows[proof.cost[rows] <= WORK_PER_SECOND], limits, horizon)
    if isinstance(prover, Follower) and _bands_suit(rays):
        march.run(Bands(rays), rows[proof.cost[rows] > WORK_PER_SECOND], limits, horizon)


def predicted_work(rays: Rays, ends: Tensor) -> Tensor:
    return _thorough(rays).cost(rays.rows, 0 * ends, ends)


def _thorough(rays: Rays) -> Prover:
    front = front_of(rays.network)
    return Follower(rays, front) if front else Bands(rays)


def _prove_at_any_cost(
    march: March, prover: Prover, rows: Tensor, horizon: Tensor, effort: Effort
) -> None:
    total = float(march.proof.cost[rows].sum())
    title = f"Proving, about {duration(total)}"
    with bar(title, total, effort.watch.shown and total > _WORTH_SHOWING) as advance:
        march.run(prover, rows, Limits(math.inf, math.inf, effort.every), horizon, advance)
    if march.interrupted:
        effort.watch.stopped = True
        warn("The proofs were stopped. `proved_to` records how far each one came.")


def _most_work(network: Network) -> float:
    return max(3 * WORK_PER_SECOND, 2 * USUAL_CELLS * PASSES_PER_CELL * network.work)


def _bands_suit(rays: Rays) -> bool:
    network = rays.network
    front = front_of(rays.network)
    if (
        not network.piecewise_linear
        and USUAL_CELLS * PASSES_PER_CELL * network.work > WORK_PER_SECOND
    ):
        return False
    if front is None or is_small(rays):
        return True
    if "bands suit" not in network.learnt:
        network.learnt["bands suit"] = _bands_hold(network, front)
    return network.learnt["bands suit"]


def _bands_hold(network: Network, front: Front) -> bool:
    """On a few cells near the network's example, each of about `_GATES_ON_TRIAL` gates."""
    count = 1 if network.is_heavy else 4
    u = torch.randn(count, *network.example.shape, generator=torch.Generator().manual_seed(0))
    x = network.example.expand(u.shape)
    rays = Rays(network, Threat(), x, u, network.logits(x))
    start = rays.size(rays.rows, 0) / 64  # Clear of the ties that clean inputs often sit on.
    gates = Follower(rays, front).gates(rays.rows, start, 2 * start).sum(1)
    end = start + start * (_GATES_ON_TRIAL / gates).clamp(max=16)
    cell = Bands(rays).cell(rays.rows, start, end, rays.prediction, start, network.dtype)
    closest = cell.first.abs().topk(min(4, network.classes - 1), largest=False).indices
    return float((cell.radius / cell.first.abs()).gather(1, closest).nan_to_num(1).median()) < 0.25
