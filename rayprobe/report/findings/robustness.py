"""Findings about how robust the model is, and where it is weakest."""

import math
from collections.abc import Iterator

from rayprobe.common.wording import count
from rayprobe.report.numbers import (
    accuracy,
    accuracy_ends,
    has_both_bounds,
    is_exact,
    is_only_certified,
    number,
    percent,
    percent_range,
)
from rayprobe.report.subject import Reported

LEAST_IN_A_CLASS = 3
_INPUTS_FOR_DECIMALS = 100


def nearest(run: Reported) -> Iterator[str]:
    """By the attack, or else by the best aimed direction."""
    if not run.results.directions:
        return
    inputs = run.statistics.nearest.n
    distance = run.statistics.nearest.median.value
    along = ""
    if run.record.attack is None and run.ranked_with_rays:
        best_aimed = run.ranked_with_rays[0]
        inputs = best_aimed["inputs"]
        distance = best_aimed["median"]
        along = f" along `{best_aimed['direction']}`"

    if not inputs:
        if run.results.complete:
            yield "No input was left to attack."
    elif math.isinf(distance):
        most = f"most of {count(inputs, 'input')}"
        yield f"No change{along} was found that flips the answer on {most}."
    else:
        noun = "correct input" if run.results.has_labels else "input"
        which = f"the one {noun}" if inputs == 1 else f"half of the {count(inputs, noun)}"
        yield (
            f"A change of ε = {number(distance)} ({run.units.symbol}){along} flips the answer on "
            f"{which}: {run.units.pictured(distance)}."
        )


def clean_accuracy(run: Reported) -> Iterator[str]:
    clean = run.statistics.clean
    if not run.record.data.is_clean:
        yield "Clean accuracy is not known, as no clean pictures were given."
        return
    if not clean.n:
        yield "No input has been classified."
        return
    if not clean.labelled:
        yield f"{count(clean.n, 'input')} without labels: the model's own class is the reference."
        return

    wider = run.record.held_out
    most_inputs = clean.n if wider is None else max(clean.n, wider.n)
    digits = 2 if most_inputs > _INPUTS_FOR_DECIMALS else 0
    sentence = (
        f"Clean accuracy is {percent(clean.accuracy, digits)} on the "
        f"{count(clean.n, 'analysed input')}"
    )
    if wider is not None and wider.n > clean.n:
        sentence += f" (a wider sample of {wider.n:,} gives {percent(wider.accuracy, digits)})"
    sentence += "."
    if clean.inputs > clean.n:
        sentence += (
            f" That leaves out {clean.inputs - clean.n:,} with no label or no usable values."
        )
    yield sentence


def at_budgets(run: Reported) -> Iterator[str]:
    if not run.has_robust_accuracy:
        return
    for row in map(run.robust_row, run.settings.at):
        if is_only_certified(row):
            yield (
                f"At ε = {run.units.budget(row['eps'])}, {percent(row['certified_accuracy'])} are "
                f"certified ({row['certified']:,} of {row['n']:,})."
            )
        if math.isnan(row["accuracy"]):
            continue
        share = percent(row["accuracy"])
        if row["robust"] and not row["untried"]:
            share = f"at most {share}"
        inputs = f"{row['robust']:,}"
        if is_exact(row):
            share = accuracy(row)
        elif has_both_bounds(row):
            share = f"at least {percent(row['certified_accuracy'])} and {share}"
            inputs = f"{row['certified']:,} to {inputs}"
        interval = percent_range(*accuracy_ends(row))
        yield (
            f"At ε = {run.units.budget(row['eps'])}, {share} stay correct ({inputs} of "
            f"{row['n']:,}; 95% interval from sampling {interval})."
        )


def two_intervals(run: Reported) -> Iterator[str]:
    """With certificates, an accuracy is itself a range, beside its interval from sampling."""
    rows = [row for row in map(run.robust_row, run.budgets) if has_both_bounds(row)]
    rows = [row for row in rows if not math.isnan(row["accuracy"])]
    if not rows:
        return
    if all(map(is_exact, rows)):
        yield (
            "Every correct input is either certified or flipped, so the two ends of the accuracy "
            "meet. The 95% interval is the doubt from having only a sample."
        )
    else:
        yield (
            "The accuracy is a range: its lower end is certified, and its upper end is what "
            "withstood the attack. The 95% interval widens that range by the doubt from having "
            "only a sample."
        )


def weakest_class(run: Reported) -> Iterator[str]:
    every_class = run.statistics.nearest_by_class
    table = every_class[every_class.inputs >= LEAST_IN_A_CLASS].sort_values("median")
    if len(table) < 2:
        return
    weakest, *others = table.to_dict("records")
    strongest = others[-1]
    if math.isinf(weakest["median"]):
        return

    sentence = (
        f"The weakest class is “{run.results.class_name(weakest['class'])}”: its median input "
        f"flips at ε = {number(weakest['median'])} (n = {weakest['inputs']}), against "
        f"{number(strongest['median'])} for the strongest, "
        f"“{run.results.class_name(strongest['class'])}”."
    )
    clearly_stronger = sum(row["median_low"] > weakest["median_high"] for row in others)
    if alike := len(others) - clearly_stronger:
        sentence += f" Within sampling error, {count(alike, 'other class')} may be as weak."
    if len(table) < len(every_class):
        sentence += f" Classes with under {LEAST_IN_A_CLASS} correct inputs are left out."
    yield sentence
