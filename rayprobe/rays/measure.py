"""The one place that turns rays into margins, and says what was established on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.graph.network import Network, NoGradient
from rayprobe.rays.effort import Effort
from rayprobe.rays.geometry import NOT_FINITE, Rays, lead
from rayprobe.rays.provers.choice import prove_cheaply, prove_the_rest
from rayprobe.rays.provers.march import March
from rayprobe.rays.results import Guarantee, Margins, Status
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Threat, allowed
from rayprobe.rays.vectors import finite_rows, norms

# A margin this small is an input that float32 puts on one side of the boundary and float64 on it.
_TIE = 1e-10


def clean_logits(network: Network, x: Tensor) -> Tensor:
    """NaN for an input that is not finite, which is kept away from the rest of its batch."""
    finite = finite_rows(x).cpu()
    logits = torch.full((len(x), network.classes), torch.nan, dtype=torch.float64)
    if finite.any():
        logits[finite] = network.logits(x[finite]).double()
    return logits


def input_faults(clean: Tensor, threat: Threat) -> list[Status | None]:
    """Why no ray can start from each input, if none can."""
    leads = lead(clean, clean.argmax(1), threat.target).tolist()
    return [
        Status.NON_FINITE
        if not finite
        else Status.TIE
        if ahead == 0
        else Status.AT_TARGET
        if ahead < 0
        else None
        for finite, ahead in zip(finite_rows(clean).tolist(), leads, strict=True)
    ]


def direction_faults(u: Tensor, threat: Threat) -> list[Status | None]:
    return [
        None if 0 < length < torch.inf else Status.NO_DIRECTION if length else Status.ZERO_DIRECTION
        for length in norms(allowed(threat, u)).tolist()
    ]


class Look(Protocol):
    """Evaluates points of the rays, and so finds the flips that no proof has reached."""

    def sweep(self, search: Search, /) -> None:
        """Finds each margin well enough to tell what proving it would cost."""

    def settle(self, search: Search, /) -> None:
        """Does the rest, once the proofs are in."""


@dataclass
class Grid:
    """Looks at `fractions` of each ray, and closes in to a `share` of the tolerance."""

    fractions: Tensor
    every: bool = False
    share: float = 1.0
    exact: bool = True

    def sweep(self, search: Search) -> None:
        search.sweep(self.fractions, self.every)
        search.narrow(False, self.share)

    def settle(self, search: Search) -> None:
        # A proof may have run past a flip of float32's making, and then have stopped.
        search.sweep(self.fractions, self.every)
        search.narrow(self.every, self.share)
        if self.exact:
            search.finish()


def measure(rays: Rays, eps_max: Tensor, effort: Effort, look: Look) -> Margins:
    """Proves what `effort` affords, has `look` search the rest, and says what was established."""
    march = March(rays, eps_max)
    proves = rays.network.boundable and effort.budget > 0
    if proves:
        prove_cheaply(march, effort)
    search = Search(rays, eps_max, march.proof)
    look.sweep(search)
    if proves:
        seen, _ = search.first_seen()
        prove_the_rest(
            march, effort, torch.fmin(seen + 2 * rays.tolerance(rays.rows, seen), eps_max)
        )
        search.follow_proof()
    look.settle(search)
    return _conclude(search)


def tie_guarantee(network: Network) -> Guarantee:
    return Guarantee.PROVED if network.boundable else Guarantee.BRACKETED


def _conclude(search: Search) -> Margins:
    rays = search.rays
    proof = search.proof
    crossings = search.crossings()
    distance, new_class = search.arrivals()
    distance[distance * rays.stride < _TIE] = 0
    is_proved = proof.is_finished(search.eps_max, every=False)
    status: list[Status] = []
    guarantee: list[Guarantee | None] = []
    for row, (margin, proved) in enumerate(zip(distance.tolist(), is_proved.tolist(), strict=True)):
        status.append(
            Status.CENSORED if math.isinf(margin) else Status.CROSSED if margin else Status.TIE
        )
        located = search.is_solved(row) or (math.isinf(margin) and rays.network.piecewise_linear)
        guarantee.append(
            Guarantee.PROVED if proved else Guarantee.LOCATED if located else Guarantee.BRACKETED
        )
    for row in _flat(search, distance.isinf().nonzero()[:, 0]).tolist():
        status[row] = Status.FLAT
        guarantee[row] = None
        distance[row] = torch.nan
    for row in (new_class == NOT_FINITE).nonzero()[:, 0].tolist():
        status[row] = Status.NON_FINITE
        guarantee[row] = None
        crossings[row] = []
        distance[row] = torch.nan
        new_class[row] = -1
    proved_to = torch.minimum(proof.reach, search.eps_max)
    passes = proof.cost.where(~is_proved, torch.nan) / (
        rays.network.work if rays.network.graph else 1
    )
    return Margins(
        distance,
        new_class,
        guarantee,
        status,
        rays.prediction,
        rays.realised(distance),
        proved_to,
        crossings,
        passes,
    )


def _flat(search: Search, censored: Tensor) -> Tensor:
    """The censored rays on which the model is dead rather than robust."""
    rays = search.rays
    far = rays.logits(censored, search.eps_max[censored])
    rows = censored[torch.isclose(far, rays.clean[censored], rtol=1e-6, atol=0).all(1)]
    if not len(rows):
        return rows
    weights = torch.linspace(1, 2, rays.network.classes).exp().expand(len(rows), -1)
    try:
        return rows[norms(rays.network.gradient(rays.x[rows], weights)).cpu() == 0]
    except NoGradient:
        return rows


def with_faults(
    network: Network,
    threat: Threat,
    measured: Margins | None,
    faults: Sequence[Status | None],
    clean: Tensor,
) -> Margins:
    """Spreads the `measured` rays over the places that have no fault."""
    at_zero = torch.tensor([fault in (Status.TIE, Status.AT_TARGET) for fault in faults]).bool()
    unknown = torch.full((len(faults),), torch.nan, dtype=torch.float64)
    prediction = clean.argmax(1).where(finite_rows(clean), -1)
    rival = clean.scatter(1, prediction.clamp(min=0)[:, None], -torch.inf).argmax(1)
    whole = Margins(
        distance=unknown.masked_fill(at_zero, 0),
        new_class=(rival if threat.target is None else threat.target).where(at_zero, -1),
        guarantee=[tie_guarantee(network) if zero else None for zero in at_zero.tolist()],
        status=[fault or Status.CENSORED for fault in faults],
        prediction=prediction,
        realised=unknown.masked_fill(at_zero, 0),
        proved_to=unknown.masked_fill(at_zero, 0),
        crossings=[[] for _ in faults],
        proof_passes=unknown,
    )
    if measured:
        rows = [row for row, fault in enumerate(faults) if fault is None]
        for name in ("distance", "new_class", "realised", "proved_to", "proof_passes"):
            getattr(whole, name)[rows] = getattr(measured, name)
        for name in ("guarantee", "status", "crossings"):
            for row, value in zip(rows, getattr(measured, name), strict=True):
                getattr(whole, name)[row] = value
    return whole
