"""Pairs the rays and the inputs of several runs, under one end of ε and one attack."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from rayprobe.results import comparability
from rayprobe.results.comparability import refusal
from rayprobe.results.measures import measured
from rayprobe.results.reading import Results
from rayprobe.schema.outcomes import Guarantee, Status
from rayprobe.schema.settings import NEAREST_RAY


@dataclass(frozen=True)
class Pair:
    """The rows of one run, and the baseline's rows for the same rays or inputs, in one order."""

    own: pd.DataFrame
    base: pd.DataFrame


class Pairing:
    """Each run is paired with the baseline on its own, so a poor one shrinks no other's sample.

    Attributes:
        directions: Those that all runs have.
        attack: The one that all runs have, if there is one.
        shared: For each run, its rows for the inputs that all of them have.
        caps: For each run and direction, the ε at which paired rays end.
        rays: For each run, its paired rays. The baseline's are all that any run shares with it.
        nearest: The same for inputs. The column `nearest` is `inf` where no flip was found.
        caveats: Differences between the runs that a reader should allow for.
    """

    def __init__(self, runs: Mapping[str, Results], baseline: str) -> None:
        self.runs = runs
        self.baseline = baseline
        self.base = runs[baseline]
        self.others = [name for name in runs if name != baseline]
        all_runs = list(runs.values())
        self.directions = [
            name for name in self.base.directions if all(name in run.plans for run in all_runs)
        ]
        self.attack = comparability.common_attack(all_runs)

        self.caveats = comparability.caveats_about_options(all_runs)
        shared = _in_common([self._done(run) for run in all_runs], ["sample"])
        self.shared = dict(zip(runs, shared, strict=True))
        if not len(shared[0]):
            raise refusal("they share no sample. Use the same data, selection and seed.")
        self.caveats += comparability.caveats_about_inputs(all_runs, shared)
        self.caveats += comparability.caveats_about_attacks(all_runs)
        self.caveats += comparability.caveats_about_each(runs, self.directions)
        if not self.directions and len({run.record.command for run in all_runs}) == 1:
            each = comparability.in_words(comparability.values_of(all_runs, "directions"))
            raise refusal(f"they share no direction ({each}).")

        self.caps = {name: self._caps_with(runs[name]) for name in self.others}
        self.rays = {name: self._paired_rays(name) for name in self.others}
        self.nearest = {name: self._paired_inputs(name) for name in self.others}
        if not any(len(pair.own) for pair in (*self.rays.values(), *self.nearest.values())):
            raise refusal("no shared input has a ray from the same class in two of them.")
        self._pair_baseline_with_itself()
        self.caveats += self._caveats_about_guarantees()

    def _done(self, run: Results) -> pd.DataFrame:
        """Of a partial run, the inputs that have all that is compared, so that counts agree."""
        if self.attack is None:
            return run.inputs
        return run.inputs[run.inputs.is_attacked]

    def by_attack(self, rows: pd.DataFrame) -> "pd.Series[float]":
        """The nearest boundaries by those searches that all the runs made."""
        runs = self.runs.values()
        if len({run.settings.attack for run in runs}) > 1:
            return rows.deepfool_margin
        if any(run.directions != self.directions for run in runs):
            return _least(rows.attack_margin, rows.deepfool_margin)
        return rows.isotropic_margin

    def _caps_with(self, run: Results) -> dict[str, float]:
        """Rays that have ends of their own are not capped."""
        caps = {}
        for direction in self.directions:
            ends = [one.plans[direction].eps_max or math.inf for one in (run, self.base)]
            caps[direction] = min(ends)
        return caps

    def _paired_rays(self, name: str) -> Pair:
        tables = []
        for run in (self.runs[name], self.base):
            rays = measured(run.rays)
            is_done = rays["sample"].isin(self._done(run)["sample"])
            tables.append(rays[rays.direction.isin(self.directions) & is_done])
        own, base = _in_common(tables, ["sample", "direction", "draw", "prediction"])
        return Pair(self._capped(own, self.caps[name]), self._capped(base, self.caps[name]))

    def _paired_inputs(self, name: str) -> Pair:
        own = self._with_nearest(self.runs[name].inputs, self.rays[name].own)
        base = self._with_nearest(self.base.inputs, self.rays[name].base)
        return Pair(*_in_common([own, base], ["sample", "prediction"]))

    def _with_nearest(self, inputs: pd.DataFrame, rays: pd.DataFrame) -> pd.DataFrame:
        """The inputs that have a distance, by the shared attack and the paired `rays`."""
        has_a_distance = inputs.is_attacked & inputs.status.isna() & ~inputs.failed
        inputs = inputs[has_a_distance & (self.attack is not None)]
        shortest_ray = rays[rays.direction != NEAREST_RAY].groupby("sample").realised.min()
        by_rays = inputs["sample"].map(shortest_ray).astype(float)
        return inputs.assign(nearest=_least(self.by_attack(inputs), by_rays))

    def _pair_baseline_with_itself(self) -> None:
        caps = {
            direction: max(self.caps[name][direction] for name in self.others)
            for direction in self.directions
        }
        rows = sorted({row for pair in self.rays.values() for row in pair.base.index})
        rays = self._capped(self.base.rays.loc[rows], caps)
        inputs = pd.concat([pair.base for pair in self.nearest.values()]).drop_duplicates("sample")
        self.caps[self.baseline] = caps
        self.rays[self.baseline] = Pair(rays, rays)
        self.nearest[self.baseline] = Pair(inputs, inputs)

    def _capped(self, rays: pd.DataFrame, caps: Mapping[str, float]) -> pd.DataFrame:
        """The rays as they would be if each had ended at its direction's cap."""
        cap = np.fmin(rays.direction.map(caps).astype(float), rays.eps_max)
        is_within = rays.margin <= cap
        realised = rays.realised.where(is_within, math.inf)
        shortest_ray = realised.groupby(rays["sample"]).transform("min")
        nearest = _least(self.by_attack(rays), shortest_ray)
        has_nearest = (
            np.isfinite(nearest) & rays.isotropic_margin.notna() & (self.attack is not None)
        )
        return rays.assign(
            margin=rays.margin.where(is_within, math.inf),
            realised=realised,
            # Under clipping, this is a lower bound on the distance moved at the cap.
            realised_max=rays.realised_max * cap / rays.eps_max,
            status=rays.status.where(is_within, Status.CENSORED.value),
            reenters=rays.reenters & (rays.reentry_eps <= cap),
            isotropic_margin=nearest.where(has_nearest),
        )

    def _caveats_about_guarantees(self) -> Iterator[str]:
        for name, run in self.runs.items():
            weaker = set(self.rays[name].own.guarantee) - {Guarantee.PROVED}
            if weaker and run.record.command != "evaluate":
                yield (
                    f"Some margins of {name} are only {' or '.join(sorted(weaker))}: an earlier "
                    "flip may exist."
                )


def _least(first: "pd.Series[float]", second: "pd.Series[float]") -> "pd.Series[float]":
    """A distance that is missing counts as infinite."""
    return first.fillna(math.inf).clip(upper=second.fillna(math.inf))


def _in_common(tables: Sequence[pd.DataFrame], key: list[str]) -> list[pd.DataFrame]:
    """The rows whose key is in every table, in one order. They keep their index."""
    keys = reduce(pd.merge, (table[key] for table in tables))
    return [keys.merge(table.reset_index()).set_index("index") for table in tables]
