"""Ensemble statistics over a table of rays."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.probes.scan import AFTER, BEFORE, NEVER_LOCKS, NOT_SCANNED
from rayprobe.rays.results import MEASURED, Guarantee, Status
from rayprobe.results.medians import median, with_interval
from rayprobe.results.rows import Results


def measured(rays: pd.DataFrame) -> pd.DataFrame:
    return rays[rays.status.isin(MEASURED)]


def share(flags: "pd.Series[Any]") -> float:
    return float(flags.astype(float).mean()) if len(flags) else math.nan


def least_anisotropy(rays: pd.DataFrame) -> "pd.Series[float]":
    """A censored ray counts with the distance that it was followed, so that A errs low."""
    return (rays.realised.clip(upper=rays.realised_max) / rays.isotropic_margin).clip(lower=1)


def margin_row(rays: pd.DataFrame) -> dict[str, Any]:
    """`rays` are measured ones."""
    crossed = rays.status == Status.CROSSED
    return {
        "inputs": rays["sample"].nunique(),
        "rays": len(rays),
        **with_interval("median", rays.margin, rays["sample"]),
        "median_crossed": median(rays.margin[crossed]),
        "median_realised": median(rays.realised),
        "censored": share(~crossed),
        "reenters": share(rays.reenters),
        "crossings_proved": share(rays.crossings_proved),
        "proved": share(rays.guarantee == Guarantee.PROVED),
    }


def anisotropy_row(rays: pd.DataFrame) -> dict[str, Any]:
    known = rays[rays.isotropic_margin.notna()]
    columns = with_interval("anisotropy", least_anisotropy(known), known["sample"])
    return columns | {"anisotropy_n": len(known)}


def accuracy_curve(rays: pd.DataFrame, eps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of one direction's rays. A correct input with no ray counts at ε = 0 and nowhere else."""
    classified = rays[rays.prediction.notna()]
    correct = classified[(classified.label == classified.prediction).fillna(True).astype(bool)]
    margins = np.sort(correct.margin.where(correct.status.isin(MEASURED), 0).to_numpy(float))
    standing = len(margins) - np.searchsorted(margins, eps, side="right")
    return np.where(eps == 0, len(margins), standing) / max(1, len(classified))


def curve_points(rays: pd.DataFrame, eps_max: float) -> NDArray[np.float64]:
    positive = rays.margin[(rays.margin > 0) & (rays.margin < eps_max)]
    least = min(float(positive.min()), eps_max / 10) / 2 if len(positive) else eps_max / 100
    return np.concatenate([[0.0], np.geomspace(least, eps_max, 200)])


def depth_rows(depths: NDArray[Any], censored: float) -> list[dict[str, Any]]:
    """`depths` has a row per ray, and a column per multiple of the margin."""
    rows = []
    for place, ratio in enumerate(BEFORE + AFTER):
        scanned = depths[:, place][depths[:, place] != NOT_SCANNED]
        locked = scanned[scanned != NEVER_LOCKS]
        rows.append(
            {
                "ratio": ratio,
                "side": "before" if place < len(BEFORE) else "after",
                "rays": len(scanned),
                "mean_depth": float(locked.mean()) if len(locked) else math.nan,
                "median_depth": median(locked),
                "never_locks": 1 - len(locked) / len(scanned) if len(scanned) else math.nan,
                "censored": censored,
            }
        )
    return rows


class Statistics:
    def __init__(self, results: Results) -> None:
        self._results, self._rays = results, results.rays
        kept = measured(self._rays)
        self._measured = {name: kept[kept.direction == name] for name in results.directions}

    @cached_property
    def by_direction(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"direction": name, "eps_max": self._results.courses[name]["eps_max"]}
            | margin_row(rays)
            | anisotropy_row(rays)
            for name, rays in self._measured.items()
        )

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """A measured ray's prediction is its label, if it has one."""
        rows = [
            {"direction": name, "class": int(group.prediction.iloc[0])} | margin_row(group)
            for name, rays in self._measured.items()
            for _, group in rays.groupby("prediction")
        ]
        return pd.DataFrame(rows, columns=["direction", "class", *margin_row(self._rays[:0])])

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        curves = []
        for name, course in self._results.courses.items():
            rays = self._rays[self._rays.direction == name]
            eps = curve_points(self._rays, course["eps_max"])
            curve = {"eps": eps, "accuracy": accuracy_curve(rays, eps), "inputs": self.clean["n"]}
            curves.append(pd.DataFrame({"direction": name, **curve}))
        return pd.concat(curves, ignore_index=True)

    @cached_property
    def depth(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"direction": name} | row
            for name, rays in self._measured.items()
            for row in depth_rows(self._results.depths[rays.index], share(np.isinf(rays.margin)))
        )

    @cached_property
    def tap_crossings(self) -> pd.DataFrame:
        """Where each probe loses the right class, as a multiple of the ray's margin.

        Rays on which the probe is wrong from the start have nothing to lose, and are left out.
        """
        rows = []
        for name, rays in self._measured.items():
            crossed = rays[rays.status == Status.CROSSED]
            for tap in self._results.taps:
                right = crossed[crossed[f"crossing_{tap}"] > 0]
                ratios = right[f"crossing_{tap}"] / right.margin
                counts = {
                    "direction": name,
                    "tap": tap,
                    "rays": len(right),
                    "early": share(ratios < 1),
                }
                rows.append(counts | with_interval("ratio", ratios, right["sample"]))
        return pd.DataFrame(rows)

    @cached_property
    def clean(self) -> dict[str, Any]:
        inputs = self._rays.drop_duplicates("sample")
        classified = inputs[inputs.prediction.notna()]
        labelled = classified[classified.label.notna()]
        right = labelled.label == labelled.prediction
        return {
            "inputs": len(inputs),
            "n": len(classified),
            "labelled": len(labelled),
            "correct": int(right.sum()),
            "accuracy": share(right),
        }

    @cached_property
    def nearest(self) -> dict[str, Any]:
        """An input near which no other class was found counts as infinitely far from one."""
        rays = (
            measured(self._rays) if self._results.info["settings"]["isotropic"] else self._rays[:0]
        )
        inputs = rays.drop_duplicates("sample")
        return {
            "n": len(inputs),
            **with_interval("median", inputs.isotropic_margin.fillna(math.inf), inputs["sample"]),
            "deepfool_median": median(inputs.deepfool_margin.fillna(math.inf)),
            "attack_failed": int(inputs.attack_margin.isna().sum()),
            "from": _tally(inputs.isotropic_from),
        }

    def summary(self) -> Mapping[str, Any]:
        return {
            "clean": self.clean,
            "status": _tally(self._rays.status),
            "guarantee": _tally(measured(self._rays).guarantee),
            "nearest": self.nearest,
            "directions": self.by_direction.to_dict("records"),
        }


def _tally(values: "pd.Series[Any] | Sequence[Any]") -> dict[str, int]:
    return {str(key): int(count) for key, count in pd.Series(values).value_counts().items()}
