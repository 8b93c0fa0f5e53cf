"""Medians, shares and ratios, with 95% intervals. A value may be censored, which is `inf`.

Rays from one input are not independent, so an interval counts inputs, which `samples` names.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]

TAIL = 0.025
"""The chance that the truth lies past one end of an interval."""

LEAST_INPUTS = 6
"""With fewer, even their whole range holds the median less than 95% of the time."""

_RESAMPLES = 2000
_COUNTS_AT_ONCE = 200_000
_ROUNDING = 1e-9
# Twice the tolerance of a margin, as shares of it: at the least, and at the most.
_SAME_MARGIN = 2e-5
_WIDEST_GAP = 2e-3


@dataclass(frozen=True)
class Estimate:
    """A value and its interval. NaN stands for what there are too few inputs to give."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def median(values: ArrayLike) -> float:
    """`inf` if more than half are censored, NaN if there are none."""
    ordered = np.sort(np.asarray(values, float))
    if not len(ordered):
        return math.nan
    return float(_medians(ordered, np.ones((1, len(ordered)), int))[0])


def _medians(ordered: Floats, counts: NDArray[Any]) -> Floats:
    """One median for each row of `counts`, which says how often each value occurs."""
    running = counts.cumsum(1)
    half = running[:, -1:] / 2
    lower = ordered[(running >= half).argmax(1)]
    upper = ordered[(running > half).argmax(1)]
    return np.where(np.isinf(upper), lower, (lower + upper) / 2)


def median_estimate(values: ArrayLike, samples: ArrayLike) -> Estimate:
    """The interval lies between two order statistics, and so holds for any distribution.

    Each input falls below the true median as a fair coin comes up heads. So the truth lies below
    the k-th smallest of n inputs only if fewer than k coins do. An input's rays share its one vote.
    """
    values = np.asarray(values, float)
    middle = median(values)
    _, owner, rays_of_input = np.unique(
        np.asarray(samples), return_inverse=True, return_counts=True
    )
    n = len(rays_of_input)
    if n < LEAST_INPUTS:
        return Estimate(middle)

    chance_of_at_most = special.bdtr(np.arange(n), n, 0.5)
    k = int((chance_of_at_most <= TAIL).sum())
    order = np.argsort(values)
    votes = 1 / rays_of_input[owner[order]]
    has_enough_below = votes.cumsum() > k - 1 + _ROUNDING
    has_enough_above = votes[::-1].cumsum()[::-1] > k - 1 + _ROUNDING
    low = float(values[order][has_enough_below][0])
    high = float(values[order][has_enough_above][-1])
    return Estimate(middle, min(low, middle), max(high, middle))


def share_estimate(flags: ArrayLike, samples: ArrayLike) -> Estimate:
    """Clopper and Pearson's interval, which covers at least 95% whatever the true share."""
    n = len(np.unique(np.asarray(samples)))
    if not n:
        return Estimate()
    share = float(np.asarray(flags, float).mean())
    yes = share * n
    no = n - yes
    low = float(special.betaincinv(yes, no + 1, TAIL)) if yes else 0.0
    high = float(special.betaincinv(yes + 1, no, 1 - TAIL)) if no else 1.0
    return Estimate(share, low, high)


@dataclass(frozen=True)
class Side:
    """One of two paired sets of margins. `cap` is how far its censored ones were followed."""

    values: Floats
    cap: float = math.inf

    @classmethod
    def of(cls, values: ArrayLike, cap: float = math.inf) -> "Side":
        return cls(np.asarray(values, float), cap)

    def at_least(self, medians: Any) -> Any:
        return np.where(np.isinf(medians), self.cap, medians)


@dataclass(frozen=True)
class Ratio:
    """Of two medians.

    Attributes:
        kind: Where one of them is censored, the ratio is only a bound.
        differing: The pairs that differ by more than their tolerance.
        further: The share of those in which the numerator is the longer.
    """

    estimate: Estimate
    kind: Literal["estimate", "at least", "at most"]
    differing: int
    further: float

    def columns(self) -> dict[str, Any]:
        return {
            "ratio": self.estimate.value,
            "ratio_is": self.kind,
            "ratio_low": self.estimate.low,
            "ratio_high": self.estimate.high,
            "differing": self.differing,
            "further": self.further,
        }


def paired_ratio(top: Side, bottom: Side, samples: ArrayLike, tolerance: float) -> Ratio:
    """The median of `top` over that of `bottom`. The interval resamples the pairs' inputs."""
    numerator = median(top.values)
    denominator = median(bottom.values)
    kind: Literal["estimate", "at least", "at most"] = "estimate"
    if math.isinf(numerator):
        kind = "at least"
    elif math.isinf(denominator):
        kind = "at most"

    value = math.nan
    above = float(top.at_least(numerator))
    below = float(bottom.at_least(denominator))
    are_both_censored = math.isinf(numerator) and math.isinf(denominator)
    if not are_both_censored and below > 0 and math.isfinite(above * below):
        value = above / below

    # A margin's tolerance shrinks with it, so in small units the usual one would hide every gap.
    allowed = np.minimum(2 * tolerance, _WIDEST_GAP * np.minimum(top.values, bottom.values))
    is_longer = top.values > (1 + _SAME_MARGIN) * bottom.values + allowed
    is_shorter = bottom.values > (1 + _SAME_MARGIN) * top.values + allowed
    differs = is_longer | is_shorter
    further = math.nan
    if differs.any():
        further = float(is_longer[differs].mean())
    estimate = Estimate(value, *_ratio_interval(top, bottom, samples))
    return Ratio(estimate, kind, int(differs.sum()), further)


def _ratio_interval(top: Side, bottom: Side, samples: ArrayLike) -> tuple[float, float]:
    """The percentile bootstrap, widened for few inputs as Student's t is (Hesterberg 2015)."""
    inputs, owner = np.unique(np.asarray(samples), return_inverse=True)
    n = len(inputs)
    if n < LEAST_INPUTS:
        return math.nan, math.nan
    tops = _resampled_medians(top.values, owner, n)
    bottoms = _resampled_medians(bottom.values, owner, n)
    with np.errstate(invalid="ignore", divide="ignore"):
        least = np.nan_to_num(top.at_least(tops) / bottoms, nan=0, posinf=math.inf)
        most = np.nan_to_num(tops / bottom.at_least(bottoms), nan=math.inf, posinf=math.inf)
    tail = special.ndtr(math.sqrt(n / (n - 1)) * special.stdtrit(n - 1, TAIL))
    low = np.quantile(least, tail, method="lower")
    high = np.quantile(most, 1 - tail, method="higher")
    return float(low), float(high)


def _resampled_medians(values: Floats, owner: NDArray[Any], n: int) -> Floats:
    """Every call draws the same inputs, so the medians of two calls pair up."""
    generator = np.random.RandomState(0)
    order = np.argsort(values)
    at_once = max(1, _COUNTS_AT_ONCE // len(values))
    medians = []
    for done in range(0, _RESAMPLES, at_once):
        resamples = min(at_once, _RESAMPLES - done)
        drawn = generator.randint(n, size=(resamples, n)) + n * np.arange(resamples)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=resamples * n).reshape(resamples, n)
        medians.append(_medians(values[order], counts[:, owner[order]]))
    return np.concatenate(medians)
