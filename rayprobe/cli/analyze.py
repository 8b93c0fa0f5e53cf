"""`rayprobe analyze` and `rayprobe evaluate`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rayprobe
from rayprobe.cli.shared import RUNS, ModelName, Plugin, option, with_flags
from rayprobe.common.errors import RayprobeError
from rayprobe.schema.settings import Evaluation, Settings

if TYPE_CHECKING:
    from rayprobe.api.run import Run

Checkpoints = Annotated[
    list[str] | None,
    option(
        "Model",
        "A checkpoint to load. Several, or a pattern, are analysed as a series and compared.",
        "--weights",
        metavar="PATH",
    ),
]


class Format(StrEnum):
    TEXT = "text"
    CSV = "csv"
    LATEX = "latex"


@with_flags(Settings)
def analyze(
    settings: Settings,
    context: typer.Context,
    plugin: Plugin,
    model: ModelName = None,
    weights: Checkpoints = None,
) -> None:
    """Follow rays through a model, and write a run folder with a report.

    After an interruption, the same command carries on. A model plugin may change the defaults.
    """
    _show(_runs(settings, plugin, model, weights, context.args), settings)


@with_flags(Evaluation)
def evaluate(
    settings: Evaluation,
    context: typer.Context,
    plugin: Plugin,
    model: ModelName = None,
    weights: Checkpoints = None,
    fail_under: Annotated[
        float | None,
        option(
            "Result",
            "Exit with 1 if robust accuracy at any --at is below this share, such as 0.4.",
            metavar="SHARE",
        ),
    ] = None,
    form: Annotated[
        Format,
        option(
            "Result",
            "Print the summary as text, or the table alone as csv or latex. The run folder gets "
            "both tables.",
            "--format",
            metavar="FORM",
        ),
    ] = Format.TEXT,
) -> None:
    """Measure robust accuracy at every budget, with an adversarial point for each input that falls.

    It writes an ordinary run folder, and after an interruption the same command carries on.
    """
    if fail_under is not None and not (settings.at and 0 <= fail_under <= 1):
        raise RayprobeError("--fail-under takes a share from 0 to 1, and needs a budget --at.")
    runs = _runs(settings.as_settings(), plugin, model, weights, context.args)
    if form is Format.TEXT:
        _show(runs, settings.as_settings())
    else:
        _print_table(runs, form)
    for run in runs if fail_under is not None else ():
        worst = run.table("robust_accuracy").iloc[-1]
        if not worst.accuracy >= fail_under or not worst.correct:
            typer.echo(
                f"{run.info['model']['name']}: {worst.robust} of {worst.n} inputs are robust at ε "
                f"= {worst.eps:.4g}, which is under {fail_under:g}.",
                err=True,
            )
            raise typer.Exit(1)


def _runs(
    settings: Settings, plugin: str, model: str | None, weights: list[str] | None, more: list[str]
) -> "list[Run]":
    from rayprobe.api.analysis import analyze_into
    from rayprobe.cli.series import analyze_series, checkpoints

    if more and not weights:
        raise RayprobeError(f"{more[0]!r} is no option, and belongs to none.")
    paths = checkpoints([*(weights or ()), *more])
    try:
        if len(paths) > 1:
            return list(analyze_series(plugin, model, paths, settings, RUNS))
        return [analyze_into(rayprobe.load_model(plugin, model, *paths), settings, RUNS)]
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept, and the same command carries on.", err=True)
        raise typer.Exit(130) from None


def _show(runs: "list[Run]", settings: Settings) -> None:
    from rayprobe.cli.reports import show_comparison
    from rayprobe.store.folder import REPORT

    if len(runs) > 1:
        show_comparison(runs, Path(settings.out).expanduser() if settings.out else None)
    else:
        typer.echo(f"{runs[0].summary()}\n\nReport: {runs[0].folder / REPORT}")


def _print_table(runs: "list[Run]", form: Format) -> None:
    from rayprobe.report.tables import ROBUST_FILES, robust_series
    from rayprobe.results.robustness import masking_signs

    if len(runs) == 1:
        content = (runs[0].folder / ROBUST_FILES[form]).read_bytes()
    else:
        # Without --at, each run would choose budgets of its own.
        at = runs[-1].table("robust_accuracy").eps
        content = robust_series(
            {run._results: run.table("robust_accuracy", at) for run in runs}, form
        )
    typer.echo("\n".join(content.decode().splitlines()))
    for run in runs:
        if signs := masking_signs(run._results):
            typer.echo(
                f"Warning: The figures for {run.info['model']['name']} are probably too high: its "
                f"gradients look masked ({'; '.join(signs)}).",
                err=True,
            )
