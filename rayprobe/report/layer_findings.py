"""What a run found about the layer at which the answer changes, in plain words."""

import math
from collections.abc import Iterator

from rayprobe.graph.network import INPUT_TAP
from rayprobe.report.numbers import (
    LEAST_RAYS,
    count,
    interval,
    number,
    percent,
    share_interval,
)
from rayprobe.results.rows import Results
from rayprobe.results.statistics import Statistics


class LayerFindings:
    """`directions` are those that have rays, the best aimed first."""

    def __init__(self, results: Results, statistics: Statistics, directions: list[str]) -> None:
        self.results = results
        self.statistics = statistics
        self.info = results.info
        self._directions = directions

    def sentences(self) -> list[str]:
        """Each sentence carries its own caveat, since it may be shown alone."""
        if self.results.taps and "written_as" in self.info:
            return [
                "This run did not measure which probes can read a ray, so it supports no finding "
                "about layers."
            ]
        directions = self._directions[:2] if self.results.taps else []
        return [
            sentence
            for direction in directions
            for part in (self._formation, self._first_loss)
            for sentence in part(direction)
        ]

    def _formation(self, direction: str) -> Iterator[str]:
        taps = self.statistics.formation.query("direction == @direction")
        if taps.rays.iloc[0] < LEAST_RAYS:
            return
        if not taps.share.any() or taps.unreadable.min() > 0.5:
            yield (
                f"Along {direction}, the probes cannot read most rays' classes, so they support no "
                "finding about layers."
            )
            return
        top, *others = taps.sort_values("share", ascending=False).to_dict("records")
        if others and others[0]["share_high"] >= top["share_low"]:
            yield (
                f"Along {direction}, no one layer stands out as where the wrong answer is first "
                f"read ({count(top['rays'], 'ray')})."
            )
            return
        caveat = (
            f" The layer before is unreadable on {percent(1 - top['no_earlier'], 0)} of those, so "
            "it may form earlier." * bool(top["no_earlier"] < 1)
        )
        if top["tap"] == self.results.taps[0] != INPUT_TAP:
            caveat = " That is the first layer read, so it may form earlier."
        yield (
            f"Along {direction}, the wrong answer is most often first read at {top['tap']}: on "
            f"{percent(top['share'], 0)} of {count(top['rays'], 'ray')} (95% interval "
            f"{share_interval(top, 'share', 0)}).{caveat}"
        )

    def _first_loss(self, direction: str) -> Iterator[str]:
        (row,) = self.statistics.first_loss.query("direction == @direction").to_dict("records")
        if row["rays"] >= LEAST_RAYS and math.isfinite(row["ratio"]) and row["unreadable"] <= 0.5:
            caveat = (
                f" No probe can read another {percent(row['unreadable'], 0)} of the rays."
                * bool(row["unreadable"])
            )
            caveat = " A probe's own errors can make it seem early." * bool(row["early"]) + caveat
            yield (
                f"Along {direction}, the first readable probe loses the right answer at "
                f"{number(row['ratio'])} times the margin (median of {count(row['rays'], 'ray')}; "
                f"95% interval {interval(row, 'ratio')}), and before the flip on "
                f"{percent(row['early'], 0)} of them.{caveat}"
            )

    def probes(self) -> str:
        probes = self.info["probes"]
        name = self.info["settings"]["probe"]
        first = probes["taps"][0]
        last = probes["taps"][-1]
        made = f" and {probes['made']:,} crops, flips and mixtures of them" * bool(probes["made"])
        return (
            f"The probes ({name}) were fitted on {probes['fitted_on']:,} other clean inputs{made}. "
            f"Their held-out agreement with the model is {percent(first['agreement'])} at "
            f"{first['tap']} and {percent(last['agreement'])} at {last['tap']} (n = "
            f"{first['agreement_n']:,})."
        )
