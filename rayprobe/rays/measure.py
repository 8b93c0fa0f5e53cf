"""The one place that turns rays into margins, and says what was established on each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.network import Network
from rayprobe.rays.faults import guarantee_at_zero
from rayprobe.rays.geometry import NO_CLASS, NOT_FINITE, Rays, without_class
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.provers.march import March
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.results import Margins
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.outcomes import Guarantee, Status

_UNMOVED = 1e-6  # Logits that differ by less than this share of their size have not moved.


class Searcher(Protocol):
    """Evaluates points of the rays, and so finds the flips that no proof has reached."""

    def sweep(self, search: Search, /) -> None:
        """Finds each margin well enough to tell what proving it would cost."""

    def settle(self, search: Search, /) -> None:
        """Does the rest, once the proofs are in."""


@dataclass(frozen=True)
class GridSearch:
    """Looks at the same fractions of every ray, and closes in on the changes of class it sees.

    Attributes:
        all_crossings: Whether it goes on past each ray's margin.
        share: The share of the tolerance to which it closes in.
        solves: Whether margins are then solved in float64.
    """

    fractions: Tensor
    all_crossings: bool = False
    share: float = 1.0
    solves: bool = True

    def sweep(self, search: Search) -> None:
        search.sweep(self.fractions, self.all_crossings)
        search.narrow(all_crossings=False, share=self.share)

    def settle(self, search: Search) -> None:
        # A proof may have run past a flip of float32's making, and then have stopped.
        search.sweep(self.fractions, self.all_crossings)
        search.narrow(self.all_crossings, self.share)
        if self.solves:
            search.solve()


class RayProver(Protocol):
    """Extends the proof that a search starts from."""

    def before_the_search(self, proof: Proof, /) -> None:
        """Whatever needs no search before it."""

    def after_the_search(self, search: Search, horizon: Tensor, /) -> None:
        """As far as can be afforded, up to each `horizon`, which lies just past any seen flip."""


class _Marching:
    """Proves straight rays cell by cell."""

    def __init__(self, provers: Provers, eps_max: Tensor) -> None:
        self._provers = provers
        self._eps_max = eps_max

    def before_the_search(self, proof: Proof) -> None:
        self._march = March(proof, self._eps_max, self._provers.effort.tuning)
        self._provers.prove_cheaply(self._march)

    def after_the_search(self, search: Search, horizon: Tensor) -> None:
        self._provers.prove_the_rest(self._march, horizon)


def measure(
    rays: Rays, eps_max: Tensor, searcher: Searcher, provers: Provers | None = None
) -> Margins:
    """For straight rays."""
    prover = None
    if provers is not None and provers.can_prove:
        prover = _Marching(provers, eps_max)
    # The provers size their windows by the batch, so they can start again with smaller ones.
    return rays.network.passes.retried(lambda: measure_with(rays, eps_max, searcher, prover))


def measure_with(
    rays: Rays, eps_max: Tensor, searcher: Searcher, prover: RayProver | None
) -> Margins:
    """Proves what can be afforded, searches the rest, and says what was established."""
    proof = Proof(rays)
    if prover is not None:
        prover.before_the_search(proof)

    search = Search(proof, eps_max)
    searcher.sweep(search)

    if prover is not None:
        flip_seen_at = search.first_seen()
        just_past = flip_seen_at + 2 * rays.tolerance(rays.rows, flip_seen_at)
        prover.after_the_search(search, torch.fmin(just_past, eps_max))
        search.follow_proof()

    searcher.settle(search)
    return conclude(search)


def conclude(search: Search) -> Margins:
    """Each ray's margin, with its status and guarantee."""
    rays = search.rays
    proof = search.proof
    crossings = search.crossings()
    distance, new_class = search.arrivals()
    is_proved = proof.is_finished(search.eps_max, all_crossings=False)

    status = [_status(margin) for margin in distance.tolist()]
    guarantee: list[Guarantee | None] = []
    for row in range(len(rays)):
        guarantee.append(_guarantee(search, row, bool(is_proved[row]), status[row]))

    for row in _flat_rays(search, distance.isinf().nonzero()[:, 0]).tolist():
        status[row] = Status.FLAT
        guarantee[row] = None
        distance[row] = torch.nan
    for row in (new_class == NOT_FINITE).nonzero()[:, 0].tolist():
        status[row] = Status.NON_FINITE
        guarantee[row] = None
        distance[row] = torch.nan
        new_class[row] = NO_CLASS
        crossings[row] = []

    proof_passes = proof.cost.where(~is_proved, torch.nan)
    if rays.network.graph is not None:
        proof_passes /= rays.network.work
    return Margins(
        distance=distance,
        new_class=new_class,
        guarantee=guarantee,
        status=status,
        prediction=rays.prediction,
        realised=rays.realised(distance),
        proved_to=torch.minimum(proof.reach, search.eps_max),
        crossings=crossings,
        proof_passes=proof_passes,
    )


def _status(margin: float) -> Status:
    if math.isinf(margin):
        return Status.CENSORED
    if margin == 0:
        return Status.TIE
    return Status.CROSSED


def _guarantee(search: Search, row: int, is_proved: bool, status: Status) -> Guarantee:
    if is_proved:
        return Guarantee.PROVED
    if not search.rays.can_be_solved:
        return Guarantee.BRACKETED
    if status is Status.CENSORED or search.is_solved(row):
        return Guarantee.LOCATED
    return Guarantee.BRACKETED


def _flat_rays(search: Search, censored: Tensor) -> Tensor:
    """The censored rays on which the model is dead rather than robust."""
    rays = search.rays
    if not rays.is_straight:  # A corruption may well leave an input as it is.
        return censored[:0]
    far = rays.logits(censored, search.eps_max[censored])
    is_unmoved = torch.isclose(far, rays.clean[censored], rtol=_UNMOVED, atol=0).all(1)
    rows = censored[is_unmoved]
    if not len(rows):
        return rows
    try:
        return rows[~rays.network.responds(rays.x[rows])]
    except NoGradient:
        return rows


def with_faults(
    network: Network,
    threat: Threat,
    measured: Margins | None,
    faults: Sequence[Status | None],
    clean: Tensor,
) -> Margins:
    """An entry for every input: its fault, or else the next of the `measured` rays."""
    whole = _without_rays(network, threat, faults, clean)
    if measured is None:
        return whole
    rows = [row for row, fault in enumerate(faults) if fault is None]
    whole.distance[rows] = measured.distance
    whole.new_class[rows] = measured.new_class
    whole.realised[rows] = measured.realised
    whole.proved_to[rows] = measured.proved_to
    whole.proof_passes[rows] = measured.proof_passes
    for place, row in enumerate(rows):
        whole.guarantee[row] = measured.guarantee[place]
        whole.status[row] = measured.status[place]
        whole.crossings[row] = measured.crossings[place]
    return whole


def _without_rays(
    network: Network, threat: Threat, faults: Sequence[Status | None], clean: Tensor
) -> Margins:
    at_zero = torch.tensor([fault in (Status.TIE, Status.AT_TARGET) for fault in faults]).bool()
    unknown = torch.full((len(faults),), torch.nan, dtype=torch.float64)
    prediction = clean.argmax(1)
    rival = threat.target
    if rival is None:
        rival = without_class(clean, prediction).argmax(1)
    return Margins(
        distance=unknown.masked_fill(at_zero, 0),
        new_class=rival.where(at_zero, NO_CLASS),
        guarantee=[guarantee_at_zero(network) if zero else None for zero in at_zero.tolist()],
        status=[fault or Status.CENSORED for fault in faults],
        prediction=prediction.where(finite_rows(clean), NO_CLASS),
        realised=unknown.masked_fill(at_zero, 0),
        proved_to=unknown.masked_fill(at_zero, 0),
        crossings=[[] for _ in faults],
        proof_passes=unknown,
    )
