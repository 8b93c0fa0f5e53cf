"""Statistics of any set of rays, which a single run and a comparison share."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.probes.scan import BEFORE, NEVER_LOCKS, NOT_SCANNED, RATIOS
from rayprobe.results.intervals import median, median_estimate
from rayprobe.results.robustness import CURVE_POINTS
from rayprobe.schema.outcomes import MEASURED, Guarantee, Status


def measured(rays: pd.DataFrame) -> pd.DataFrame:
    return rays[rays.status.isin(MEASURED)]


def share(flags: "pd.Series[Any]") -> float:
    """Of those that are known."""
    known = flags.dropna()
    if not len(known):
        return math.nan
    return float(known.astype(float).mean())


def least_anisotropy(rays: pd.DataFrame) -> "pd.Series[float]":
    """A censored ray counts with the distance that it was followed, so that this errs low."""
    followed = rays.realised.clip(upper=rays.realised_max)
    return (followed / rays.isotropic_margin).clip(lower=1)


def margin_columns(rays: pd.DataFrame) -> dict[str, Any]:
    """Of measured rays."""
    crossed = rays.status == Status.CROSSED
    return {
        "inputs": rays["sample"].nunique(),
        "rays": len(rays),
        **median_estimate(rays.margin, rays["sample"]).columns("median"),
        "median_crossed": median(rays.margin[crossed]),
        "median_realised": median(rays.realised),
        "censored": share(~crossed),
        "reenters": share(rays.reenters),
        "crossings_proved": share(rays.crossings_proved),
        "proved": share(rays.guarantee == Guarantee.PROVED),
    }


def anisotropy_columns(rays: pd.DataFrame) -> dict[str, Any]:
    known = rays.dropna(subset="isotropic_margin")
    estimate = median_estimate(least_anisotropy(known), known["sample"])
    return {
        **estimate.columns("anisotropy"),
        "anisotropy_n": len(known),
        "anisotropy_at_most": median(rays.anisotropy_at_most.dropna()),
    }


def accuracy_curve(rays: pd.DataFrame, eps: NDArray[np.float64]) -> NDArray[np.float64]:
    """The share of one direction's rays that are still correct, by the distance moved.

    A correct input with no ray counts only at 0.
    """
    is_wrong = (rays.label != rays.prediction).fillna(False).astype(bool)
    correct = rays[rays.prediction.notna() & ~is_wrong]
    distances = np.sort(correct.realised.where(correct.status.isin(MEASURED), 0).to_numpy(float))
    standing = len(distances) - np.searchsorted(distances, eps, side="right")
    return np.where(eps == 0, len(distances), standing) / max(1, len(rays))


def curve_points(rays: pd.DataFrame, eps_max: float) -> NDArray[np.float64]:
    """0, and then from half the nearest flip to `eps_max`, over at least one power of ten."""
    flips = np.concatenate([rays.realised, rays.isotropic_margin]).astype(float)
    flips = flips[(flips > 0) & (flips < eps_max)]
    least = eps_max / 100
    if len(flips):
        least = min(float(flips.min()), eps_max / 10) / 2
    return np.concatenate([[0.0], np.geomspace(least, eps_max, CURVE_POINTS)])


def depth_rows(depths: NDArray[Any], censored: float) -> list[dict[str, Any]]:
    """`depths` has a row for each ray, and a column for each multiple of the margin."""
    rows = []
    for place, ratio in enumerate(RATIOS):
        column = depths[:, place]
        scanned = column[column != NOT_SCANNED]
        locked = scanned[scanned != NEVER_LOCKS]
        rows.append(
            {
                "ratio": ratio,
                "side": "before" if place < len(BEFORE) else "after",
                "rays": len(scanned),
                "mean_depth": float(locked.mean()) if len(locked) else math.nan,
                "median_depth": median(locked),
                "never_locks": share(pd.Series(scanned == NEVER_LOCKS)),
                "censored": censored,
            }
        )
    return rows
