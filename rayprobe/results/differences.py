"""The statistics of a comparison."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.probes.scan import NOT_SCANNED, RATIOS
from rayprobe.results import measures, robustness
from rayprobe.results.intervals import (
    Estimate,
    Side,
    median,
    median_estimate,
    paired_ratio,
    share_estimate,
)
from rayprobe.results.pairing import Pairing
from rayprobe.results.reading import NEAREST
from rayprobe.results.series_folder import steps_of
from rayprobe.schema.settings import NEAREST_RAY

WORSE_BELOW = 0.99
"""An input got worse if it flips at less than this share of the baseline's distance."""

_ONLY_OF_RAYS = ("eps_max", "censored", "reenters", "crossings_proved", "proved", "anisotropy")


class Differences(Pairing):
    """Tables of how paired runs differ from their baseline.

    In each, `left_out` counts the inputs of the row's run that its figures do not draw on.
    """

    def _left_out(self, name: str, rows: pd.DataFrame) -> dict[str, int]:
        return {"left_out": len(self.runs[name].inputs) - rows["sample"].nunique()}

    def _ratio(self, own: Any, base: Any, samples: Any, cap: float = math.inf) -> dict[str, Any]:
        ratio = paired_ratio(Side.of(own, cap), Side.of(base, cap), samples, self.base.tolerance)
        return ratio.columns()

    @cached_property
    def by_direction(self) -> pd.DataFrame:
        rows = [self._along(name, direction) for direction in self.directions for name in self.runs]
        if self.attack is not None:
            rows += map(self._to_the_nearest_boundary, self.runs)
        table = pd.DataFrame(rows)
        return table.assign(**{name: math.nan for name in _ONLY_OF_RAYS if name not in table})

    def _along(self, name: str, direction: str) -> dict[str, Any]:
        pair = self.rays[name]
        own = pair.own[pair.own.direction == direction]
        base = pair.base[pair.base.direction == direction]
        cap = self.caps[name][direction]
        return {
            "direction": direction,
            "run": name,
            "eps_max": cap,
            **measures.margin_columns(own),
            **measures.anisotropy_columns(own),
            "baseline": median(base.margin),
            **self._ratio(own.margin, base.margin, own["sample"], cap),
            **self._left_out(name, own),
        }

    def _to_the_nearest_boundary(self, name: str) -> dict[str, Any]:
        pair = self.nearest[name]
        return {
            "direction": NEAREST,
            "run": name,
            "inputs": len(pair.own),
            "rays": len(pair.own),
            **median_estimate(pair.own.nearest, pair.own["sample"]).columns("median"),
            "baseline": median(pair.base.nearest),
            **self._ratio(pair.own.nearest, pair.base.nearest, pair.own["sample"]),
            **self._left_out(name, pair.own),
        }

    @property
    def measure(self) -> str:
        """What classes and single inputs are compared by."""
        return self.directions[0] if self.attack is None else NEAREST

    def _by_input(self, name: str) -> pd.DataFrame:
        """Each paired input's distance in the baseline, `before`, and in this run, `after`."""
        if self.attack is None:
            pair = self.rays[name]
            is_first = ((pair.own.direction == self.measure) & (pair.own.draw == 0)).to_numpy()
            own = pair.own[is_first]
            before = pair.base.realised[is_first]
            after = own.realised
        else:
            own = self.nearest[name].own
            before = self.nearest[name].base.nearest
            after = own.nearest
        return _changes(own, before.to_numpy(), after.to_numpy())

    @cached_property
    def by_class(self) -> pd.DataFrame:
        rows = []
        for name in self.others:
            inputs = self._by_input(name)
            sizes = self.runs[name].inputs.own_class.value_counts()
            for k in sorted(inputs["class"].unique().tolist()):
                of_class = inputs[inputs["class"] == k]
                rows.append(
                    {
                        "run": name,
                        "class": k,
                        "name": self.runs[name].class_name(k),
                        "inputs": len(of_class),
                        "baseline": median(of_class.before),
                        "median": median(of_class.after),
                        **self._ratio(of_class.after, of_class.before, of_class["sample"]),
                        "left_out": max(0, sizes.get(k, 0) - len(of_class)),
                    }
                )
        return pd.DataFrame(rows)

    @cached_property
    def worse(self) -> pd.DataFrame:
        """The inputs that are misclassified or flip sooner, where the baseline's do not."""
        base = self.shared[self.baseline]
        tables = []
        for name in self.others:
            lost = base[base.correct.to_numpy() & ~self.shared[name].correct.to_numpy()]
            misclassified = _changes(lost, lost.flips_at.to_numpy(), np.zeros(len(lost)))
            paired = self._by_input(name)
            sooner = paired[paired.after < WORSE_BELOW * paired.before]
            both = _stacked([misclassified, sooner]).assign(run=name)
            both = both.assign(ratio=both.after / both.before)
            tables.append(both.sort_values("ratio", kind="stable"))
        return _stacked(tables)

    @cached_property
    def has_robust_accuracy(self) -> bool:
        """It compares only under one attack."""
        attacks = {run.settings.attack for run in self.runs.values()}
        return self._has_curves and self.attack is not None and len(attacks) == 1

    @property
    def _has_curves(self) -> bool:
        return all(map(robustness.has_curve, self.runs.values()))

    @cached_property
    def budgets(self) -> list[float]:
        if not self.has_robust_accuracy:
            return []
        asked = sorted({eps for run in self.runs.values() for eps in run.settings.at})
        return asked or robustness.default_budgets(self.base)

    @cached_property
    def populations(self) -> dict[str, robustness.Population]:
        """For each run, from the inputs that all runs have attacked."""
        is_attacked = np.all([inputs.is_attacked for inputs in self.shared.values()], axis=0)
        return {
            name: robustness.population(run, self.shared[name][is_attacked])
            for name, run in self.runs.items()
        }

    @cached_property
    def robust_accuracy(self) -> pd.DataFrame:
        """The row at 0 is the clean accuracy."""
        rows = []
        for name, population in self.populations.items():
            left_out = self._left_out(name, population.counted)["left_out"]
            for eps in dict.fromkeys([0.0, *self.budgets]):
                rows.append({"run": name, **robustness.row(population.counted, eps, left_out)})
        return pd.DataFrame(rows)

    @cached_property
    def series(self) -> pd.DataFrame:
        """Each run by itself, against its training step, or else its place in the order."""
        rows = []
        for name, step in steps_of(self.runs).items():
            for measure, (estimate, inputs) in self._measures_of(name).items():
                about = {"run": name, "step": step.number, "measure": measure}
                about["step_is_assumed"] = step.is_assumed
                about["inputs"] = inputs["sample"].nunique()
                rows.append({**about, **estimate.columns("value"), **self._left_out(name, inputs)})
        return pd.DataFrame(rows)

    def _measures_of(self, name: str) -> dict[str, tuple[Estimate, pd.DataFrame]]:
        """Each with the rows that it is computed from."""
        run = self.runs[name]
        shared = self.shared[name]
        clean = robustness.population(run, shared, for_attacks=False).counted
        found = {"accuracy": (share_estimate(clean.correct, clean["sample"]), clean)}

        counted = self.populations[name].counted
        for eps in self.budgets:
            estimate = share_estimate(robustness.stands(counted, eps), counted["sample"])
            found[f"robust accuracy at {eps:.3g}"] = (estimate, counted)

        rays = measures.measured(run.rays)
        for direction in self.directions:
            if direction != NEAREST_RAY:
                along = rays[(rays.direction == direction) & rays["sample"].isin(shared["sample"])]
                estimate = median_estimate(along.margin, along["sample"])
                found[f"margin along {direction}"] = (estimate, along)

        right = shared[shared.is_attacked & shared.status.isna() & ~shared.failed]
        if self.attack is not None:
            estimate = median_estimate(self.by_attack(right).fillna(math.inf), right["sample"])
            found[f"margin to the {NEAREST}"] = (estimate, right)
        if run.taps:
            locked = right.dropna(subset="clean_depth")
            found["depth"] = (Estimate(float(locked.clean_depth.astype(float).mean())), locked)
        return found

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """Over all shared inputs, so that each curve starts at its model's clean accuracy."""
        curves = []
        if self._has_curves:
            for direction in self.directions:
                curves += self._curves_along(direction)
        if self.has_robust_accuracy:
            for name, population in self.populations.items():
                curve = robustness.curve(self.runs[name], population)
                left_out = self._left_out(name, population.counted)
                curves.append(curve.assign(direction=NEAREST, run=name, **left_out))
        if not curves:
            return pd.DataFrame(
                columns=["direction", "run", "eps", "accuracy", "inputs", "left_out"]
            )
        return pd.concat(curves, ignore_index=True)

    def _curves_along(self, direction: str) -> list[pd.DataFrame]:
        tables = {}
        for name, run in self.runs.items():
            counted = robustness.population(run, self.shared[name], for_attacks=False).counted
            is_counted = run.rays["sample"].isin(counted["sample"])
            tables[name] = run.rays[(run.rays.direction == direction) & is_counted]
        end = min(run.ends[direction].most for run in self.runs.values())
        eps = measures.curve_points(_stacked(list(tables.values())), end)
        curves = []
        for name, rays in tables.items():
            curve = {"direction": direction, "run": name, "eps": eps}
            curve["accuracy"] = measures.accuracy_curve(rays, eps)
            inputs = rays["sample"].nunique()
            curves.append(pd.DataFrame({**curve, "inputs": inputs, **self._left_out(name, rays)}))
        return curves

    @cached_property
    def depth(self) -> pd.DataFrame:
        """Depth as a share of each model's taps."""
        rows = []
        for name, run in self.runs.items():
            if run.taps:
                for direction in self.directions:
                    rows += self._depths_along(name, direction)
        return pd.DataFrame(rows)

    def _depths_along(self, name: str, direction: str) -> list[dict[str, Any]]:
        run = self.runs[name]
        rays = self.rays[name].own
        rays = rays[rays.direction == direction]
        is_censored = np.isinf(rays.margin)
        margins = rays.margin.where(~is_censored).to_numpy()[:, None]
        is_within_cap = margins * np.array(RATIOS) <= self.caps[name][direction]
        depths = np.where(is_within_cap, run.depths[rays.index], NOT_SCANNED)
        rows = []
        for row in measures.depth_rows(depths, measures.share(is_censored)):
            row["mean_depth"] /= len(run.taps)
            row["median_depth"] /= len(run.taps)
            left_out = self._left_out(name, rays[~is_censored])
            rows.append({"direction": direction, "run": name, **row, **left_out})
        return rows


def _changes(inputs: pd.DataFrame, before: Any, after: Any) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "sample": inputs["sample"].to_numpy(),
            "class": inputs.prediction.to_numpy(int),
            "path": inputs.path.to_numpy(),
            "before": before,
            "after": after,
        }
    )


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Empty tables are passed over, as they would change the types of the columns."""
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
