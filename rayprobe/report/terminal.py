"""A run's summary, on one screen."""

import textwrap
from collections.abc import Iterable, Sequence

import pandas as pd

from rayprobe.common.errors import printable
from rayprobe.plugging.interfaces import Section
from rayprobe.report import tables
from rayprobe.report.findings import Findings

_WIDTH = 100
_MOST_FINDINGS = 5
_MOST_WARNINGS = 4
_LONGEST_WARNING = 380


def bullets(sentences: Iterable[str], mark: str = "- ") -> str:
    wrapper = textwrap.TextWrapper(
        _WIDTH, mark, "  " * bool(mark), break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(printable(sentence)) for sentence in sentences)


def text_table(table: pd.DataFrame) -> str:
    """The first column to the left, the rest to the right."""
    rows = [
        [printable(str(cell)) for cell in row]
        for row in (list(table.columns), *table.to_numpy(object).tolist())
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
        if row
    )


def _brief(findings: Findings) -> list[str]:
    if findings.is_evaluation:
        found = [findings.nearest(), findings.weakest(), findings.bound()]
    else:
        found = [
            findings.accuracy(),
            findings.nearest(),
            findings.weakest(),
            " ".join(findings.guarantees()),
            *findings.layers.sentences()[:1],
            *findings.left_out(),
        ]
    return [sentence for sentence in found if sentence][:_MOST_FINDINGS]


def run_text(findings: Findings, sections: Sequence[Section]) -> str:
    model = findings.info["model"]
    warnings = findings.warnings()
    shown = [
        textwrap.shorten(warning, _LONGEST_WARNING, placeholder=" …")
        for warning in warnings[:_MOST_WARNINGS]
    ]
    shown += [f"{len(warnings) - len(shown)} more are in the report."] * (
        len(warnings) > len(shown)
    )
    measured = [tables.directions(findings)] * (not findings.is_evaluation)
    measured += [tables.robust_accuracy(findings)] * bool(
        findings.is_evaluation or findings.info["settings"]["at"]
    )
    blocks = [
        bullets(findings.alarms(), "Warning: "),
        bullets([model["name"], *model["notes"], findings.units.definition()], ""),
        *map(text_table, measured),
        bullets(_brief(findings)),
        bullets(shown, "Warning: "),
    ]
    for section in (section for section in sections if section.in_summary):
        table = "" if section.table is None else text_table(section.table)
        blocks.append(
            "\n".join(filter(None, [bullets([section.title, section.text], "").strip(), table]))
        )
    return "\n\n".join(filter(None, blocks))
