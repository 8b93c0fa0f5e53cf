"""Pairs the rays of several runs, under one ε cap and one isotropic attack."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.rays.results import Guarantee, Status
from rayprobe.results import robustness, statistics
from rayprobe.results.rows import Results
from rayprobe.schema.settings import NEAREST_RAY

_KEY = ["sample", "direction", "draw"]


def _refusal(reason: str) -> RayprobeError:
    return RayprobeError(f"These runs are not comparable: {reason}")


class Pairing:
    """Each run is paired with the baseline on its own, so a poor one shrinks no other's sample.

    Attributes:
        pairs: For each run, its rays and the baseline's, in the same order.
        rays: For each run, its side of those. The baseline's are all that any run shares.
        shared: For each run in order, the inputs that all of them have.
        caveats: Differences between the runs that a reader should allow for.
    """

    def __init__(self, runs: Mapping[str, Results], baseline: str) -> None:
        self.runs = runs
        self.baseline = baseline
        self.caveats = list[str]()
        self.base = base = runs[baseline]
        self.directions = [
            d for d in base.directions if all(d in run.directions for run in runs.values())
        ]
        self._require_same_threat()
        self.shared = self._common([run.inputs for run in runs.values()], ["sample"])
        if not len(self.shared[0]):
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
            if self.differ(name):
                raise _refusal(f"ε is not the same distance in them ({name}: {self._each(name)}).")
        if self.differ("mask") and None in self.settings("mask"):
            raise _refusal(f"ε is not the same distance in them (mask: {self._each('mask')}).")
        if self.differ("mask"):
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
                    nearest=np.fmin(self.by_attack(inputs), by_ray.astype(float)).fillna(math.inf)
                )
            )
        own, theirs = self._common(tables, ["sample", "prediction"])
        return own, theirs

    def by_attack(self, rows: pd.DataFrame) -> Any:
        return rows.deepfool_margin if self.attack == "deepfool" else rows.attack_margin

    def settings(self, name: str) -> list[Any]:
        return [run.info["settings"][name] for run in self.runs.values()]

    def differ(self, name: str) -> bool:
        return any(value != self.settings(name)[0] for value in self.settings(name))

    def _each(self, name: str) -> str:
        return " against ".join(
            dict.fromkeys("none" if value is None else str(value) for value in self.settings(name))
        )

    @staticmethod
    def _common(tables: list[pd.DataFrame], key: list[str]) -> list[pd.DataFrame]:
        """The rows whose key is in every table, in one order. They keep their index."""
        keys = reduce(pd.merge, (table[key] for table in tables))
        return [keys.merge(table.reset_index()).set_index("index") for table in tables]

    def _require_same_inputs(self) -> None:
        def same(column: str) -> bool:
            values = pd.concat(
                [rays[column].reset_index(drop=True) for rays in self.shared], axis=1
            )
            known = values.dropna()
            return bool(len(known)) and bool(known.eq(known.iloc[:, 0], axis=0).all(axis=None))

        if not same("input_hash"):
            if self.differ("data"):
                raise _refusal("the same sample is a different input in each. Use the same data.")
            self.caveats.append(
                "The files are the same, but the inputs differ, as when models crop or "
                "resize differently. ε is then not quite the same unit in each."
            )
        if all(rays.label.notna().any() for rays in self.shared) and not same("label"):
            raise _refusal("the same sample has different labels in them.")

    def _common_attack(self) -> str | None:
        attacks = set(self.settings("isotropic"))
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
        own_attack = self.by_attack(rays)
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
        if None in self.settings("probe"):
            texts |= {"probe": "A run has no probes, so its depth is not shown.", "taps": ""}
        self.caveats += [text for name, text in texts.items() if text and self.differ(name)]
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
