"""`rayprobe analyze` and `rayprobe evaluate`."""

from typing import TYPE_CHECKING, Annotated

import typer

import rayprobe
from rayprobe.cli.shared import RUNS, ModelName, Plugin, option, with_flags
from rayprobe.cli.tables import Format
from rayprobe.common.errors import RayprobeError, printable
from rayprobe.schema import values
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
            "Exit with 1 if robust accuracy at any --at is below this share, such as 0.4, or is in "
            "doubt.",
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
    if fail_under is not None:
        _check(runs, fail_under, values.budgets(settings.at))


def _check(runs: "list[Run]", least_share: float, budgets: list[float]) -> None:
    """Exits with 1 unless every run is known to reach this robust accuracy at every budget."""
    from rayprobe.results.gate import reasons_to_fail

    has_failed = False
    for run in runs:
        if reasons := reasons_to_fail(run._results, least_share, budgets):
            name = run._results.record.model.name
            typer.echo(printable(f"{name} fails the check: {' '.join(reasons)}"), err=True)
            has_failed = True
    if has_failed:
        raise typer.Exit(1)


def _runs(
    settings: Settings, plugin: str, model: str | None, weights: list[str] | None, more: list[str]
) -> "list[Run]":
    from rayprobe.api.analysis import analyze_into
    from rayprobe.cli.checkpoint_files import checkpoints, is_pattern
    from rayprobe.cli.series import analyze_series, is_begun

    if more and not weights:
        raise RayprobeError(f"{more[0]!r} is no option, and belongs to none.")
    given = [*(weights or ()), *more]
    paths = checkpoints(given)
    try:
        if paths and (len(paths) > 1 or any(map(is_pattern, given)) or is_begun(settings)):
            return list(analyze_series(plugin, model, paths, settings, RUNS))
        return [analyze_into(rayprobe.load_model(plugin, model, *paths.values()), settings, RUNS)]
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept, and the same command carries on.", err=True)
        raise typer.Exit(130) from None


def _show(runs: "list[Run]", settings: Settings) -> None:
    from rayprobe.cli.series import PAGE, folder_of
    from rayprobe.report import grids, papers
    from rayprobe.store.folder import REPORT

    if len(runs) == 1:
        typer.echo(f"{runs[0].summary()}\n\nReport: {runs[0].folder / REPORT}")
        return
    if not runs[0]._results.directions:  # Without rays there is nothing to pair.
        typer.echo(papers.as_text(grids.of_models([run._reported for run in runs])))
        return
    # The page keeps its name as the series grows, so that no earlier one is left behind.
    if folder := folder_of(settings):
        page = folder / PAGE
    else:
        page = RUNS / f"comparison-{runs[0].folder.name}.html"
    comparison = rayprobe.compare(*runs)
    typer.echo(f"{comparison.summary()}\n\nReport: {comparison.report(page)}")


def _print_table(runs: "list[Run]", form: Format) -> None:
    from rayprobe.report import papers

    write = papers.models_as_csv if form is Format.CSV else papers.models_as_latex
    content = write([run._reported for run in runs])
    typer.echo("\n".join(content.decode().splitlines()))
    for run in runs:
        name = run._results.record.model.name
        for doubt in run.doubts:
            mark = "Warning" if doubt.may_flatter else "Note"
            typer.echo(printable(f"{mark}: {name}: {doubt.text}"), err=True)
