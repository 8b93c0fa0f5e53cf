"""Statistics of how far each tap has moved at a ray's margin, and of which stage amplifies that."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.results.intervals import Estimate, median_estimate
from rayprobe.results.reading import Results
from rayprobe.schema.run import GrowthPlan
from rayprobe.schema.shapes import is_picture

_LEAST_ADVANTAGE = 2  # A layer of random ReLUs gives an aimed change about √3.
# On features of one size, a first layer leaves noise about as it is. Standardising one feature in
# thirty that is twenty times too small makes noise grow about four times.
_MOST_NOISE_GROWTH_IN_FAIR_UNITS = 3

_ESTIMATES = ("moved", "noise", "growth", "noise_growth", "advantage", "total_advantage")
_VERDICTS = ("least_advantage", "least_total_advantage", "set_by_units", "amplifies", "builds_up")
_COLUMNS = [column for name in _ESTIMATES for column in Estimate().columns(name)]


def growth_table(results: Results) -> pd.DataFrame:
    """A row for each direction and tap. `docs/layers.md` explains the columns."""
    plan = results.record.plan.growth
    rows = []
    for direction in results.directions:
        records = [record for record in results.growth if record.direction == direction]
        if plan is None or not records:
            continue
        samples = np.array([record.sample for record in records])
        moved = _as_shares([record.moved for record in records], plan)
        noise = _as_shares([record.by_noise for record in records], plan)
        units_differ = _first_stage_evens_out_units(results, noise)
        for place, tap in enumerate(plan.taps, 1):
            estimates = _at_tap(place, moved, noise, samples)
            rows.append(
                {
                    "direction": direction,
                    "tap": tap,
                    "rays": len(records),
                    **_as_columns(estimates),
                    **_verdicts(plan, place, estimates, units_differ),
                    "left_out": len(results.inputs) - len(records),
                }
            )
    columns = ["direction", "tap", "rays", *_COLUMNS, *_VERDICTS, "left_out"]
    return pd.DataFrame(rows, columns=columns)


def _as_shares(distances: list[list[float]], plan: GrowthPlan) -> NDArray[np.float64]:
    """Of the usual distance. A tap at which clean inputs do not differ has none."""
    usual = np.array(plan.usual_distances, float)
    return np.array(distances) / np.where(usual > 0, usual, np.nan)


def _first_stage_evens_out_units(results: Results, noise: NDArray[np.float64]) -> bool:
    """Then it enlarges a change to a small feature many times over, whatever its weights."""
    if results.settings.scale is not None or is_picture(results.record.model.input_shape):
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        noise_growth = noise[:, 1] / noise[:, 0]
    return bool(pd.Series(noise_growth).dropna().median() > _MOST_NOISE_GROWTH_IN_FAIR_UNITS)


def _at_tap(
    place: int, moved: NDArray[np.float64], noise: NDArray[np.float64], samples: NDArray[np.int_]
) -> dict[str, Estimate]:
    def estimate(values: NDArray[np.float64]) -> Estimate:
        is_known = ~np.isnan(values)
        return median_estimate(values[is_known], samples[is_known])

    with np.errstate(divide="ignore", invalid="ignore"):
        growth = moved[:, place] / moved[:, place - 1]
        noise_growth = noise[:, place] / noise[:, place - 1]
        return {
            "moved": estimate(moved[:, place]),
            "noise": estimate(noise[:, place]),
            "growth": estimate(growth),
            "noise_growth": estimate(noise_growth),
            "advantage": estimate(growth / noise_growth),
            # At the input, the change and the noise are equally long.
            "total_advantage": estimate(moved[:, place] / noise[:, place]),
        }


def _as_columns(estimates: dict[str, Estimate]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, one in estimates.items():
        columns |= one.columns(name)
    return columns


def _verdicts(
    plan: GrowthPlan, place: int, estimates: dict[str, Estimate], units_differ: bool
) -> dict[str, float]:
    least = _least_advantage(plan, place - 1, place)
    least_in_total = _least_advantage(plan, 0, place)
    is_set_by_units = units_differ and place == 1
    has_grown = estimates["growth"].low > 1
    in_one_stage = estimates["advantage"].low >= least and not is_set_by_units
    in_all_stages = estimates["total_advantage"].low >= least_in_total and not units_differ
    return {
        "least_advantage": least,
        "least_total_advantage": least_in_total,
        "set_by_units": is_set_by_units,
        "amplifies": has_grown and in_one_stage,
        "builds_up": has_grown and in_all_stages,
    }


def _least_advantage(plan: GrowthPlan, first: int, last: int) -> float:
    """More than the stages between these two places would give with random weights.

    There the square of the advantage grows in step with their number. And dropping units loses
    noise but keeps what was aimed, whatever the weights.
    """
    narrowing = max(1, plan.units[first] / min(plan.units[first + 1 : last + 1]))
    return _LEAST_ADVANTAGE * math.sqrt((last - first) * narrowing)
