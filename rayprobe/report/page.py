"""Renders a page that needs no network."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from rayprobe.plugging.interfaces import Section
from rayprobe.report import corruptions, findings, notable, notes, tables
from rayprobe.report.explorer import explorer_data
from rayprobe.report.figures import figures
from rayprobe.report.findings.names import with_searches_marked
from rayprobe.report.findings.robustness import LEAST_IN_A_CLASS
from rayprobe.report.inputs import input_table
from rayprobe.report.layer_figures import MOST_DIRECTIONS
from rayprobe.report.style import MOST_CLASSES
from rayprobe.report.subject import Reported
from rayprobe.report.units import meanings_of
from rayprobe.results.doubts import doubts_in_words

_MOST_BYTES = 7_300_000  # For the script and the chosen rays, so that a report can be mailed.
_MOST_FAULTS = 100


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("rayprobe.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.globals["asset"] = lambda name: loader.get_source(environment, name)[0]
    environment.filters["words"] = _with_code
    environment.filters["searches_marked"] = with_searches_marked
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def render(template: str, drawn: Mapping[str, go.Figure], **content: Any) -> bytes:
    plots = {name: json.loads(figure.to_json()) for name, figure in drawn.items()}
    page = (
        _environment().get_template(template).render(plotly=get_plotlyjs(), plots=plots, **content)
    )
    return page.encode(errors="backslashreplace")


def _with_code(text: str) -> Markup:
    """Escapes a sentence, and sets what stands between backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def run_page(
    run: Reported,
    sections: Sequence[Section],
    added: Sequence[int],
    template: str = "run.html.jinja",
) -> bytes:
    """`added` are the rows of more rays for the explorer."""
    results = run.results
    fragile = notable.most_fragile(run)
    suspect = notable.most_suspect(run)
    fragile_rays = list(fragile.rays.values()) if fragile else []
    return render(
        template,
        figures(run),
        run=run,
        say=partial(findings.sentences, run),
        findings=findings,
        tables=tables,
        corruptions=corruptions,
        notes=notes,
        doubts=doubts_in_words(results),
        meanings=meanings_of(results.directions),
        faults=run.faults.head(_MOST_FAULTS),
        more_faults=max(0, len(run.faults) - _MOST_FAULTS),
        fragile=fragile,
        suspect=suspect,
        notable=notable.for_the_script(run, fragile, suspect),
        sections=sections,
        least_in_a_class=LEAST_IN_A_CLASS,
        most_classes=MOST_CLASSES,
        most_directions=MOST_DIRECTIONS,
        explorer=explorer_data(results, added, fragile_rays, _MOST_BYTES - len(get_plotlyjs())),
        inputs=input_table(results),
    )


def explorer_page(run: Reported, added: Sequence[int]) -> bytes:
    return run_page(run, sections=[], added=added, template="explorer.html.jinja")
