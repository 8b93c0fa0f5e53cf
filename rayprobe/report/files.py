"""The tables and texts in a run's folder. They follow from its stages, so they can be rebuilt."""

from rayprobe.common.errors import warn
from rayprobe.common.faults import PassingFault
from rayprobe.report import latex_figures, methods, papers
from rayprobe.report.latex import as_file
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.spreadsheets import as_csv
from rayprobe.results.tables import named_table
from rayprobe.store.folder import TABLE, Store

_INPUTS = "inputs.csv"
_GROWTH = "growth.csv"
_BREAKING_POINTS = "breaking_points.csv"
_SEVERITIES = ("corruption_accuracy.csv", "corruption_accuracy.tex")
_FIGURE = "figure.tex"
_METHODS = {
    "methods.txt": methods.as_text,
    "methods.tex": methods.as_latex,
    "references.bib": methods.bibtex,
}
NAMES = (TABLE, _INPUTS, _GROWTH, _BREAKING_POINTS, _FIGURE, *_SEVERITIES, *_METHODS, *papers.FILES)
"""Of all that a run may have."""


def of_run(run: Reported) -> dict[str, bytes]:
    """By name, the content of those that this run has."""
    results = run.results
    files = {TABLE: as_csv(results.rays)}
    files[_INPUTS] = as_csv(named_table(results, run.statistics, "inputs"))
    if results.record.plan.growth is not None:
        files[_GROWTH] = as_csv(named_table(results, run.statistics, "growth"))
    if robustness.has_robust_accuracy(results) and (run.is_evaluation or run.settings.at):
        files |= papers.files_of(run)
    if results.curves:
        files[_SEVERITIES[0]] = papers.models_as_csv([run])
        files[_SEVERITIES[1]] = papers.models_as_latex([run])
    if results.curves and results.directions:
        files[_BREAKING_POINTS] = as_csv(named_table(results, run.statistics, "breaking_points"))
    if latex_figures.has_figure(run):
        files[_FIGURE] = latex_figures.as_latex([run])
    return files | {name: as_file([text_of(run)]) for name, text_of in _METHODS.items()}


def mend(run: Reported) -> None:
    """Writes again those that were cut off, as by a copy that stopped halfway."""
    store = run.results.store
    for name, content in of_run(run).items():
        if (store.folder / name).is_file():
            _mend(store, name, content)


def _mend(store: Store, name: str, whole: bytes) -> None:
    """Only a file that is a beginning of its table is touched, so that a user's edits stay."""
    path = store.folder / name
    present = path.read_bytes()
    if present == whole or not whole.startswith(present):
        return
    try:
        store.write(name, whole)
    except PassingFault as fault:
        warn(f"{path} is cut off. {fault}")
    else:
        warn(f"{path} was cut off, and is written again.")
