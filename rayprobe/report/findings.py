"""What a run found, in plain words and in tables of text."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from rayprobe.probes.scan import AFTER, BEFORE
from rayprobe.rays.results import MEASURED, Guarantee, Status
from rayprobe.report.numbers import anisotropy, count, interval, number, percent, reentry
from rayprobe.results.rows import Results
from rayprobe.results.statistics import Statistics, measured

_MOST_DESCRIBED = 3
_MEANINGS = {
    Guarantee.PROVED: "proved: no earlier flip exists on that ray, which is not a certified radius",
    Guarantee.LOCATED: "located: a flip that is reported is exact, but the grid may miss flips",
    Guarantee.BRACKETED: "bracketed: a flip that is reported is real, but the grid may miss flips",
}


class Findings:
    def __init__(self, results: Results, statistics: Statistics) -> None:
        self._results, self._statistics, self._info = results, statistics, results.info
        ranked = statistics.by_direction.sort_values("median", kind="stable")
        self._ranked = ranked.to_dict("records")
        self._with_rays = [row for row in self._ranked if row["rays"]]

    def partial(self) -> str | None:
        if self._results.complete:
            return None
        done, planned = self._statistics.clean["inputs"], self._info["plan"]["samples"]
        return (
            f"This run is partial: {done:,} of {count(planned, 'input')} are done. They are not a "
            "random share of the data. The same command carries on."
        )

    def brief(self) -> list[str]:
        """What the table of directions does not show."""
        parts = (
            self._accuracy(),
            self._guarantee(),
            self._nearest(),
            self._depth(),
            self._left_out(),
        )
        return [sentence for part in parts for sentence in part]

    def full(self) -> list[str]:
        parts = (
            *(self._accuracy(), self._margins(), self._guarantee(), self._nearest()),
            *(self._layers(), self._depth(), self._left_out()),
        )
        return [sentence for part in parts for sentence in part]

    def _accuracy(self) -> Iterator[str]:
        clean, wider = self._statistics.clean, self._info["held_out"]
        if not clean["n"]:
            yield "No input has been classified."
            return
        if not clean["labelled"]:
            yield (
                f"{count(clean['inputs'], 'input')} without labels: the model's own class is the "
                "reference."
            )
            return
        beside = f", and {percent(wider['accuracy'], 2)} on {wider['n']:,} of the same split"
        beside *= wider["n"] > clean["labelled"]
        yield (
            f"Clean accuracy is {percent(clean['accuracy'], 2)} on the "
            f"{count(clean['labelled'], 'analysed input')}{beside}."
        )
        if unlabelled := clean["n"] - clean["labelled"]:
            yield f"Another {unlabelled:,} have no label, and count as correct from here on."

    def _margins(self) -> Iterator[str]:
        if len(self._with_rays) > _MOST_DESCRIBED:
            ranking = (
                f"{r['direction']} {number(r['median'], r['eps_max'])}" for r in self._with_rays
            )
            yield f"By median margin, from the best aimed direction: {'; '.join(ranking)}."
            return
        for row in self._with_rays:
            cap, rays = row["eps_max"], count(row["rays"], "ray")
            if math.isinf(row["median"]):
                yield (
                    f"Along {row['direction']}, {percent(row['censored'])} of {rays} show no flip "
                    f"up to ε = {cap:g}."
                )
                continue
            sure = f" (95% interval {interval(row, 'median', cap)})" * (
                not math.isnan(row["median_low"])
            )
            yield (
                f"Along {row['direction']}, half of {rays} flip by ε = "
                f"{number(row['median'])}{sure}. {percent(row['censored'])} show no flip up to "
                f"{cap:g}, and {'at least ' * (row['crossings_proved'] < 1)}"
                f"{percent(row['reenters'])} flip and later return to the right class."
            )

    def _guarantee(self) -> Iterator[str]:
        guarantees = measured(self._results.rays).guarantee
        for guarantee, meaning in _MEANINGS.items():
            if n := int((guarantees == guarantee).sum()):
                whole = len(guarantees)
                some = f"All {n:,} margins are" if n == whole else f"{n:,} of {whole:,} margins are"
                yield f"{'The margin is' if whole == 1 else some} {meaning}."
        if self._info["settings"]["clip"]:
            yield "Rays are clipped, so ε is more than the distance moved, which anisotropy uses."

    def _nearest(self) -> Iterator[str]:
        nearest = self._statistics.nearest
        inputs = count(nearest["n"], "input")
        if math.isfinite(nearest["median"]):
            root = math.sqrt(math.prod(self._info["model"]["input_shape"]))
            proved = all(row["proved"] == 1 for row in self._with_rays)
            yield (
                f"The nearest boundary is at most {number(nearest['median'])} away (median of "
                f"{inputs}), so anisotropy is a lower bound"
                f"{'' if proved else ' if no flip was missed'}. For random rays, theory expects an "
                f"anisotropy of the order of √d = {number(root)}."
            )
        if failed := nearest["attack_failed"]:
            yield (
                f"The attack {self._info['settings']['isotropic']} found no other class near "
                f"{failed:,} of {inputs}. That is no sign of robustness: gradients may be masked."
            )

    def _depth(self) -> Iterator[str]:
        depth, taps = self._statistics.depth, self._results.taps
        for row in self._with_rays[:1] if taps else ():
            curve: Any = depth[depth.direction == row["direction"]].set_index("ratio")
            if curve.rays[0.0]:
                start, half, before, after = (
                    f"{number(curve.mean_depth[at])} ({percent(curve.never_locks[at], 0)})"
                    for at in (0.0, 0.5, BEFORE[-1], AFTER[0])
                )
                yield (
                    f"Along {row['direction']}, mean depth over {count(len(taps), 'tap')} (and the "
                    f"share that never locks) is {start} at the start, {half} halfway, {before} "
                    f"just before the flip and {after} just after it, on "
                    f"{count(curve.rays[0.0], 'ray')}; {percent(row['censored'])} are censored."
                )

    def _layers(self) -> Iterator[str]:
        crossings, depth = self._statistics.tap_crossings, self._statistics.depth
        for row in self._with_rays[:2] if len(crossings) else ():
            taps = crossings[crossings.direction == row["direction"]].sort_values("ratio")
            first = taps.iloc[0]
            if math.isfinite(first.ratio):
                yield (
                    f"Along {row['direction']}, the first probe to lose the right answer is that "
                    f"of {first.tap}, at {number(first.ratio)} times the margin (median of "
                    f"{count(first.rays, 'ray')})."
                )
            after = depth[(depth.direction == row["direction"]) & (depth.side == "after")].iloc[0]
            if math.isfinite(after.median_depth):
                tap = self._results.taps[math.ceil(after.median_depth)]
                yield (
                    f"Just past a flip along {row['direction']}, the wrong answer typically forms "
                    f"at {tap}, on the {percent(1 - after.never_locks, 0)} of "
                    f"{count(after.rays, 'ray')} where the probes lock on to it at all."
                )

    def _left_out(self) -> Iterator[str]:
        statuses = self._results.rays.status
        others = statuses[~statuses.isin(MEASURED)].value_counts()
        if len(others):
            listed = ", ".join(f"{n:,} {status}" for status, n in others.items())
            yield f"Rays left out of the statistics: {listed}."
        for row in self.faults().drop_duplicates("why").head(3).itertuples():
            yield f"Sample {row.sample} {row.file}".rstrip() + f": {row.why}"

    def faults(self) -> pd.DataFrame:
        """The rays that have a reason to give."""
        rays = self._results.rays.dropna(subset="reason").drop_duplicates(["sample", "reason"])
        direction = rays.direction.where(rays.status != Status.UNREADABLE, "")
        columns = {"sample": rays["sample"], "file": rays.path.fillna(""), "direction": direction}
        return pd.DataFrame(columns | {"status": rays.status, "why": rays.reason})

    def directions(self) -> pd.DataFrame:
        """Ranked by median margin."""
        return pd.DataFrame(self._direction_row(row) for row in self._ranked)

    def _direction_row(self, row: Mapping[Any, Any]) -> dict[str, str]:
        cap, settings = row["eps_max"], self._info["settings"]
        return {
            "direction": row["direction"],
            "rays": f"{row['rays']:,}",
            "median ε": number(row["median"], cap),
            "95% interval": interval(row, "median", cap),
            **({"distance": number(row["median_realised"])} if settings["clip"] else {}),
            "ε max": f"{cap:g}",
            "censored": percent(row["censored"]),
            "re-enter": reentry(row),
            **({"anisotropy": anisotropy(row)} if settings["isotropic"] else {}),
        }

    def probes(self) -> pd.DataFrame:
        taps = self._info["probes"]["taps"] if self._info["probes"] else []
        return pd.DataFrame(
            {
                "tap": tap["tap"],
                "features": f"{tap['features']:,}",
                "accuracy": percent(tap["accuracy"]),
                "agrees with the model": percent(tap["agreement"]),
                "held-out inputs": f"{tap['agreement_n']:,}",
                "converged": {True: "yes", False: "no", None: "closed form"}[tap["converged"]],
            }
            for tap in taps
        )

    def checks(self) -> list[str]:
        """The verdict, the Jacobian's check and the probes, a line each."""
        verdict, errors, probes = (
            self._info[key] for key in ("verdict", "jacobian_error", "probes")
        )
        verified = "Verified" if verdict["piecewise_linear"] else "Not verified"
        lines = [f"{verified} piecewise linear."]
        if errors:
            lines[0] += (
                f" Analytic Jacobian: relative error {errors['finite_differences']:.0e} against "
                f"finite differences, {errors['autograd']:.0e} against autograd."
            )
        if probes:
            first, last = probes["taps"][0], probes["taps"][-1]
            labels = (
                self._info["settings"]["probe"].partition(":")[0] != "logit" and first["accuracy_n"]
            )
            key, what = (
                ("accuracy", "accuracy") if labels else ("agreement", "agreement with the model")
            )
            lines.append(
                f"Probes: {self._info['settings']['probe']}, fitted on {probes['fitted_on']:,} "
                f"inputs. Held-out {what} is {percent(first[key])} at {first['tap']} and "
                f"{percent(last[key])} at {last['tap']} (n = {first[f'{key}_n']:,})."
            )
        return lines
