"""Randomised smoothing (Cohen et al. 2019), with draws that stop once they have decided.

The smoothed classifier g gives the class that the model f gives most often under N(0, σ²I). If f
gives class c with a probability p > ½, then g gives c within an L2 radius of σ·Φ⁻¹(p).

1. Some draws choose c. They are never counted again.
2. Fresh draws are counted, and looked at after 32, 64, 96, 128, 192, … of them, and after the most.
3. Look k gives a Clopper–Pearson bound on p, which fails with a probability of at most α_k.

The invariant: the looks and their α_k are fixed beforehand, and the α_k add up to α. So with a
probability of 1 − α all their bounds hold at once, and the best may be taken, whenever we stop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from rayprobe.certificates.certifier import Question
from rayprobe.certificates.votes import Voter, count_votes
from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.plugging.interfaces import seed_from
from rayprobe.rays.geometry import without_class
from rayprobe.rays.threat import Threat, norm_of
from rayprobe.schema.defaults import CHOOSING_DRAWS

Floats = NDArray[np.float64]

_FIRST_LOOK = 32
_LITTLE = 0.05  # Of σ. A radius is left as it is once all further draws would add less.
_GIVING_UP = 0.01  # The chance that a look gives up on a radius that the last would have reached.
_DRAWS_FOR_A_FLIP = 400  # At the usual α, they tell a rival with 58% of the votes from a tie.
_TIE_BREAK = 1e-6  # Taken from each later class's log of votes.


@dataclass(frozen=True)
class Look:
    """After so many draws in all, a bound is taken that may fail with the probability `alpha`."""

    draws: int
    alpha: float


@dataclass(frozen=True)
class Smoothing:
    """`alpha` is the chance that an input's certificate is wrong."""

    sigma: float
    alpha: float
    most_draws: int

    @cached_property
    def looks(self) -> list[Look]:
        """The last has half of α, so that it loses little to a single look at the most draws."""
        powers = [2**k for k in range(self.most_draws.bit_length())]
        counts = sorted(_FIRST_LOOK * factor * power for factor in (1, 3) for power in powers)
        counts = [draws for draws in counts if draws < self.most_draws]
        if not counts:
            return [Look(self.most_draws, self.alpha)]
        early = [Look(draws, self.alpha / 2 / len(counts)) for draws in counts]
        return [*early, Look(self.most_draws, self.alpha / 2)]

    def radius(self, p: Floats) -> Floats:
        """R = σ·Φ⁻¹(p), in L2. It is not positive unless p > ½."""
        return self.sigma * special.ndtri(p)

    def foreseen(self, share: float) -> float:
        """The radius in L2 at the last look, if the class gets this share of the votes."""
        last = self.looks[-1]
        return float(self.radius(lower_bound(np.array([share * last.draws]), last))[0])

    @property
    def reach(self) -> float:
        """The radius in L2 if all the draws agree."""
        return self.foreseen(1)

    def usual_budgets(self, stretch: float) -> list[float]:
        """σ, 2σ and 3σ, as far as the draws reach, in the run's norm."""
        in_l2 = [times * self.sigma for times in (1, 2, 3) if times * self.sigma <= self.reach]
        if not in_l2:
            self.require_within_reach([self.sigma / stretch], stretch)
        return [float(f"{radius / stretch:.3g}") for radius in in_l2]

    def require_within_reach(self, budgets: Sequence[float], stretch: float) -> None:
        """`stretch` is the longest in L2 that a change of size 1 can be."""
        longest = stretch * max(budgets, default=0)
        if longest <= self.reach:
            return
        what = f"A radius of {max(budgets):g}"
        if stretch != 1:
            what += f" follows only from one of {longest:.3g} in L2, which"
        # If all n draws agree, the bound is p = α^(1/n), and p must reach Φ(R/σ).
        log_p = float(special.log_ndtr(longest / self.sigma))
        needed = math.log(self.alpha / 2) / log_p if log_p else math.inf
        number = f"{math.ceil(needed):,}" if needed < 1e15 else "over 10¹⁵"
        raise RayprobeError(
            f"{what} takes {number} draws at σ = {self.sigma:g}, even if all agree. "
            f"{self.most_draws:,} reach {self.reach / stretch:.3g}. Give a larger σ, or more "
            "with --most-draws."
        )


def lower_bound(votes: NDArray[np.number], look: Look) -> Floats:
    """Clopper and Pearson's: the α quantile of Beta(k, n − k + 1), for k votes of n."""
    bounds = special.betaincinv(votes, look.draws - votes + 1, look.alpha)
    return np.where(votes > 0, bounds, 0)


def stretch_of(threat: Threat, shape: Sequence[int]) -> float:
    """The longest in L2 that a change of size 1 can be: √d in L∞, and 1 in L1 and L2."""
    if not norm_of(threat).limits_each_feature:
        return 1.0
    free = threat.in_units(torch.ones(1, *shape)) != 0
    return math.sqrt(max(1, int(free.flatten(1).sum(1).max())))


@dataclass(frozen=True)
class SmoothedClassifier:
    """It is a `Certifier` of itself. A sample's draws depend on the seed and their use alone."""

    network: Network
    smoothing: Smoothing
    seed: int

    def require_usable(self, x: Tensor, threat: Threat) -> None:
        """Refuses a target, and noise that the rounding of these inputs would swallow."""
        if threat.target is not None:
            raise RayprobeError("Smoothing certifies against every class at once. Give no target.")
        self._voters(x, threat, range(len(x)))

    def _voters(
        self, x: Tensor, threat: Threat, samples: Sequence[int], *use: object
    ) -> list[Voter]:
        voters = []
        for row, sample in enumerate(samples):
            seed = seed_from(self.seed, sample, *use)
            voters.append(Voter(self.network, x[[row]], threat[[row]], self.smoothing.sigma, seed))
        return voters

    def logits(self, x: Tensor, threat: Threat, samples: Sequence[int]) -> Tensor:
        """The logs of the votes that choose each input's class. They never tie."""
        votes = count_votes(self.network, self._voters(x, threat, samples, "class"), CHOOSING_DRAWS)
        logits = votes.double().log1p() - _TIE_BREAK * torch.arange(self.network.classes)
        return logits.where(votes.any(1, keepdim=True), torch.nan)

    def radii(self, questions: Sequence[Question]) -> list[float]:
        """0 stands for an abstention."""
        voters = [self._voters(one.x, one.threat, [one.sample], "bound")[0] for one in questions]
        leaders = np.array([one.leader for one in questions], int)
        stretches = np.array([stretch_of(one.threat, one.x.shape[1:]) for one in questions])
        votes = np.zeros(len(questions), int)
        radii = np.zeros(len(questions))
        rows = np.arange(len(questions))  # Of those that are still open.
        drawn = 0
        for look in self.smoothing.looks:
            if not len(rows):
                break
            counted = count_votes(self.network, [voters[row] for row in rows], look.draws - drawn)
            votes[rows] += counted.numpy()[np.arange(len(rows)), leaders[rows]]
            drawn = look.draws
            in_l2 = self.smoothing.radius(lower_bound(votes[rows], look))
            radii[rows] = np.maximum(radii[rows], in_l2 / stretches[rows])
            is_open = [
                self._is_open(questions[row], radii[row], votes[row], look, stretches[row])
                for row in rows.tolist()
            ]
            rows = rows[np.array(is_open)]
        # A flip is believed with the same α. If the two disagree, the certificate gives way.
        pairs = zip(radii.tolist(), questions, strict=True)
        return [radius if radius < question.flips_at else 0.0 for radius, question in pairs]

    def _is_open(
        self, question: Question, radius: float, votes: int, look: Look, stretch: float
    ) -> bool:
        """Whether more draws could change a table. This affects no bound's validity."""
        hopeful = 1 - lower_bound(np.array([look.draws - votes]), Look(look.draws, _GIVING_UP))[0]
        at_most = min(self.smoothing.foreseen(hopeful) / stretch, question.flips_at)
        if radius == 0 and at_most > 0:
            return True  # It may yet not abstain.
        if question.budgets:
            return any(radius < eps <= at_most for eps in question.budgets)
        gain = self.smoothing.foreseen(votes / look.draws) - stretch * radius
        return gain > _LITTLE * self.smoothing.sigma

    def winning_rivals(
        self, points: Tensor, threat: Threat, samples: Sequence[int], leaders: Tensor, *use: object
    ) -> Tensor:
        """For each point, a class that surely gets more votes than its leader; or −1.

        Some draws choose the rival. Fresh ones put it to a binomial test against a tie.
        """
        voters = self._voters(points, threat, samples, *use)
        chosen_by = count_votes(self.network, voters, CHOOSING_DRAWS)
        rivals = without_class(chosen_by.double(), leaders).argmax(1)
        votes = count_votes(self.network, voters, _DRAWS_FOR_A_FLIP)
        own, others = votes.gather(1, torch.stack([leaders, rivals], 1)).numpy().T
        chance = special.bdtr(own, own + others, 0.5)
        return rivals.where(torch.from_numpy(chance <= self.smoothing.alpha), -1)
