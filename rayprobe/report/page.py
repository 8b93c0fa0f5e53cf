"""Renders a page that needs no network."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from rayprobe.plugging.interfaces import Section
from rayprobe.report import tables
from rayprobe.report.explorer import explorer_data
from rayprobe.report.findings import Findings
from rayprobe.report.inputs import input_table
from rayprobe.report.units import direction_meaning

_MOST_BYTES = 7_300_000  # For the script and the chosen rays, so that a report can be mailed.
_MOST_FAULTS = 100


def render(template: str, figures: Mapping[str, go.Figure], **content: Any) -> bytes:
    loader = jinja2.PackageLoader("rayprobe.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals["asset"] = lambda name: loader.get_source(environment, name)[0]
    environment.filters["words"] = _with_code
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    plots = {name: json.loads(figure.to_json()) for name, figure in figures.items()}
    page = environment.get_template(template).render(plotly=get_plotlyjs(), plots=plots, **content)
    return page.encode(errors="backslashreplace")


def _with_code(text: str) -> Markup:
    """Escapes a sentence, and sets what stands between backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def run_page(
    findings: Findings,
    figures: Mapping[str, go.Figure],
    sections: Sequence[Section],
    added: Sequence[int],
) -> bytes:
    faults = findings.faults()
    results = findings.results
    return render(
        "run.html.jinja",
        figures,
        info=results.info,
        findings=findings,
        tables=tables,
        meanings={
            name: meaning for name in results.directions if (meaning := direction_meaning(name))
        },
        faults=faults.head(_MOST_FAULTS),
        more_faults=max(0, len(faults) - _MOST_FAULTS),
        sections=sections,
        explorer=explorer_data(results, added, _MOST_BYTES - len(get_plotlyjs())),
        inputs=input_table(results),
    )
