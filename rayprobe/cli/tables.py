"""`rayprobe table`, `figure` and `export`: what a paper takes from runs."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rayprobe
from rayprobe.common.errors import RayprobeError
from rayprobe.common.wording import count

if TYPE_CHECKING:
    from rayprobe.report.subject import Reported


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    LATEX = "latex"


def echo_file(content: bytes) -> None:
    """With the terminal's own line ends."""
    typer.echo("\n".join(content.decode().splitlines()))


Folders = Annotated[
    list[Path], typer.Argument(help="Run folders, or folders of them.", metavar="DIR...")
]


def _runs_in(folders: list[Path]) -> "list[Reported]":
    from rayprobe.report.subject import Reported
    from rayprobe.results.reading import Results
    from rayprobe.results.series_folder import in_order

    stores = [store for folder in folders for store in in_order(folder.expanduser())]
    return [Reported(Results(store)) for store in stores]


def figure(folders: Folders) -> None:
    """Print a LaTeX figure of accuracy against the budget, or against the severity."""
    from rayprobe.report.latex_figures import as_latex

    echo_file(as_latex(_runs_in(folders)))


def table(
    folders: Folders,
    form: Annotated[
        Format, typer.Option("--format", help="text, csv or latex.", metavar="FORM")
    ] = Format.TEXT,
) -> None:
    """Print one table of robust accuracy for several models, norms and attacks."""
    from rayprobe.report import grids, papers
    from rayprobe.report.latex_tables import as_latex
    from rayprobe.results.spreadsheets import as_csv

    runs = _runs_in(folders)
    for run in runs:
        if not (run.record.attack or run.record.plan.certifies) or not run.budgets:
            raise RayprobeError(
                f"{run.results.store.folder} has no robust accuracy. `rayprobe evaluate` gives it."
            )
    grid = grids.of_models(runs)
    if form is Format.TEXT:
        typer.echo(papers.as_text(grid))
        return
    content = as_csv(grids.as_rows(grid)) if form is Format.CSV else as_latex(grid)
    echo_file(content)


def export(
    folder: Annotated[Path, typer.Argument(help="A run folder.", metavar="DIR")],
    at: Annotated[str, typer.Option(help="The budget, such as 0.5 or 8/255.", metavar="EPS")],
    to: Annotated[
        Path,
        typer.Option(help="A .npz file for arrays, or a folder for PNG files.", metavar="PATH"),
    ],
    quantise: Annotated[
        bool, typer.Option("--quantise", help="Keep arrays to 8 bits, as PNG files always are.")
    ] = False,
    full_budget: Annotated[
        bool,
        typer.Option(
            "--full-budget", help="Lengthen each change to the budget, so that it transfers better."
        ),
    ] = False,
) -> None:
    """Save the adversarial point of every input that is not robust at a budget."""
    from rayprobe.results.exports import export_points
    from rayprobe.schema.values import budget

    results = rayprobe.load(folder)._results
    selection = export_points(results, budget(at), to.expanduser(), quantise, full_budget)
    attacked = int(selection.table.attacked.sum())
    typer.echo(f"Wrote {count(attacked, 'adversarial point')} to {to}.")
    if full_budget:
        typer.echo("They are stretched past the points that were checked, and may not all flip.")
    if unchanged := len(selection.table) - attacked:
        typer.echo(
            f"It also holds {count(unchanged, 'unchanged input')} that the model already gets "
            "wrong, with `attacked` false."
        )
    if selection.lost:
        typer.echo(
            f"Left out {selection.lost:,} that do not flip within the budget once they are rounded "
            "to 8 bits."
        )
