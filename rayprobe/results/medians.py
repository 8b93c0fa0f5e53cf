"""Medians of values that may be censored (`inf`), and intervals that resample inputs."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

RESAMPLES = 1000
# With fewer inputs, even their whole range holds the median less than 95% of the time.
LEAST_INPUTS = 6


def median(values: ArrayLike) -> float:
    """`inf` if more than half are censored, NaN if there are none."""
    ordered = np.sort(np.asarray(values, float))
    return (
        float(_weighted(ordered, np.ones((1, len(ordered)), int))[0]) if len(ordered) else math.nan
    )


def _weighted(ordered: Floats, counts: NDArray[Any]) -> Floats:
    """One median for each row of `counts`, which says how often each value occurs."""
    running = counts.cumsum(1)
    half = running[:, -1:] / 2
    lower = ordered[(running >= half).argmax(1)]
    upper = ordered[(running > half).argmax(1)]
    return np.where(np.isinf(upper), lower, (lower + upper) / 2)


def _counts(inputs: int, rays: int) -> Iterator[NDArray[Any]]:
    generator = np.random.RandomState(0)
    block = max(1, min(RESAMPLES, 200_000 // rays))
    for start in range(0, RESAMPLES, block):
        rows = min(block, RESAMPLES - start)
        drawn = generator.randint(inputs, size=(rows, inputs)) + inputs * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * inputs).reshape(rows, inputs)


def resampled(values: ArrayLike, samples: ArrayLike) -> Floats:
    """Bootstrap medians. All draws of an input stay together, and equal `samples` pair up."""
    inputs, owner = np.unique(np.asarray(samples), return_inverse=True)
    if len(inputs) < LEAST_INPUTS:
        return np.array([np.nan])
    order = np.argsort(np.asarray(values, float))
    ordered = np.asarray(values, float)[order]
    owner = owner[order]
    return np.concatenate(
        [_weighted(ordered, c[:, owner]) for c in _counts(len(inputs), len(order))]
    )


def lower_end(estimates: Floats) -> float:
    return float(np.quantile(estimates, 0.025, method="lower"))


def upper_end(estimates: Floats) -> float:
    return float(np.quantile(estimates, 0.975, method="higher"))


def with_interval(name: str, values: ArrayLike, samples: ArrayLike) -> dict[str, float]:
    """The median and its 95% confidence interval, as three columns."""
    estimates = resampled(values, samples)
    return {
        name: median(values),
        f"{name}_low": lower_end(estimates),
        f"{name}_high": upper_end(estimates),
    }


def share_with_interval(name: str, flags: ArrayLike, samples: ArrayLike) -> dict[str, float]:
    """Wilson's 95% interval.

    Rays from one input are not independent, so only inputs are counted.
    """
    values = np.asarray(flags, float)
    n = len(np.unique(np.asarray(samples)))
    z = 1.959964
    if not n:
        return dict.fromkeys((name, f"{name}_low", f"{name}_high"), math.nan)
    share = float(values.mean())
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return {
        name: share,
        f"{name}_low": max(0, min(share, centre - half)),
        f"{name}_high": min(1, max(share, centre + half)),
    }


def paired_ratio(
    values: ArrayLike, base: ArrayLike, samples: ArrayLike, caps: tuple[float, float], finest: float
) -> dict[str, Any]:
    """The ratio of two medians. Where one is censored it is a bound, which `ratio_is` names.

    `caps` are how far each side was followed, and `finest` is the margins' absolute tolerance.
    """
    values = np.asarray(values, float)
    base = np.asarray(base, float)
    top = median(values)
    bottom = median(base)
    tops = resampled(values, samples)
    bottoms = resampled(base, samples)
    decided = ~np.isclose(values, base, rtol=2e-5, atol=2 * finest)
    known = math.isfinite(top) or math.isfinite(bottom)
    high, low = (
        value if math.isfinite(value) else cap
        for value, cap in zip((top, bottom), caps, strict=True)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        ends = (
            np.where(np.isinf(tops), caps[0], tops) / bottoms,
            tops / np.where(np.isinf(bottoms), caps[1], bottoms),
        )
    return {
        "ratio": high / low if known and low and math.isfinite(high * low) else math.nan,
        "ratio_is": "at least"
        if math.isinf(top)
        else "at most"
        if math.isinf(bottom)
        else "estimate",
        "ratio_low": lower_end(ends[0]),
        "ratio_high": upper_end(ends[1]),
        "differing": int(decided.sum()),
        "further": float((values > base)[decided].mean()) if decided.any() else math.nan,
    }
