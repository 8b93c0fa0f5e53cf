"""`rayprobe table` and `rayprobe export`: what a paper takes from runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import rayprobe
from rayprobe.common.errors import RayprobeError, printable
from rayprobe.common.wording import count


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    LATEX = "latex"


def table(
    folders: Annotated[
        list[Path], typer.Argument(help="Run folders, or folders of them.", metavar="DIR...")
    ],
    form: Annotated[
        Format, typer.Option("--format", help="text, csv or latex.", metavar="FORM")
    ] = Format.TEXT,
) -> None:
    """Print one table of robust accuracy for several models, norms and attacks."""
    from rayprobe.report import grids, papers
    from rayprobe.report.latex import as_latex
    from rayprobe.results.spreadsheets import as_csv

    runs = [rayprobe.load(run)._reported for folder in folders for run in runs_in(folder)]
    for run in runs:
        if run.record.attack is None or not run.budgets:
            raise RayprobeError(
                f"{run.results.store.folder} has no robust accuracy. `rayprobe evaluate` gives it."
            )
    grid = grids.of_models(runs)
    if form is Format.TEXT:
        typer.echo(papers.as_text(grid))
        return
    content = as_csv(grids.as_rows(grid)) if form is Format.CSV else as_latex(grid)
    typer.echo("\n".join(content.decode().splitlines()))
