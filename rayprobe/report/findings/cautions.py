"""Findings that change how the others should be read: doubts, and facts about the run."""

import textwrap
from collections.abc import Iterator

from rayprobe.common.wording import count
from rayprobe.report.numbers import number, percent
from rayprobe.report.privacy import what_it_holds
from rayprobe.report.subject import Reported
from rayprobe.results.doubts.of_smoothing import NOISE
from rayprobe.results.measures import measured

_FAULTS_NAMED = 3
_REASON = 160  # In characters.


def may_flatter(run: Reported) -> Iterator[str]:
    """That noise ruins a smoothed model flatters nothing, but it is what must be said first."""
    yield from (str(doubt) for doubt in run.doubts if doubt.kind == NOISE)
    yield from (str(doubt) for doubt in run.doubts if doubt.may_flatter and doubt.kind != NOISE)


def other_doubts(run: Reported) -> Iterator[str]:
    yield from (str(doubt) for doubt in run.doubts if not doubt.may_flatter and doubt.kind != NOISE)


def how_it_was_read(run: Reported) -> Iterator[str]:
    """Facts about the model and the data."""
    record = run.record
    yield from (*record.model.notes, *record.verdict.notes, *record.data.notes)
    if record.verdict.reasons and run.record.command == "analyze":
        first = record.verdict.reasons[0].partition("; in ")[0].rstrip(".")
        yield f"The model is not verified piecewise linear: {textwrap.shorten(first, _REASON)}."


def outside_the_range(run: Reported) -> Iterator[str]:
    if run.settings.clip is not None or not run.results.directions or run.is_stress:
        return
    inputs = run.results.inputs
    changes = "changes"
    excursions = measured(run.results.rays).outside.dropna()
    if run.record.attack is not None:
        changes = "smallest changes"
        excursions = inputs.witness_outside[inputs.witness_distance > 0].dropna()
    outside = excursions[excursions > run.results.half_a_grey_level]
    if len(outside):
        yield (
            f"{percent(len(outside) / len(excursions), 0)} of the {changes} that flip an answer "
            f"take values outside the model's range {run.units.range}, typically by "
            f"{number(outside.median())}. With `--clip` they keep to it, and may have to be larger."
        )


def no_flip_found(run: Reported) -> Iterator[str]:
    nearest = run.statistics.nearest
    if nearest.missed_by_all:
        yield (
            f"No flip was found near {nearest.missed_by_all:,} of {count(nearest.n, 'input')}. "
            "That is no proof that there is none."
        )


def privacy(run: Reported) -> Iterator[str]:
    if text := what_it_holds(run.results):
        yield text


def first_faults(run: Reported) -> Iterator[str]:
    for fault in run.faults.drop_duplicates("why").head(_FAULTS_NAMED).to_dict("records"):
        which = f"Sample {fault['sample']} {fault['file']}".rstrip()
        yield f"{which}: {fault['why']}"
