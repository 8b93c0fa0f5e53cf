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
    lower, upper = ordered[(running >= half).argmax(1)], ordered[(running > half).argmax(1)]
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
    ordered, owner = np.asarray(values, float)[order], owner[order]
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
