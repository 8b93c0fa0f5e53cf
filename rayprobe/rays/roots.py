"""Solves the margins of a piecewise linear model in float64, from brackets found in float32."""

import torch
from torch import Tensor

from rayprobe.rays.geometry import Rays, without_class
from rayprobe.rays.provers.proof import Crossing

MOST_ROUNDS = 200
"""A bound on every loop that closes in on a crossing. Bisection alone needs about fifty."""

# Multiples of the tolerance by which an end moves out, if float64 finds it on the wrong side.
_PADDINGS = tuple(8**power for power in range(7))
# A secant is exact if it misses by this share of the tolerance, in a bracket of a few tolerances.
_EXACT_SHARE = 1e-5
_NARROW_BRACKET = 8


def solved_margins(rays: Rays, rows: Tensor, low: Tensor, high: Tensor) -> dict[int, Crossing]:
    """The margin near each bracket, by ray. A ray on which float64 finds none is left out."""
    brackets = _Brackets(rays, rows, low, high)
    brackets.widen()
    holds = (brackets.lead_at_low > 0) & (brackets.lead_at_high <= 0)
    brackets.close_in(holds.nonzero()[:, 0])
    crossings = zip(
        brackets.secant()[holds].tolist(), brackets.new_class[holds].tolist(), strict=True
    )
    return dict(zip(rows[holds].tolist(), crossings, strict=True))


class _Brackets:
    """One stretch of each ray, with float64's lead at both ends."""

    def __init__(self, rays: Rays, rows: Tensor, low: Tensor, high: Tensor) -> None:
        self._rays = rays
        self._rows = rows
        self._tolerance = rays.tolerance(rows, high)
        self._low = low.clone()
        self._high = high.clone()
        everything = torch.arange(len(rows))
        self.lead_at_low, _ = self._evaluate(everything, low)
        self.lead_at_high, self.new_class = self._evaluate(everything, high)

    def _evaluate(self, some: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        """The lead at `eps` in `some` of the brackets, and the class that it is a lead over."""
        rows = self._rows[some]
        logits = self._rays.logits(rows, eps, torch.float64)
        rival = self._rays.threat[rows].target
        if rival is None:
            rival = without_class(logits, self._rays.prediction[rows]).argmax(1)
        return self._rays.lead(rows, logits), rival.expand(len(rows)).clone()

    def secant(self) -> Tensor:
        fraction = self.lead_at_low / (self.lead_at_low - self.lead_at_high)
        return self._low.lerp(self._high, fraction)

    def widen(self) -> None:
        """Float32 may have put the crossing outside its bracket."""
        for padding in _PADDINGS:
            step = padding * self._tolerance
            too_late = (~(self.lead_at_low > 0) & (self._low > 0)).nonzero()[:, 0]
            self._low[too_late] = (self._low - step)[too_late].clamp(min=0)
            self.lead_at_low[too_late], _ = self._evaluate(too_late, self._low[too_late])

            too_early = (~(self.lead_at_high <= 0)).nonzero()[:, 0]
            self._high[too_early] += step[too_early]
            lead, rival = self._evaluate(too_early, self._high[too_early])
            self.lead_at_high[too_early] = lead
            self.new_class[too_early] = rival

    def close_in(self, some: Tensor) -> None:
        """Secants and bisections take turns. On one linear piece, the secant is the crossing."""
        wanted = self._rays.network.defaults.solved_within * self._tolerance
        for round_number in range(MOST_ROUNDS):
            width = self._high - self._low
            some = some[width[some] > wanted[some]]
            if not len(some):
                return
            if round_number % 2:
                self._split(some, (self._low + self._high)[some] / 2)
                continue
            slope = (self.lead_at_low - self.lead_at_high)[some] / width[some]
            lead = self._split(some, self.secant()[some])
            tolerance = self._tolerance[some]
            is_exact = lead.abs() <= _EXACT_SHARE * tolerance * slope
            is_narrow = (self._high - self._low)[some] <= _NARROW_BRACKET * tolerance
            some = some[~(is_exact & is_narrow)]

    def _split(self, some: Tensor, guess: Tensor) -> Tensor:
        """Moves one end of each bracket to its `guess`, and gives the lead there."""
        lead, rival = self._evaluate(some, guess)
        is_short = lead > 0
        self._low[some[is_short]] = guess[is_short]
        self.lead_at_low[some[is_short]] = lead[is_short]
        self._high[some[~is_short]] = guess[~is_short]
        self.lead_at_high[some[~is_short]] = lead[~is_short]
        self.new_class[some[~is_short]] = rival[~is_short]
        return lead
