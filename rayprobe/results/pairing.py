"""Pairs the rays of several runs, under one ε cap and one isotropic attack."""

import math
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.errors import RayprobeError
from rayprobe.probes.scan import AFTER, BEFORE, NOT_SCANNED
from rayprobe.rays.results import Guarantee, Status
from rayprobe.results import medians, robustness, statistics
from rayprobe.results.rows import NEAREST, Results
from rayprobe.runs.settings import NEAREST_RAY

_KEY = ["sample", "direction", "draw"]
_OF_RAYS = ("eps_max", "censored", "reenters", "crossings_proved", "proved", "anisotropy")


def _refusal(reason: str) -> RayprobeError:
    return RayprobeError(f"These runs are not comparable: {reason}")


class Pairing:
    """Each run is paired with the baseline on its own, so that a poor one shrinks no
    other's sample.

    Attributes:
        pairs: For each run, its rays and the baseline's, in the same order.
        rays: For each run, its side of those. The baseline's are all that any run shares.
        caveats: Differences between the runs that a reader should allow for.
    """

    def __init__(self, runs: Mapping[str, Results], baseline: str) -> None:
        self.runs, self.baseline, self.caveats = runs, baseline, list[str]()
        base = runs[baseline]
        self.directions = [
            d for d in base.directions if all(d in run.directions for run in runs.values())
        ]
        self._require_same_threat()
        self._shared = self._common([run.inputs for run in runs.values()], ["sample"])
        if not len(self._shared[0]):
            raise _refusal("they share no sample. Use the same data, selection and seed.")
        self._require_same_inputs()
        self.attack = self._common_attack()
        if not self.directions and len({run.info["command"] for run in runs.values()}) == 1:
            raise _refusal(f"they share no direction ({self._each('directions')}).")
        self.caps = {name: self._caps(run, base) for name, run in runs.items()}
        self.pairs = {name: self._paired(name) for name in runs if name != baseline}
        self.nearest = {name: self._paired_inputs(name) for name in self.pairs}
        if not any(len(own) for own, _ in (*self.pairs.values(), *self.nearest.values())):
            raise _refusal("no shared input has a ray from the same class in two of them.")
        self.caps[baseline] = {
            d: max(self.caps[name][d] for name in self.pairs) for d in self.directions
        }
        rows = sorted({row for _, theirs in self.pairs.values() for row in theirs.index})
        own = self._capped(base.rays.loc[rows], self.caps[baseline])
        self.pairs[baseline] = own, own
        inputs = pd.concat([theirs for _, theirs in self.nearest.values()]).drop_duplicates(
            "sample"
        )
        self.nearest[baseline] = inputs, inputs
        self.rays = {name: self.pairs[name][0] for name in runs}
        self._note_differences()

    def _require_same_threat(self) -> None:
        for name in ("norm", "clip", "scale", "target"):
            if self._differ(name):
                raise _refusal(f"ε is not the same distance in them ({name}: {self._each(name)}).")
        if self._differ("mask") and None in self._settings("mask"):
            raise _refusal(f"ε is not the same distance in them (mask: {self._each('mask')}).")
        if self._differ("mask"):
            self.caveats.append(
                f"The masks differ ({self._each('mask')}), and a larger region is easier to attack."
            )

    def _caps(self, run: Results, base: Results) -> dict[str, float]:
        """Rays that have ends of their own are not capped."""
        ends = (
            [
                course["eps_max"] or math.inf
                for one in (run, base)
                for course in one.info["plan"]["courses"]
                if course["direction"] == name
            ]
            for name in self.directions
        )
        return dict(zip(self.directions, map(min, ends), strict=True))

    def _paired(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        tables = [statistics.measured(self.runs[one].rays) for one in (name, self.baseline)]
        tables = [rays[rays.direction.isin(self.directions)] for rays in tables]
        own, theirs = (
            self._capped(rays, self.caps[name])
            for rays in self._common(tables, [*_KEY, "prediction"])
        )
        return own, theirs

    def _paired_inputs(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """With `nearest`, by the shared attack and rays. It is `inf` where none found a flip."""
        tables = []
        for one, rays in zip((name, self.baseline), self.pairs[name], strict=True):
            inputs = self.runs[one].inputs[: None if self.attack else 0]
            inputs = inputs[
                inputs.correct
                & ~inputs.failed
                & ~inputs.status.isin([Status.TIE, Status.AT_TARGET])
            ]
            by_ray = inputs["sample"].map(
                rays[rays.direction != NEAREST_RAY].groupby("sample").realised.min()
            )
            tables.append(
                inputs.assign(
                    nearest=np.fmin(self._by_attack(inputs), by_ray.astype(float)).fillna(math.inf)
                )
            )
        own, theirs = self._common(tables, ["sample", "prediction"])
        return own, theirs

    def _by_attack(self, rows: pd.DataFrame) -> Any:
        return rows.deepfool_margin if self.attack == "deepfool" else rows.attack_margin

    def _settings(self, name: str) -> list[Any]:
        return [run.info["settings"][name] for run in self.runs.values()]

    def _differ(self, name: str) -> bool:
        return any(value != self._settings(name)[0] for value in self._settings(name))

    def _each(self, name: str) -> str:
        return " against ".join(
            dict.fromkeys("none" if value is None else str(value) for value in self._settings(name))
        )

    @staticmethod
    def _common(tables: list[pd.DataFrame], key: list[str]) -> list[pd.DataFrame]:
        """The rows whose key is in every table, in one order. They keep their index."""
        keys = reduce(pd.merge, (table[key] for table in tables))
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
                "The attacks differ, so distances to the nearest boundary are DeepFool's, which "
                "all ran. It is the loosest of them."
            )
        return attacks.pop() if len(attacks) == 1 else "deepfool"

    def _capped(self, rays: pd.DataFrame, caps: Mapping[str, float]) -> pd.DataFrame:
        cap = np.fmin(rays.direction.map(caps).astype(float), rays.eps_max)
        within = rays.margin <= cap
        realised = rays.realised.where(within, math.inf)
        own_attack = self._by_attack(rays)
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
        if None in self._settings("probe"):
            texts |= {"probe": "A run has no probes, so its depth is not shown.", "taps": ""}
        self.caveats += [text for name, text in texts.items() if text and self._differ(name)]
        for name, run in self.runs.items():
            if signs := robustness.masking_signs(run):
                self.caveats.append(
                    f"The gradients of {name} look masked, so its distances are probably too long: "
                    f"{signs[0]}."
                )
            if run.info["verdict"]["random"]:
                self.caveats.append(f"{name} is random, so its margins are single draws.")
            if not run.complete:
                self.caveats.append(f"{name} is a partial run.")
            weaker = set(self.rays[name].guarantee) - {Guarantee.PROVED}
            if weaker and run.info["command"] != "evaluate":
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

    def _ratio(self, values: Any, base: Any, samples: Any, cap: float) -> dict[str, Any]:
        return medians.paired_ratio(
            values, base, samples, (cap, cap), self.runs[self.baseline].finest
        )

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
        """The inputs that are misclassified or flip sooner, where the baseline's do not;
        worst first."""
        tables, shared = [], dict(zip(self.runs, self._shared, strict=True))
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
        asked = sorted({eps for at in self._settings("at") for eps in at})
        return (
            (asked or robustness.default_budgets(self.runs[self.baseline]))
            if self.attack and not self._differ("isotropic")
            else []
        )

    @cached_property
    def robust_accuracy(self) -> pd.DataFrame:
        """Over all shared inputs. The row at 0 is the clean accuracy."""
        rows = [
            {"run": name} | robustness.row(robustness.attackable(inputs), eps)
            for name, inputs in zip(self.runs, self._shared, strict=True)
            for eps in dict.fromkeys([0.0, *self.budgets])
        ]
        return pd.DataFrame(rows)

    @cached_property
    def series(self) -> pd.DataFrame:
        """Each run by itself, against its training step, or else its place in the order."""
        rows, steps = [], [run.info["model"]["facts"].get("step") for run in self.runs.values()]
        steps = list(range(1, len(steps) + 1)) if None in steps else steps
        for (name, run), step, inputs in zip(self.runs.items(), steps, self._shared, strict=True):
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
                    "value", self._by_attack(right).fillna(math.inf), right["sample"]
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
        curves, samples = [], self._shared[0]["sample"]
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
        for (name, run), shared in zip(self.runs.items(), self._shared, strict=True):
            if self.attack and not self._differ("isotropic"):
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
