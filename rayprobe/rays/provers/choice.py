"""Chooses a prover for each ray by its cost."""

import math
from functools import cached_property

import torch
from torch import Tensor

from rayprobe.common.errors import warn
from rayprobe.common.progress import bar
from rayprobe.graph.network import Network
from rayprobe.rays.effort import WORK_PER_SECOND, Effort, duration
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.bands import PASSES_PER_RAY, Bands
from rayprobe.rays.provers.cells import Prover, Request
from rayprobe.rays.provers.follower import Follower
from rayprobe.rays.provers.front import Front, find_front
from rayprobe.rays.provers.march import March, MarchLimits
from rayprobe.rays.provers.steering import is_tiny
from rayprobe.rays.threat import Threat

_CELLS_BEFORE_FOLLOWING = 100
_MOST_OVERRUN = 3  # A ray is left once it has cost this many times its allowance of work.
_WORTH_A_PROGRESS_BAR = 10 * WORK_PER_SECOND

# The trial of bands on a network. Its numbers tell LeNet and `resnet2b`, on which bands are the
# quicker prover, from `mnist_9_200` and ResNet-18.
_TRIAL_START = 1 / 64  # Of a ray's natural length: clear of the ties that clean inputs sit on.
_SWITCHES_ON_TRIAL = 48  # Bands that hold across this many are cheaper than following each.
_WIDEST_TRIAL = 16  # As a multiple of its start.
_RIVALS_ON_TRIAL = 4
_RADIUS_THAT_HOLDS = 0.25  # As a share of the lead.


class Provers:
    """The provers of one network, and what they have found out about it that holds for any ray.

    Attributes:
        stopped: Whether the user has stopped the proofs that were to be made at any cost.
    """

    def __init__(self, network: Network, effort: Effort) -> None:
        self._network = network
        self.effort = effort
        self.stopped = False

    @property
    def can_prove(self) -> bool:
        return self._network.graph is not None and self.effort.cells > 0

    def prove_cheaply(self, march: March) -> None:
        """Runs bands where they suit the network. They need no search before them."""
        if not self._bands_suit:
            return
        cells = self.effort.cells
        if self._front is not None:
            cells = min(cells, _CELLS_BEFORE_FOLLOWING)
        march.run(Bands(march.rays), march.rays.rows, self._limits(cells), horizon=march.eps_max)

    def prove_the_rest(self, march: March, horizon: Tensor) -> None:
        """Proves the unfinished rays that can be afforded, and notes what the others would cost.

        `horizon` is where a search has seen each ray's margin end, or else the ray's own end.
        """
        proof = march.proof
        rows = march.rays.rows[~proof.is_finished(march.eps_max, self.effort.all_crossings)]
        if not len(rows):
            return
        horizon = torch.maximum(horizon, proof.reach)
        if self.effort.all_crossings:
            horizon = march.eps_max
        prover = self._thorough_prover(march.rays)
        proof.cost[rows] = prover.cost(rows, proof.reach[rows], horizon[rows])
        is_affordable = proof.cost[rows] <= self.effort.tuning.work_per_ray
        limits = self._limits(self.effort.cells)

        if self.effort.at_any_cost and not self.stopped:
            self._prove_at_any_cost(march, prover, rows, horizon)
        else:
            march.run(prover, rows[is_affordable], limits, horizon)
        if self._front is not None and self._bands_suit:
            # These bands stopped only to give the follower its turn, which it could not afford.
            march.run(Bands(march.rays), rows[~is_affordable], limits, horizon)

    def predicted_work(self, rays: Rays, ends: Tensor) -> Tensor:
        """The multiplications that proving each ray from 0 to its end would take."""

        def cost() -> Tensor:
            return self._thorough_prover(rays).cost(rays.rows, torch.zeros_like(ends), ends)

        return self._network.passes.retried(cost)

    def _thorough_prover(self, rays: Rays) -> Prover:
        if self._front is None:
            return Bands(rays)
        return Follower(rays, self._front, self.effort.tuning)

    def _limits(self, cells: int) -> MarchLimits:
        allowed = _MOST_OVERRUN * self.effort.tuning.work_per_ray
        work = max(allowed, 2 * PASSES_PER_RAY * self._network.work)
        return MarchLimits(cells, work, self.effort.all_crossings)

    def _prove_at_any_cost(
        self, march: March, prover: Prover, rows: Tensor, horizon: Tensor
    ) -> None:
        """Ctrl-C stops these proofs, and keeps what they have established."""
        total = float(march.proof.cost[rows].sum())
        is_shown = self.effort.shows_progress and total > _WORTH_A_PROGRESS_BAR
        limits = MarchLimits(math.inf, math.inf, self.effort.all_crossings)
        with bar(f"Proving, about {duration(total)}", total, is_shown) as advance:
            march.run(prover, rows, limits, horizon, on_work=advance, stoppable=True)
        if march.was_stopped:
            self.stopped = True
            warn("The proofs were stopped. `proved_to` records how far each one came.")

    @cached_property
    def _front(self) -> Front | None:
        return find_front(self._network, self.effort.tuning)

    @cached_property
    def _bands_suit(self) -> bool:
        network = self._network
        tuning = self.effort.tuning
        if tuning.first_prover != "auto":
            return tuning.first_prover == "bands"
        if not network.piecewise_linear and PASSES_PER_RAY * network.work > tuning.work_per_ray:
            return False
        if self._front is None:
            return True
        if tuning.precision == "auto" and is_tiny(network):
            return True
        return self._bands_hold(self._front)

    def _bands_hold(self, front: Front) -> bool:
        """Tries bands on a few cells near the network's example, each with some switches."""
        network = self._network
        shape = (network.defaults.band_trials, *network.example.shape)
        u = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        x = network.example.expand(shape)
        rays = Rays(network, Threat(), x, u, network.logits(x))
        start = _TRIAL_START * rays.natural_length(rays.rows)
        follower = Follower(rays, front, self.effort.tuning)
        switches = follower.switches(rays.rows, start, 2 * start).sum(1)
        end = start + start * (_SWITCHES_ON_TRIAL / switches).clamp(max=_WIDEST_TRIAL)

        no_slack = torch.zeros_like(rays.clean)
        request = Request(rays.rows, start, end, rays.prediction, no_slack, network.dtype)
        leads = Bands(rays).cell(request).leads
        rivals = min(_RIVALS_ON_TRIAL, network.classes - 1)
        closest = leads.first.abs().topk(rivals, largest=False).indices
        shares = (leads.radius / leads.first.abs()).gather(1, closest).nan_to_num(nan=1)
        return float(shares.median()) < _RADIUS_THAT_HOLDS
