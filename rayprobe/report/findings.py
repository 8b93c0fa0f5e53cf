"""What a run found, in plain words."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from rayprobe.rays.effort import duration
from rayprobe.rays.results import MEASURED, Guarantee, Status
from rayprobe.report.layer_findings import LayerFindings
from rayprobe.report.numbers import (
    LEAST_RAYS,
    count,
    interval,
    number,
    percent,
    ratio,
    share_interval,
)
from rayprobe.report.units import Units
from rayprobe.results import robustness
from rayprobe.results.rows import Results
from rayprobe.results.statistics import Statistics, measured

_LEAST_IN_A_CLASS = 3
_MEANINGS = {
    Guarantee.PROVED: (
        "proved: no earlier flip exists along that one line, which says nothing of other directions"
    ),
    Guarantee.LOCATED: (
        "located: the flip is solved exactly, but an earlier one may have been missed"
    ),
    Guarantee.BRACKETED: (
        "bracketed: a flip that is reported is real, but an earlier one may have been missed"
    ),
}
_LEFT_OUT = {
    Status.MISCLASSIFIED: "the input is already misclassified",
    Status.TIE: "the input is on a boundary",
    Status.AT_TARGET: "the input is already in its target class",
    Status.FLAT: "the model does not respond there",
    Status.ZERO_DIRECTION: "the direction is zero",
    Status.NO_DIRECTION: "no direction was found",
    Status.NON_FINITE: "of NaN or infinity",
    Status.UNREADABLE: "the input is unreadable",
    Status.FAILED: "of an error",
}


class Findings:
    def __init__(self, results: Results, statistics: Statistics) -> None:
        self.results = results
        self.statistics = statistics
        self.info = results.info
        self.units = Units(results)
        self.is_evaluation = results.info["command"] == "evaluate"
        self.ranked = statistics.by_direction.sort_values("median", kind="stable").to_dict(
            "records"
        )
        self._with_rays = [row for row in self.ranked if row["rays"]]
        self.layers = LayerFindings(
            results, statistics, [row["direction"] for row in self._with_rays]
        )
        self._attack = self.info["settings"]["isotropic"]

    @cached_property
    def robust_accuracy(self) -> pd.DataFrame:
        return robustness.table(self.results, robustness.default_budgets(self.results))

    # Warnings.

    def alarms(self) -> list[str]:
        """What changes the reading of every number, and so comes first."""
        found = []
        if signs := robustness.masking_signs(self.results):
            remedy = (
                "This run's attack, `strong`, allows for that, but one made for this model may "
                "need smaller changes."
                if self._attack.startswith("strong")
                else "Run `rayprobe evaluate`, or add `--attack strong`."
            )
            found.append(
                "These distances are probably too long: the model's gradients look masked, so "
                f"they mislead attacks ({'; '.join(signs)}). {remedy}"
            )
        if self.info["verdict"]["random"]:
            found.append(
                "This model is random, so its margins are single draws: another pass may not flip "
                "there."
            )
        if self.results.stopped:
            found.append(
                "This run is partial: its proofs were stopped. The same command takes them up "
                "again."
            )
        elif not self.results.complete:
            done = self.statistics.clean["inputs"]
            planned = self.info["plan"]["samples"]
            found.append(
                f"This run is partial: {done:,} of {count(planned, 'input')} are done. They are "
                "not a random share of the data. The same command carries on."
            )
        return found

    def warnings(self) -> list[str]:
        found = [*self.info["warnings"], *self._outside()]
        if failed := self.statistics.nearest["attack_failed"]:
            found.append(
                f"The attack found no other class near {failed:,} of "
                f"{count(self.statistics.nearest['n'], 'input')}. That is no proof of robustness: "
                "gradients may be masked."
            )
        for row in self.faults().drop_duplicates("why").head(3).itertuples():
            found.append(f"Sample {row.sample} {row.file}".rstrip() + f": {row.why}")
        if "written_as" in self.info:
            found.append(
                "An earlier release made this run. Its proofs could miss a flip where classes have "
                "kinks of their own, are masked, or have weights that are rounded in `forward`."
            )
        return found

    def _outside(self) -> Iterator[str]:
        inputs = self.results.inputs
        flips = (
            inputs.witness_outside[inputs.witness_distance > 0]
            if self._attack
            else measured(self.results.rays).outside
        )
        beyond = flips.dropna()[lambda distance: distance > self.results.finest_level]
        if len(beyond) and not self.info["settings"]["clip"]:
            yield (
                f"{percent(len(beyond) / flips.count(), 0)} of the "
                f"{'smallest ' * bool(self._attack)}changes that flip an answer take values "
                f"outside the model's range {self.units.range}, typically by "
                f"{number(beyond.median())}. With `--clip` they keep to it, and may have to be "
                "larger."
            )

    def faults(self) -> pd.DataFrame:
        """The rays that have a reason to give."""
        rays = self.results.rays.dropna(subset="reason").drop_duplicates(["sample", "reason"])
        direction = rays.direction.where(rays.status != Status.UNREADABLE, "")
        columns = {"sample": rays["sample"], "file": rays.path.fillna(""), "direction": direction}
        return pd.DataFrame(columns | {"status": rays.status, "why": rays.reason})

    # How robust is it?

    def accuracy(self) -> str:
        clean = self.statistics.clean
        wider = self.info["held_out"]
        if not clean["n"]:
            return "No input has been classified."
        if not clean["labelled"]:
            return (
                f"{count(clean['inputs'], 'input')} without labels: the model's own class is the "
                "reference."
            )
        digits = 2 if wider["n"] > 100 or clean["n"] > 100 else 0
        beside = (
            f", and {percent(wider['accuracy'], digits)} on {wider['n']:,} of the same split"
            * (wider["n"] > clean["labelled"])
        )
        unlabelled = clean["n"] - clean["labelled"]
        return (
            f"Clean accuracy is {percent(clean['accuracy'], digits)} on the "
            f"{count(clean['labelled'], 'analysed input')}{beside}."
            + f" Another {unlabelled:,} have no label, and count as correct."
            * bool(unlabelled)
        )

    def nearest(self) -> str:
        """By the attack, or else by the best aimed direction."""
        row: Mapping[Any, Any] = self.statistics.nearest
        along = ""
        if not self._attack and self._with_rays:
            row = self._with_rays[0] | {"n": self._with_rays[0]["inputs"]}
            along = f" along {self._with_rays[0]['direction']}"
        if not row["n"]:
            return "No input was left to attack."
        if math.isinf(row["median"]):
            return (
                f"No change{along} was found that flips the answer on most of "
                f"{count(row['n'], 'input')}."
            )
        size = f"ε = {number(row['median'])} ({self.units.symbol}){along}"
        noun = "correct input" if self.statistics.clean["labelled"] else "input"
        which = f"the one {noun}" if row["n"] == 1 else f"half of the {count(row['n'], noun)}"
        return (
            f"A change of {size} flips the answer on {which}: {self.units.pictured(row['median'])}."
        )

    def at_budgets(self) -> list[str]:
        rows = self.robust_accuracy.to_dict("records") if self.info["settings"]["at"] else []
        return [
            f"At ε = {self.units.budget(row['eps'])}, at most {percent(row['accuracy'])} stay "
            f"correct ({row['robust']:,} of {row['n']:,}; 95% interval "
            f"from sampling {share_interval(row, 'accuracy')})."
            for row in rows
        ]

    # Where is it weakest?

    def weakest(self) -> str | None:
        table = self.statistics.nearest_by_class
        too_small = int((table.inputs < _LEAST_IN_A_CLASS).sum())
        table = table[table.inputs >= _LEAST_IN_A_CLASS].sort_values("median")
        if len(table) < 2 or math.isinf(table["median"].iloc[0]):
            return None
        first = table.iloc[0]
        last = table.iloc[-1]
        alike = int((~(table.median_low.iloc[1:] > first.median_high)).sum())
        doubt = (
            f" Within sampling error, {alike} other class{'es' * (alike > 1)} may be as weak."
            * bool(alike)
        )
        if too_small:
            doubt += f" Classes with under {_LEAST_IN_A_CLASS} correct inputs are left out."
        weak, strong = (self.results.class_name(int(row["class"])) for row in (first, last))
        return (
            f"The weakest class is “{weak}”: its median input flips at ε = "
            f"{number(first['median'])} (n = {first.inputs:.0f}), against {number(last['median'])} "
            f"for the strongest, “{strong}”.{doubt}"
        )

    # How far can it be trusted?

    def bound(self) -> str:
        if not self._attack:
            return "No attack was run, so other directions may flip the answer far sooner."
        checked = self.info["masking"] and not robustness.masking_signs(self.results)
        return (
            "A search, called an attack, really found each of these changes. A stronger one could "
            "find smaller ones, so the robustness here is an upper bound, not a certificate."
            + " There was no sign that the model's gradients misled it."
            * bool(checked)
        )

    def guarantees(self) -> list[str]:
        rays = measured(self.results.rays)
        found = []
        for guarantee, meaning in _MEANINGS.items():
            if n := int((rays.guarantee == guarantee).sum()):
                some = (
                    f"All {n:,} margins are"
                    if n == len(rays)
                    else f"{n:,} of {len(rays):,} margins are"
                )
                if self.info["verdict"]["random"]:
                    meaning = "bracketed in a single draw of a random model"
                found.append(f"{'The margin is' if len(rays) == 1 else some} {meaning}.")
        passes = rays.proof_passes.dropna().groupby(rays.direction, sort=False).sum()
        if len(passes) and self.info["verdict"]["piecewise_linear"]:
            if len(passes) > 2:
                passes = pd.Series({f"{len(passes)} directions": passes.sum()})
            costs = " and ".join(
                f"{duration(n * self.info['model']['work'])} for {name}"
                for name, n in passes.items()
            )
            found.append(
                "A margin is proved when no earlier flip can exist: `--prove always` would take "
                f"about {costs}, on two cores."
            )
        return found

    def linearity(self) -> str:
        verdict = self.info["verdict"]
        errors = self.info["jacobian_error"]
        line = (
            "The model is verified piecewise linear: it is made of straight pieces, which allows "
            "exact margins and proofs."
            if verdict["piecewise_linear"]
            else (
                "The model is not piecewise linear, but its curves can be bounded, which allows "
                "proofs."
            )
            if verdict["provable"]
            else "The model is not verified piecewise linear, so no margin can be proved."
        )
        if errors:
            line += (
                f" Analytic Jacobian: relative error {errors['finite_differences']:.0e} against "
                f"finite differences, {errors['autograd']:.0e} against autograd."
            )
        return line

    # Which way?

    def margins(self) -> list[str]:
        return [
            *map(self._margin, self._with_rays[:12]),
            *self._pairs(),
            *self._anisotropy(),
            *self.left_out(),
        ]

    def _margin(self, row: Mapping[Any, Any]) -> str:
        cap = row["eps_max"]
        rays = count(row["rays"], "ray")
        start = f"Along {row['direction']},"
        if row["path"]:
            way = (
                f" The median ray flips {percent(row['median_fraction'], 0)} of the way."
                if math.isfinite(row["median_fraction"])
                else ""
            )
            return f"{start} {percent(row['censored'], 0)} of {rays} survive the whole path.{way}"
        if math.isinf(row["median"]):
            return (
                f"{start} {percent(row['censored'])} of {rays} show no flip up to ε = "
                f"{row['least_end']:.3g}."
            )
        if row["rays"] == 1:
            return f"{start} the one ray flips at ε = {number(row['median'])}."
        sure = f" (95% interval {interval(row, 'median', cap)})" * (
            not math.isnan(row["median_low"])
        )
        never = f" {percent(row['censored'])} show no flip up to {row['least_end']:.3g}." * bool(
            row["censored"]
        )
        back = (
            f" {'At least ' * (row['crossings_proved'] < 1)}{percent(row['reenters'])} flip and "
            "later come back." * bool(row["reenters"])
        )
        return f"{start} half of {rays} flip by ε = {number(row['median'])}{sure}.{never}{back}"

    def _pairs(self) -> Iterator[str]:
        pairs = self.statistics.direction_pairs
        for row in pairs.to_dict("records") if len(pairs) <= 3 else ():
            if not math.isnan(row["ratio"]) and row["inputs"] >= LEAST_RAYS:
                yield (
                    f"On the same {row['inputs']:,} inputs, the median distance along "
                    f"{row['direction']} is {ratio(row)} times that along {row['against']} (95% "
                    f"interval {interval(row, 'ratio')})."
                )

    def _anisotropy(self) -> Iterator[str]:
        if self._attack and self._with_rays:
            proved = all(row["proved"] == 1 for row in self._with_rays)
            yield (
                "Anisotropy is a ray's margin over the distance to the nearest wrong answer: 1 is "
                "perfect aim. "
                f"It is a lower bound{'' if proved else ' if no flip was missed'}."
            )
        if self.info["settings"]["clip"]:
            yield (
                "Rays are clipped, so ε along a ray is more than the distance really moved. The "
                "chart of accuracy, the ratios and anisotropy use that distance."
            )

    def left_out(self) -> list[str]:
        statuses = self.results.rays.status
        others = statuses[~statuses.isin(MEASURED)].value_counts()
        listed = "; ".join(
            f"{count(n, 'ray')} because {_LEFT_OUT.get(Status(str(status)), status)}"
            for status, n in others.items()
        )
        return [f"Left out of these statistics: {listed}."] * bool(len(others))
