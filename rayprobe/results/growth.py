"""Statistics of how far each tap has moved at a ray's margin, and of which stage amplifies that."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.results.intervals import Estimate, median_estimate
from rayprobe.results.reading import Results
from rayprobe.schema.run import GrowthPlan

LEAST_ADVANTAGE = 2
"""Below this, a layer may well be random: one of ReLUs gives an aimed change about √3."""

_ESTIMATES = ("moved", "noise", "growth", "noise_growth", "advantage")
_COLUMNS = [column for name in _ESTIMATES for column in Estimate().columns(name)]


def growth_table(results: Results) -> pd.DataFrame:
    """A row for each direction and tap. `docs/results.md` explains the columns."""
    plan = results.record.plan.growth
    rows = []
    for direction in results.directions:
        records = [record for record in results.growth if record.direction == direction]
        if plan is None or not records:
            continue
        samples = np.array([record.sample for record in records])
        moved = _as_shares([record.moved for record in records], plan)
        noise = _as_shares([record.by_noise for record in records], plan)
        for place, tap in enumerate(plan.taps, 1):
            rows.append(
                {
                    "direction": direction,
                    "tap": tap,
                    "rays": len(records),
                    **_at_tap(plan, place, moved, noise, samples),
                    "left_out": len(results.inputs) - len(records),
                }
            )
    columns = ["direction", "tap", "rays", *_COLUMNS, "amplifies", "left_out"]
    return pd.DataFrame(rows, columns=columns)


def _as_shares(distances: list[list[float]], plan: GrowthPlan) -> NDArray[np.float64]:
    """Of the usual distance. A tap at which clean inputs do not differ has none."""
    usual = np.array(plan.usual_distances, float)
    return np.array(distances) / np.where(usual > 0, usual, np.nan)


def _at_tap(
    plan: GrowthPlan,
    place: int,
    moved: NDArray[np.float64],
    noise: NDArray[np.float64],
    samples: NDArray[np.int_],
) -> dict[str, float]:
    def estimate(values: NDArray[np.float64]) -> Estimate:
        is_known = ~np.isnan(values)
        return median_estimate(values[is_known], samples[is_known])

    with np.errstate(divide="ignore", invalid="ignore"):
        growth = moved[:, place] / moved[:, place - 1]
        noise_growth = noise[:, place] / noise[:, place - 1]
        by_ray = (moved[:, place], noise[:, place], growth, noise_growth, growth / noise_growth)
    estimates = dict(zip(_ESTIMATES, map(estimate, by_ray), strict=True))

    # A stage that drops units loses noise with them and keeps what was aimed, whatever its weights.
    by_narrowing = max(1, plan.units[place - 1] / plan.units[place]) ** 0.5
    beats_noise = estimates["advantage"].low >= LEAST_ADVANTAGE * by_narrowing
    columns: dict[str, float] = {"amplifies": beats_noise and estimates["growth"].low > 1}
    for name, one in estimates.items():
        columns |= one.columns(name)
    return columns
