"""A run's summary, on one screen."""

import textwrap
from collections.abc import Iterable, Sequence

import pandas as pd

from rayprobe.common.errors import printable
from rayprobe.plugging.interfaces import Section
from rayprobe.report import corruptions, findings, notes, tables
from rayprobe.report.findings import sentences
from rayprobe.report.subject import Reported

_WIDTH = 100
_MOST_NOTES = 4
_LONGEST_NOTE = 380
WARNING = "Warning: "
NOTE = "Note: "
_BRIEFS = {
    "analyze": findings.BRIEF_ANALYSIS,
    "evaluate": findings.BRIEF_EVALUATION,
    "stress": findings.BRIEF_STRESS,
}


def paragraphs(texts: Iterable[str], mark: str = "") -> str:
    """Each starts on a line of its own, after the `mark`."""
    wrapper = textwrap.TextWrapper(
        _WIDTH,
        initial_indent=mark,
        subsequent_indent="  " if mark else "",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(wrapper.fill(printable(text)) for text in texts if text)


def bullets(texts: Iterable[str]) -> str:
    return paragraphs(texts, "- ")


def text_table(table: pd.DataFrame, note: str = "") -> str:
    """The first column to the left, the rest to the right, and the note under them."""
    if not len(table.columns):
        return ""
    rows = [list(table.columns), *table.to_numpy(object).tolist()]
    rows = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        lines.append("  ".join(cells).rstrip())
    if note:
        lines.append(paragraphs([note]))
    return "\n".join(lines)


def blocks(texts: Iterable[str]) -> str:
    return "\n\n".join(text for text in texts if text)


def run_text(run: Reported, sections: Sequence[Section]) -> str:
    threat = [] if run.is_stress else [run.units.definition(), *sentences(run, findings.THREAT)]
    brief = _BRIEFS[run.record.command]
    return blocks(
        [
            paragraphs(sentences(run, findings.WARNINGS), WARNING),
            paragraphs([run.record.model.name, *sentences(run, findings.FACTS), " ".join(threat)]),
            *(text_table(table, note) for table, note in main_tables(run)),
            bullets(sentences(run, brief)),
            paragraphs(_first_notes(run), NOTE),
            *(_section_text(section) for section in sections if section.in_summary),
            paragraphs(sentences(run, findings.PRIVACY)),
        ]
    )


def main_tables(run: Reported) -> list[tuple[pd.DataFrame, str]]:
    """Each with the note that stands under it."""
    if run.is_stress:
        return [
            (corruptions.accuracy_table(run), corruptions.on_accuracy(run)),
            (corruptions.breaking_table(run), corruptions.on_breaking_points(run)),
        ]
    shown = []
    if not run.is_evaluation:
        shown.append((tables.directions(run), notes.on_directions(run)))
    if run.has_robust_accuracy and (run.is_evaluation or run.settings.at):
        shown.append((tables.robust_accuracy(run), notes.on_robust_accuracy(run)))
    return shown


def _first_notes(run: Reported) -> list[str]:
    every = sentences(run, findings.NOTES)
    shown = [textwrap.shorten(one, _LONGEST_NOTE, placeholder=" …") for one in every[:_MOST_NOTES]]
    if len(every) > len(shown):
        shown.append(f"{len(every) - len(shown)} more are in the report.")
    return shown


def _section_text(section: Section) -> str:
    text = paragraphs([section.title, section.text])
    if section.table is None:
        return text
    return f"{text}\n{text_table(section.table)}".strip("\n")
