"""Renders a page that needs no network, and the same content as text."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from rayprobe.interfaces import Section
from rayprobe.report.explorer import explorer_data
from rayprobe.report.findings import Findings
from rayprobe.results.rows import Results

_WIDTH = 100
_MOST_FAULTS = 100


def render(template: str, figures: Mapping[str, go.Figure], **content: Any) -> bytes:
    loader = jinja2.PackageLoader("rayprobe.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals["asset"] = lambda name: loader.get_source(environment, name)[0]
    plots = {name: json.loads(figure.to_json()) for name, figure in figures.items()}
    page = environment.get_template(template).render(plotly=get_plotlyjs(), plots=plots, **content)
    return page.encode(errors="backslashreplace")


def run_page(
    results: Results,
    findings: Findings,
    figures: Mapping[str, go.Figure],
    sections: Sequence[Section],
    added: Sequence[int],
) -> bytes:
    faults = findings.faults()
    return render(
        "run.html.jinja",
        figures,
        info=results.info,
        findings=findings,
        faults=faults.head(_MOST_FAULTS),
        more_faults=max(0, len(faults) - _MOST_FAULTS),
        sections=sections,
        explorer=explorer_data(results, added),
    )


def bullets(sentences: Iterable[str]) -> str:
    wrapper = textwrap.TextWrapper(
        _WIDTH, "- ", "  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, sentences))


def text_table(table: pd.DataFrame) -> str:
    """The first column to the left, the rest to the right."""
    rows = [list(map(str, row)) for row in (list(table.columns), *table.to_numpy(object).tolist())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
        if row
    )


def run_text(results: Results, findings: Findings, sections: Sequence[Section]) -> str:
    model = results.info["model"]
    blocks = [
        "\n".join([model["name"], *model["notes"]]),
        findings.partial() or "",
        text_table(findings.directions()),
        bullets([*findings.brief(), *findings.checks()]),
    ]
    for section in sections:
        table = "" if section.table is None else text_table(section.table)
        blocks.append(
            "\n".join(filter(None, [section.title, textwrap.fill(section.text, _WIDTH), table]))
        )
    return "\n\n".join(filter(None, blocks))
