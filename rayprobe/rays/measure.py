"""The one place that turns rays into margins, and says what was established on each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.graph.network import Network, NoGradient
from rayprobe.rays.effort import NO_PROOF, Effort
from rayprobe.rays.geometry import Rays, default_grid, grid, is_heavy
from rayprobe.rays.proof import Proof, Prover, by_bands, within_reach
from rayprobe.rays.results import Guarantee, Margins, Status
from rayprobe.rays.search import NOT_FINITE, Search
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


def input_faults(clean: Tensor) -> list[Status | None]:
    """Why no ray can start from each input, if none can."""
    best, second = clean.topk(2).values.T
    return [
        Status.NON_FINITE if not finite else Status.TIE if tied else None
        for finite, tied in zip(finite_rows(clean).tolist(), (best == second).tolist(), strict=True)
    ]


def direction_faults(u: Tensor) -> list[Status | None]:
    lengths = norms(u.detach().cpu().double()).tolist()
    return [
        None if 0 < length < torch.inf else Status.NO_DIRECTION if length else Status.ZERO_DIRECTION
        for length in lengths
    ]


@dataclass(frozen=True)
class Grid:
    """Looks for flips at `fractions` of each ray, and closes in to a `share` of the tolerance."""

    fractions: Tensor
    every: bool = False
    share: float = 1.0
    exact: bool = True

    def __call__(self, search: Search) -> None:
        search.sweep(self.fractions, self.every)
        search.narrow(self.every, self.share)
        if self.exact:
            search.finish()


def measure(
    rays: Rays,
    eps_max: Tensor,
    effort: Effort,
    look: Callable[[Search], None],
    provable: Tensor | None = None,
    prover: Prover = by_bands,
) -> Margins:
    """Proves what it can, has `look` search the rest, and says what was established."""
    if provable is None:
        provable = torch.tensor(_is_provable(rays, eps_max, effort.budget))
    proof = Proof.of_nothing(len(rays))
    if provable.any():
        proof = prover(rays, eps_max * provable, effort)
    search = Search(rays, eps_max, proof)
    look(search)
    return _conclude(search)


def _is_provable(rays: Rays, eps_max: Tensor, budget: int) -> bool:
    """Decides once, from a few rays, whether the model is shallow enough to try proofs on."""
    if not (rays.network.boundable and budget):
        return False
    count = 2 if is_heavy(rays.network) else 8
    few = Rays(rays.network, rays.threat, rays.x[:count], rays.u[:count], rays.clean[:count])
    if within_reach(few, eps_max[:count], budget):
        return True
    # The range may be far longer than the margins, which is all that a proof has to cover.
    look = Grid(grid(default_grid(rays.network)), exact=False)
    margins = measure(few, eps_max[:count], NO_PROOF, look).distance
    return within_reach(few, torch.fmin(margins, eps_max[:count]), budget)


def tie_guarantee(network: Network) -> Guarantee:
    return Guarantee.PROVED if network.boundable else Guarantee.BRACKETED


def _conclude(search: Search) -> Margins:
    rays, crossings, distance = search.rays, search.crossings(), search.margins()
    new_class = torch.tensor([found[0][1] if found else -1 for found in crossings]).long()
    distance[distance < _TIE] = 0
    status = [Status.CROSSED if found else Status.CENSORED for found in crossings]
    weaker = Guarantee.LOCATED if rays.network.piecewise_linear else Guarantee.BRACKETED
    guarantee: list[Guarantee | None]
    guarantee = [Guarantee.PROVED if proved else weaker for proved in search.is_proved.tolist()]
    for row in (distance == 0).nonzero()[:, 0].tolist():
        status[row] = Status.TIE
    for row in _flat(search, distance.isinf().nonzero()[:, 0]).tolist():
        status[row], guarantee[row], distance[row] = Status.FLAT, None, torch.nan
    for row in (new_class == NOT_FINITE).nonzero()[:, 0].tolist():
        status[row], guarantee[row], crossings[row] = Status.NON_FINITE, None, []
        distance[row], new_class[row] = torch.nan, -1
    proved_to = torch.minimum(search.proof.reach, search.eps_max)
    realised = rays.realised(distance)
    return Margins(
        distance, new_class, guarantee, status, search.prediction, realised, proved_to, crossings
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
    network: Network, measured: Margins | None, faults: Sequence[Status | None], clean: Tensor
) -> Margins:
    """Spreads the `measured` rays over the places that have no fault."""
    count = len(faults)
    distance = torch.full((count,), torch.nan, dtype=torch.float64)
    ties = torch.tensor([fault is Status.TIE for fault in faults]).bool()
    distance[ties] = 0
    prediction = clean.argmax(1).where(finite_rows(clean), -1)
    rival = clean.scatter(1, prediction.clamp(min=0)[:, None], -torch.inf).argmax(1)
    whole = Margins(
        distance=distance,
        new_class=rival.where(ties, -1),
        guarantee=[tie_guarantee(network) if fault is Status.TIE else None for fault in faults],
        status=[fault or Status.CENSORED for fault in faults],
        prediction=prediction,
        realised=distance.clone(),
        proved_to=distance.clone(),
        crossings=[[] for _ in faults],
    )
    if measured:
        rows = [row for row, fault in enumerate(faults) if fault is None]
        for name in ("distance", "new_class", "realised", "proved_to"):
            getattr(whole, name)[rows] = getattr(measured, name)
        for name in ("guarantee", "status", "crossings"):
            for row, value in zip(rows, getattr(measured, name), strict=True):
                getattr(whole, name)[row] = value
    return whole
