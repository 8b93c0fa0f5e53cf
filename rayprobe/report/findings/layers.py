"""Findings about the layer at which the answer changes. Each sentence carries its own caveat."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from rayprobe.common.wording import count, listed
from rayprobe.graph.network import INPUT_TAP
from rayprobe.report.findings.names import marked
from rayprobe.report.numbers import Row, interval, number, percent, percent_range
from rayprobe.report.subject import Reported
from rayprobe.results.intervals import LEAST_INPUTS

_WEAK_AGREEMENT = 0.6
_DIRECTIONS_TOLD = 2
_LAYERS_NAMED = 3
_MOST_WITHOUT_A_SAY = 0.5  # If the probes are silent on more of the rays, they support no finding.


def where_it_changes(run: Reported) -> Iterator[str]:
    if not run.results.taps:
        return
    if run.record.written_as == 1:
        yield (
            "This run did not measure which probes can read a ray, so it supports no finding about "
            "layers."
        )
        return
    for row in run.ranked_with_rays[:_DIRECTIONS_TOLD]:
        yield from _formation(run, row["direction"])
        yield from _first_loss(run, row["direction"])


def first_finding(run: Reported) -> Iterator[str]:
    return islice(where_it_changes(run), 1)


def _formation(run: Reported, direction: str) -> Iterator[str]:
    table = run.statistics.layers.formation
    taps = table[table.direction == direction]
    if taps.rays.iloc[0] < LEAST_INPUTS:
        return
    if taps.unreadable[~taps.tap.isin(run.results.exact_taps)].min() > _MOST_WITHOUT_A_SAY:
        yield (
            f"Along `{direction}`, the probes cannot read most rays' classes, so they support no "
            "finding about layers."
        )
        return

    top, *others = taps.sort_values("share", ascending=False, kind="stable").to_dict("records")
    if not top["share"]:
        yield (
            f"Along `{direction}`, the last readable probe gives the wrong answer on none of "
            f"{count(top['rays'], 'ray')}, just past their flips."
        )
    elif all(other["share_high"] < top["share_low"] for other in others):
        yield f"Along `{direction}`, {_at_one_layer(run, top)}"
    else:
        yield f"Along `{direction}`, {_at_several_layers(run, top, others)}"


def _at_one_layer(run: Reported, top: Row) -> str:
    sentence = (
        f"the wrong answer is most often first read at `{top['tap']}`: {_share_of_rays(top)}."
    )
    if _is_the_first_read(run, top):
        sentence += " That is the first layer read, so it may form earlier."
    elif top["no_earlier"] < 1:
        sentence += (
            f" The layer before is unreadable on {percent(1 - top['no_earlier'], 0)} of those, so "
            "it may form earlier."
        )
    return sentence


def _at_several_layers(run: Reported, top: Row, others: Sequence[Row]) -> str:
    """The sample cannot rank them, so each has its share and none is called the commonest."""
    close = [tap for tap in others if tap["share"] and tap["share_high"] >= top["share_low"]]
    named = [top, *close][:_LAYERS_NAMED]
    places = [f"at `{top['tap']}` {_share_of_rays(top)}"]
    for tap in named[1:]:
        places.append(f"at `{tap['tap']}` on {percent(tap['share'], 0)} ({_ends(tap)})")
    sentence = f"the wrong answer is first read {listed(places)}."
    if rest := [tap["share"] for tap in others if tap["share"] and tap not in named]:
        sentence += f" Another {percent(sum(rest), 0)} lie at {count(len(rest), 'other layer')}."
    unsure = [tap["tap"] for tap in named if _is_the_first_read(run, tap) or tap["no_earlier"] < 1]
    if unsure:
        sentence += f" It may form earlier than {marked(unsure)}, in a layer that is not read."
    return sentence


def _share_of_rays(tap: Row) -> str:
    return (
        f"on {percent(tap['share'], 0)} of {count(tap['rays'], 'ray')} (95% interval {_ends(tap)})"
    )


def _ends(tap: Row) -> str:
    return percent_range(tap["share_low"], tap["share_high"], 0)


def _is_the_first_read(run: Reported, tap: Row) -> bool:
    return bool(tap["tap"] == run.results.taps[0] and tap["tap"] != INPUT_TAP)


def _first_loss(run: Reported, direction: str) -> Iterator[str]:
    table = run.statistics.layers.first_loss
    (row,) = table[table.direction == direction].to_dict("records")
    if row["rays"] < LEAST_INPUTS or not math.isfinite(row["ratio"]):
        return
    if row["unreadable"] + row["wrong_at_start"] > _MOST_WITHOUT_A_SAY:
        return

    sentence = (
        f"Along `{direction}`, the first readable probe loses the right answer at "
        f"{number(row['ratio'])} times the margin (median of {count(row['rays'], 'ray')}; 95% "
        f"interval {interval(row, 'ratio')}), and before the flip on {percent(row['early'], 0)} of "
        "them."
    )
    if row["early"]:
        sentence += " A probe's own errors can make it seem early."
    if row["unreadable"]:
        sentence += f" No probe can read another {percent(row['unreadable'], 0)} of the rays."
    if row["wrong_at_start"]:
        sentence += (
            f" On another {percent(row['wrong_at_start'], 0)}, every readable probe is wrong from "
            "the start."
        )
    yield sentence


def probes(run: Reported) -> Iterator[str]:
    about = run.record.probes
    if about is None:
        return
    if fitted := [tap for tap in about.taps if not tap.is_exact]:
        inputs = f"{about.fitted_on:,} other clean inputs"
        if about.made:
            inputs += f" and {about.made:,} crops, flips and mixtures of them"
        ends = {tap.tap: percent(tap.agreement) for tap in (fitted[0], fitted[-1])}
        agreement = listed([f"{share} at `{tap}`" for tap, share in ends.items()])
        yield (
            f"The probes (`{run.settings.probe}`) were fitted on {inputs}. Their held-out "
            f"agreement with the model is {agreement} (n = {fitted[0].agreement_n:,})."
        )
    weak = [tap.tap for tap in fitted if (tap.agreement or 0) < _WEAK_AGREEMENT]
    if weak:
        yield (
            f"Those of {marked(weak)} seldom agree with it. These layers may not hold the class "
            "yet, or there may be too little data to find it."
        )
    if exact := [tap.tap for tap in about.taps if tap.is_exact]:
        yield f"The model's own head reads {marked(exact)} exactly, so nothing is fitted there."
