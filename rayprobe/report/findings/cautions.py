"""Findings that change how the others should be read."""

from collections.abc import Iterator

from rayprobe.common.wording import count
from rayprobe.report.numbers import number, percent
from rayprobe.report.subject import Reported
from rayprobe.results.doubts import NO_LABELS, doubts_about, lacks_labels
from rayprobe.results.measures import measured

_FAULTS_NAMED = 3


def doubts(run: Reported) -> Iterator[str]:
    for doubt in doubts_about(run.results):
        yield f"{doubt.text} {doubt.remedy}".strip()


def no_labels(run: Reported) -> Iterator[str]:
    if lacks_labels(run.results):
        yield NO_LABELS


def given_while_running(run: Reported) -> Iterator[str]:
    yield from run.results.warnings


def outside_the_range(run: Reported) -> Iterator[str]:
    if run.settings.clip is not None or not run.settings.curve:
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


def first_faults(run: Reported) -> Iterator[str]:
    for fault in run.faults.drop_duplicates("why").head(_FAULTS_NAMED).to_dict("records"):
        which = f"Sample {fault['sample']} {fault['file']}".rstrip()
        yield f"{which}: {fault['why']}"


def earlier_release(run: Reported) -> Iterator[str]:
    if run.record.written_as is not None and not run.is_evaluation:
        yield (
            "An earlier release made this run, and its prover could miss a flip. So the margins "
            "that it proved read as bracketed. Run it again to prove them."
        )
