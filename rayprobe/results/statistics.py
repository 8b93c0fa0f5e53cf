"""Ensemble statistics over a table of rays."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.probes.readability import READABLE
from rayprobe.probes.scan import AFTER, BEFORE, NEVER_LOCKS, NOT_SCANNED
from rayprobe.rays.results import MEASURED, Guarantee, Status
from rayprobe.results import robustness
from rayprobe.results.medians import median, paired_ratio, share_with_interval, with_interval
from rayprobe.results.rows import NEAREST, Results

_MOST_PAIRED = 12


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
    """Of one direction's rays, by the distance moved.

    A correct input with no ray counts only at 0.
    """
    classified = rays[rays.prediction.notna()]
    correct = classified[(classified.label == classified.prediction).fillna(True).astype(bool)]
    margins = np.sort(correct.realised.where(correct.status.isin(MEASURED), 0).to_numpy(float))
    standing = len(margins) - np.searchsorted(margins, eps, side="right")
    return np.where(eps == 0, len(margins), standing) / max(1, len(classified))


def curve_points(rays: pd.DataFrame, eps_max: float) -> NDArray[np.float64]:
    flips = np.concatenate([rays.realised, rays.isotropic_margin]).astype(float)
    positive = flips[(flips > 0) & (flips < eps_max)]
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
        self._results = results
        self._rays = results.rays
        kept = measured(self._rays)
        self._measured = {name: kept[kept.direction == name] for name in results.directions}

    @cached_property
    def by_direction(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"direction": name, "eps_max": self._results.courses[name]["eps_max"]}
            | margin_row(rays)
            | anisotropy_row(rays)
            | {
                "median_fraction": median(rays.fraction.dropna()),
                "outside": share(rays.outside.dropna() > self._results.finest_level),
            }
            | {
                "least_end": self._results.courses[name]["least_end"],
                "path": self._results.courses[name]["path"],
            }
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
        if self._results.info["settings"]["isotropic"] and self.clean["n"]:
            curves.append(robustness.curve(self._results).assign(direction=NEAREST))
        return pd.concat(curves, ignore_index=True)

    @cached_property
    def direction_pairs(self) -> pd.DataFrame:
        """Each direction against each earlier one, on the inputs that have a ray along both."""
        rows = []
        results = self._results
        for base, name in combinations(results.directions[:_MOST_PAIRED], 2):
            pairs = self._measured[name].merge(
                self._measured[base], on="sample", suffixes=("", "_base")
            )
            if pairs.draw.any() and pairs.draw_base.any():
                pairs = pairs[pairs.draw == pairs.draw_base]
            censored = (
                (pairs.realised_max, pairs.realised),
                (pairs.realised_max_base, pairs.realised_base),
            )
            top, bottom = (
                float(ends[np.isinf(moved)].min()) if np.isinf(moved).any() else math.inf
                for ends, moved in censored
            )
            ratio = paired_ratio(
                pairs.realised, pairs.realised_base, pairs["sample"], (top, bottom), results.finest
            )
            rows.append(
                {"direction": name, "against": base, "inputs": pairs["sample"].nunique()} | ratio
            )
        return pd.DataFrame(rows)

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

        Rays on which the probe is wrong from the start have nothing to lose, and are left out. So
        are those whose two classes it cannot read.
        """
        rows = []
        for name, rays in self._measured.items():
            crossed = rays[rays.status == Status.CROSSED]
            for tap in self._results.taps:
                unreadable = crossed[f"reads_{tap}"] < READABLE
                right = crossed[(crossed[f"crossing_{tap}"] > 0) & ~unreadable]
                ratios = right[f"crossing_{tap}"] / right.margin
                counts = {
                    "direction": name,
                    "tap": tap,
                    "rays": len(right),
                    "early": share(ratios < 1),
                    "unreadable": share(unreadable[crossed[f"reads_{tap}"].notna()]),
                }
                rows.append(counts | with_interval("ratio", ratios, right["sample"]))
        return pd.DataFrame(rows)

    @cached_property
    def first_loss(self) -> pd.DataFrame:
        """Ray by ray, the first readable probe to lose the right class."""
        rows = []
        taps = self._results.taps
        for name, rays in self._measured.items() if taps else ():
            crossed = rays[rays.status == Status.CROSSED]
            losses = (
                crossed[[f"crossing_{tap}" for tap in taps]].to_numpy()
                / crossed.margin.to_numpy()[:, None]
            )
            speaks = (crossed[[f"reads_{tap}" for tap in taps]].to_numpy() >= READABLE) & (
                losses > 0
            )
            told = speaks.any(1)
            first = np.where(speaks, losses, np.inf)[told].min(1)
            samples = crossed["sample"][told]
            rows.append(
                {"direction": name, "rays": len(first), "unreadable": share(pd.Series(~told))}
                | with_interval("ratio", first, samples)
                | share_with_interval("early", first < 0.99, samples)
            )
        return pd.DataFrame(rows)

    @cached_property
    def formation(self) -> pd.DataFrame:
        """The share of crossed rays whose new class is first read at each tap, and holds
        from there.

        `no_earlier` is the share of those on which the tap before could be read, and disagreed.
        """
        rows = []
        taps = self._results.taps
        for name, rays in self._measured.items() if taps else ():
            crossed = rays[rays[f"reads_{taps[0]}"].notna()]
            for tap in taps:
                here = crossed.forms_at == tap
                rows.append(
                    {"direction": name, "tap": tap, "rays": len(crossed)}
                    | share_with_interval("share", here, crossed["sample"])
                    | {
                        "no_earlier": share(crossed.forms_no_earlier[here]),
                        "unreadable": share(crossed[f"reads_{tap}"] < READABLE),
                    }
                )
        return pd.DataFrame(rows)

    @cached_property
    def nearest_by_class(self) -> pd.DataFrame:
        """Among the correct inputs of each class. `median` is `inf` if most showed no flip."""
        inputs = self._results.inputs
        usable = inputs[inputs.correct & ~inputs.failed & (inputs.status != Status.AT_TARGET)]
        rows = [
            {"class": int(group.own_class.iloc[0]), "inputs": len(group)}
            | with_interval("median", group.flips_at, group["sample"])
            for _, group in usable.groupby("own_class")
        ]
        return pd.DataFrame(
            rows, columns=["class", "inputs", "median", "median_low", "median_high"]
        )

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
        inputs = self._results.inputs[: None if self._results.info["settings"]["isotropic"] else 0]
        has_ray = inputs["sample"].isin(measured(self._rays)["sample"])
        inputs = inputs[has_ray | inputs.isotropic_margin.notna()]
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
