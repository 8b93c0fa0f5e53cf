"""The statistics of a comparison."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.probes.scan import AFTER, BEFORE, NOT_SCANNED
from rayprobe.results import medians, robustness, statistics
from rayprobe.results.pairing import Pairing
from rayprobe.results.rows import NEAREST
from rayprobe.schema.settings import NEAREST_RAY

_OF_RAYS = ("eps_max", "censored", "reenters", "crossings_proved", "proved", "anisotropy")


class Differences(Pairing):
    """Tables of how paired runs differ from their baseline."""

    def along(self, name: str, direction: str) -> pd.DataFrame:
        return self.rays[name][self.rays[name].direction == direction]

    def _ratio(self, values: Any, base: Any, samples: Any, cap: float) -> dict[str, Any]:
        return medians.paired_ratio(values, base, samples, (cap, cap), self.base.finest)

    @cached_property
    def by_direction(self) -> pd.DataFrame:
        rows = []
        for direction in self.directions:
            for name in self.runs:
                rays, base = (side[side.direction == direction] for side in self.pairs[name])
                row = {
                    "direction": direction,
                    "run": name,
                    "eps_max": (cap := self.caps[name][direction]),
                }
                row |= statistics.margin_row(rays) | statistics.anisotropy_row(rays)
                rows.append(row | self._ratio(rays.margin, base.margin, rays["sample"], cap))
        for name in self.runs if self.attack else ():
            own, base = self.nearest[name]
            row = {"direction": NEAREST, "run": name, "inputs": len(own), "rays": len(own)}
            row |= medians.with_interval("median", own.nearest, own["sample"])
            rows.append(row | self._ratio(own.nearest, base.nearest, own["sample"], math.inf))
        return pd.DataFrame(
            rows, columns=None if self.directions else [*(rows[0] if rows else ()), *_OF_RAYS]
        )

    @cached_property
    def measure(self) -> str:
        """What classes and single inputs are compared by."""
        return NEAREST if self.attack else self.directions[0]

    def by_input(self, name: str) -> pd.DataFrame:
        own, base = self.nearest[name]
        if not self.attack:
            sides = (
                side[(side.direction == self.measure) & (side.draw == 0)]
                for side in self.pairs[name]
            )
            own, base = (side.assign(nearest=side.realised) for side in sides)
        columns = {
            "sample": own["sample"],
            "class": own.prediction,
            "path": own.path,
            "before": base.nearest,
            "after": own.nearest,
        }
        return pd.DataFrame({key: column.to_numpy() for key, column in columns.items()})

    @cached_property
    def by_class(self) -> pd.DataFrame:
        rows = [
            {
                "run": name,
                "class": (k := int(group["class"].iloc[0])),
                "name": self.runs[name].class_name(k),
                "inputs": len(group),
            }
            | {"baseline": medians.median(group.before), "median": medians.median(group.after)}
            | self._ratio(group.after, group.before, group["sample"], math.inf)
            for name in self.runs
            if name != self.baseline
            for _, group in self.by_input(name).groupby("class")
        ]
        return pd.DataFrame(rows)

    @cached_property
    def worse(self) -> pd.DataFrame:
        """The inputs that are misclassified or flip sooner, where the baseline's do not."""
        tables = []
        shared = dict(zip(self.runs, self.shared, strict=True))
        base = shared[self.baseline]
        for name in (name for name in self.runs if name != self.baseline):
            inputs = self.by_input(name)
            lost = base[base.correct.to_numpy() & ~shared[name].correct.to_numpy()]
            wrong = pd.DataFrame(
                {
                    "sample": lost["sample"],
                    "class": lost.prediction,
                    "path": lost.path,
                    "before": lost.flips_at,
                    "after": 0.0,
                }
            )
            parts = [
                part for part in (wrong, inputs[inputs.after < 0.99 * inputs.before]) if len(part)
            ]
            both = pd.concat(parts or [inputs[:0]]).assign(run=name)
            tables.append(
                both.assign(ratio=both.after / both.before).sort_values("ratio", kind="stable")
            )
        return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)

    @cached_property
    def budgets(self) -> list[float]:
        asked = sorted({eps for at in self.settings("at") for eps in at})
        return (
            (asked or robustness.default_budgets(self.base))
            if self.attack and not self.differ("isotropic")
            else []
        )

    @cached_property
    def robust_accuracy(self) -> pd.DataFrame:
        """Over all shared inputs. The row at 0 is the clean accuracy."""
        rows = [
            {"run": name} | robustness.row(robustness.attackable(inputs), eps)
            for name, inputs in zip(self.runs, self.shared, strict=True)
            for eps in dict.fromkeys([0.0, *self.budgets])
        ]
        return pd.DataFrame(rows)

    @cached_property
    def series(self) -> pd.DataFrame:
        """Each run by itself, against its training step, or else its place in the order."""
        rows = []
        steps = [run.info["model"]["facts"].get("step") for run in self.runs.values()]
        steps = list(range(1, len(steps) + 1)) if None in steps else steps
        for (name, run), step, inputs in zip(self.runs.items(), steps, self.shared, strict=True):
            found = {
                "accuracy": medians.share_with_interval("value", inputs.correct, inputs["sample"])
            }
            for eps in self.budgets:
                counted = robustness.attackable(inputs)
                found[f"robust accuracy at {eps:.3g}"] = medians.share_with_interval(
                    "value", robustness.stands(counted, eps), counted["sample"]
                )
            rays = statistics.measured(run.rays)
            rays = rays[rays["sample"].isin(inputs["sample"])]
            for direction in (d for d in self.directions if d != NEAREST_RAY):
                along = rays[rays.direction == direction]
                found[f"margin along {direction}"] = medians.with_interval(
                    "value", along.margin, along["sample"]
                )
            right = inputs[inputs.correct & ~inputs.failed]
            if self.attack:
                found[f"margin to the {NEAREST}"] = medians.with_interval(
                    "value", self.by_attack(right).fillna(math.inf), right["sample"]
                )
            if run.taps:
                found["depth"] = {"value": float(right.clean_depth.astype(float).mean())}
            rows += [
                {
                    "run": name,
                    "step": step,
                    "measure": key,
                    "inputs": len(inputs if "accuracy" in key else right),
                }
                | row
                for key, row in found.items()
            ]
        return pd.DataFrame(rows)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """Over all shared inputs, so that each curve starts at its model's clean accuracy."""
        curves = []
        samples = self.shared[0]["sample"]
        for direction in self.directions:
            tables = [
                run.rays[(run.rays.direction == direction) & run.rays["sample"].isin(samples)]
                for run in self.runs.values()
            ]
            eps = statistics.curve_points(
                pd.concat(tables),
                min(run.courses[direction]["eps_max"] for run in self.runs.values()),
            )
            for name, rays in zip(self.runs, tables, strict=True):
                curve = {"eps": eps, "accuracy": statistics.accuracy_curve(rays, eps)}
                inputs = rays.dropna(subset="prediction")["sample"].nunique()
                curves.append(
                    pd.DataFrame({"direction": direction, "run": name, **curve, "inputs": inputs})
                )
        for (name, run), shared in zip(self.runs.items(), self.shared, strict=True):
            if self.attack and not self.differ("isotropic"):
                curves.append(
                    robustness.curve(run, robustness.attackable(shared)).assign(
                        direction=NEAREST, run=name
                    )
                )
        return (
            pd.concat(curves, ignore_index=True)
            if curves
            else pd.DataFrame(columns=["direction", "run", "eps", "accuracy", "inputs"])
        )

    @cached_property
    def depth(self) -> pd.DataFrame:
        """Depth as a share of each model's taps."""
        rows = []
        for name, run in self.runs.items():
            for direction, cap in self.caps[name].items() if run.taps else ():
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
