"""Pairs the rays of several runs, under one ε cap and one isotropic attack."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.errors import RayprobeError
from rayprobe.probes.scan import AFTER, BEFORE, NOT_SCANNED
from rayprobe.rays.results import Guarantee
from rayprobe.results import medians, statistics
from rayprobe.results.rows import Results

NEAREST = "nearest boundary"
_KEY = ["sample", "direction", "draw"]


def _refusal(reason: str) -> RayprobeError:
    return RayprobeError(f"These runs are not comparable: {reason}")


class Pairing:
    """The first run is the baseline.

    Attributes:
        rays: For each run, the same rays in the same order: those measured in every run.
        caveats: Differences between the runs that a reader should allow for.
    """

    def __init__(self, runs: Mapping[str, Results]) -> None:
        self.runs, self.caveats = runs, list[str]()
        first, *others = runs.values()
        self.directions = [
            d for d in first.directions if all(d in run.directions for run in others)
        ]
        if not self.directions:
            raise _refusal(f"they share no direction ({self._each('directions')}).")
        if self._differ("clip"):
            raise _refusal(f"ε is not the same distance in them (clip: {self._each('clip')}).")
        self.caps = {
            name: min(run.courses[name]["eps_max"] for run in runs.values())
            for name in self.directions
        }
        self._shared = self._common([run.rays for run in runs.values()])
        if not len(self._shared[0]):
            raise _refusal("they share no sample. Use the same data, selection and seed.")
        self._require_same_inputs()
        self.attack = self._common_attack()
        paired = self._common([statistics.measured(rays) for rays in self._shared], "prediction")
        if not len(paired[0]):
            raise _refusal("no shared input has a ray from the same class in all of them.")
        self.rays = dict(zip(runs, map(self._capped, paired), strict=True))
        self._note_differences()

    def _settings(self, name: str) -> list[Any]:
        return [run.info["settings"][name] for run in self.runs.values()]

    def _differ(self, name: str) -> bool:
        return any(value != self._settings(name)[0] for value in self._settings(name))

    def _each(self, name: str) -> str:
        return " against ".join(map(str, self._settings(name)))

    @staticmethod
    def _common(tables: list[pd.DataFrame], *also: str) -> list[pd.DataFrame]:
        """The rows whose key is in every table, in one order. They keep their index."""
        keys = reduce(pd.merge, (table[[*_KEY, *also]] for table in tables))
        return [keys.merge(table.reset_index()).set_index("index") for table in tables]

    def _require_same_inputs(self) -> None:
        def same(column: str) -> bool:
            values = pd.concat(
                [rays[column].reset_index(drop=True) for rays in self._shared], axis=1
            )
            known = values.dropna()
            return bool(len(known)) and bool(known.eq(known.iloc[:, 0], axis=0).all(axis=None))

        if not same("input_hash"):
            if self._differ("data"):
                raise _refusal("the same sample is a different input in each. Use the same data.")
            self.caveats.append(
                "The files are the same, but the inputs differ, as when models crop or "
                "resize differently. ε is then not quite the same unit in each."
            )
        if all(rays.label.notna().any() for rays in self._shared) and not same("label"):
            raise _refusal("the same sample has different labels in them.")

    def _common_attack(self) -> str | None:
        attacks = set(self._settings("isotropic"))
        if None in attacks:
            self.caveats.append(
                "A run did not search for the nearest boundary, so there is no anisotropy."
            )
            return None
        if len(attacks) > 1:
            self.caveats.append(
                "The isotropic attacks differ, so DeepFool, which all ran, is used."
            )
        return attacks.pop() if len(attacks) == 1 else "deepfool"

    def _capped(self, rays: pd.DataFrame) -> pd.DataFrame:
        cap = rays.direction.map(self.caps)
        within = rays.margin <= cap
        realised = rays.realised.where(within, math.inf)
        own_attack = rays.deepfool_margin if self.attack == "deepfool" else rays.attack_margin
        shortest = realised.groupby(rays["sample"]).transform("min")
        nearest = own_attack.where(own_attack < shortest, shortest)
        # Under clipping, this is a lower bound on the distance moved at the cap.
        followed = rays.realised_max * cap / rays.eps_max
        return rays.assign(
            margin=rays.margin.where(within, math.inf),
            realised=realised,
            realised_max=followed,
            status=rays.status.where(within, "censored"),
            reenters=rays.reentry_eps <= cap,
            isotropic_margin=nearest.where(np.isfinite(nearest)) if self.attack else math.nan,
        )

    def _note_differences(self) -> None:
        texts = {
            "seed": "The seeds differ, so paired random rays point in different directions.",
            "classes": "The models are restricted to different classes.",
            "all_crossings": "Only some runs proved every crossing; the others miss narrow "
            "re-entries.",
            "probe": f"The probes differ ({self._each('probe')}), so depths mean different things.",
            "taps": "The taps differ; depth is shown as a share of each model's own taps.",
        }
        self.caveats += [text for name, text in texts.items() if self._differ(name)]
        for name, run in self.runs.items():
            if not run.complete:
                self.caveats.append(f"{name} is a partial run.")
            if weaker := set(self.rays[name].guarantee) - {Guarantee.PROVED}:
                self.caveats.append(
                    f"Some margins of {name} are only {' or '.join(sorted(weaker))}: an earlier "
                    "flip may exist."
                )
            if extra := [d for d in run.directions if d not in self.directions]:
                self.caveats.append(
                    f"Only the shared directions count; {name} also has {', '.join(extra)}."
                )

    def along(self, name: str, direction: str) -> pd.DataFrame:
        return self.rays[name][self.rays[name].direction == direction]

    @cached_property
    def by_direction(self) -> pd.DataFrame:
        rows, baseline = [], next(iter(self.runs))
        for direction, cap in self.caps.items():
            base = self.along(baseline, direction)
            for name in self.runs:
                rays = self.along(name, direction)
                row = {"direction": direction, "run": name, "eps_max": cap}
                row |= statistics.margin_row(rays) | statistics.anisotropy_row(rays)
                rows.append(row | _ratio(rays.margin, base.margin, rays["sample"], cap))
        inputs = {name: rays.drop_duplicates("sample") for name, rays in self.rays.items()}
        # An input near which no other class was found counts as infinitely far from one.
        nearest = {name: rays.isotropic_margin.fillna(math.inf) for name, rays in inputs.items()}
        for name, values in nearest.items() if self.attack else ():
            samples = inputs[name]["sample"]
            row = {"direction": NEAREST, "run": name, "inputs": len(values), "rays": len(values)}
            row |= medians.with_interval("median", values, samples)
            rows.append(row | _ratio(values, nearest[baseline], samples, math.inf))
        return pd.DataFrame(rows)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """Over all shared inputs, so that each curve starts at its model's clean accuracy."""
        curves = []
        for direction, cap in self.caps.items():
            tables = [rays[rays.direction == direction] for rays in self._shared]
            eps = statistics.curve_points(pd.concat(tables), cap)
            for name, rays in zip(self.runs, tables, strict=True):
                curve = {"eps": eps, "accuracy": statistics.accuracy_curve(rays, eps)}
                inputs = rays.dropna(subset="prediction")["sample"].nunique()
                curves.append(
                    pd.DataFrame({"direction": direction, "run": name, **curve, "inputs": inputs})
                )
        return pd.concat(curves, ignore_index=True)

    @cached_property
    def depth(self) -> pd.DataFrame:
        """Depth as a share of each model's taps."""
        rows = []
        for name, run in self.runs.items():
            for direction, cap in self.caps.items() if run.taps else ():
                rays = self.along(name, direction)
                margins = rays.margin.to_numpy()[:, None]
                beyond = np.minimum(margins, 2 * cap) * np.array(BEFORE + AFTER) > cap
                depths = np.where(beyond | np.isinf(margins), NOT_SCANNED, run.depths[rays.index])
                for row in statistics.depth_rows(depths, statistics.share(np.isinf(rays.margin))):
                    relative = {
                        key: row[key] / len(run.taps) for key in ("mean_depth", "median_depth")
                    }
                    rows.append({"direction": direction, "run": name} | row | relative)
        return pd.DataFrame(rows)


def _ratio(values: Any, base: Any, samples: Any, cap: float) -> dict[str, Any]:
    """The ratio of two medians. Where one is censored it is a bound, which `ratio_is` names."""
    top, bottom = medians.median(values), medians.median(base)
    tops, bottoms = medians.resampled(values, samples), medians.resampled(base, samples)
    decided = ~np.isclose(values, base, rtol=2e-5, atol=2e-4)  # Twice the margins' tolerance.
    low, high = min(top, cap), min(bottom, cap)
    known = (math.isfinite(top) or math.isfinite(bottom)) and math.isfinite(low * high)
    with np.errstate(invalid="ignore"):
        ends = np.minimum(tops, cap) / bottoms, tops / np.minimum(bottoms, cap)
    return {
        "ratio": low / high if known else math.nan,
        "ratio_is": "at least"
        if math.isinf(top)
        else "at most"
        if math.isinf(bottom)
        else "estimate",
        "ratio_low": medians.lower_end(ends[0]),
        "ratio_high": medians.upper_end(ends[1]),
        "differing": int(decided.sum()),
        "further": statistics.share(pd.Series((values.to_numpy() > base.to_numpy())[decided])),
    }
