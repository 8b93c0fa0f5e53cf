"""Makes the runs that a command asks for, prints them, and holds them to the gate."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from rayprobe.api.analysis import analyze_into
from rayprobe.api.comparison import ranked
from rayprobe.api.run import Run
from rayprobe.api.several import Field, Loader, distinct, run_each
from rayprobe.cli.checkpoint_files import checkpoints, is_pattern
from rayprobe.cli.series import PAGE, analyze_series, folder_of, is_begun
from rayprobe.cli.shared import RUNS
from rayprobe.cli.tables import Format, echo_file
from rayprobe.common.errors import RayprobeError, printable
from rayprobe.plugging.interfaces import Model, digest
from rayprobe.plugging.models import load_model
from rayprobe.report import papers
from rayprobe.results.gate import reasons_to_fail
from rayprobe.runs.execution.executors import Executor
from rayprobe.schema import values
from rayprobe.schema.settings import Preset
from rayprobe.store.folder import REPORT

if TYPE_CHECKING:
    from rayprobe.cli.analyze import Request


def runs_for(request: "Request", settings: Preset) -> Field:
    if request.more_weights and not request.weights:
        raise RayprobeError(f"{request.more_weights[0]!r} is no option, and belongs to none.")
    given = [*(request.weights or ()), *request.more_weights]
    models = request.models or []
    if len(models) > 1:
        return run_each(_loaders(request.plugin, models, given), settings, _run_one)

    name = models[0] if models else None
    paths = checkpoints(given)
    if paths and (len(paths) > 1 or any(map(is_pattern, given)) or is_begun(settings)):
        runs = list(analyze_series(request.plugin, name, paths, settings, RUNS))
    else:
        runs = [analyze_into(load_model(request.plugin, name, *paths.values()), settings, RUNS)]
    return Field({run._results.record.model.name: run for run in runs})


def _run_one(model: Model, settings: Preset, executor: Executor) -> Run:
    return analyze_into(model, settings, RUNS, executor)


def _loaders(plugin: str, models: list[str], weights: list[str]) -> dict[str, Loader]:
    if weights and len(weights) != len(models):
        raise RayprobeError(
            f"For {len(models)} models, give one --weights each, in their order, or none."
        )
    titles = [model.rpartition(":")[2] if ".py:" in model else model for model in models]
    if len(set(titles)) < len(set(models)):
        titles = [Path(model).name for model in models]
    if weights and len(set(titles)) < len(titles):
        titles = [f"{title} {Path(path).stem}" for title, path in zip(titles, weights, strict=True)]
    own_weights: list[str | None] = [*weights] or [None for _ in models]
    loaders = zip(distinct(titles), models, own_weights, strict=True)
    return {title: partial(load_model, plugin, model, path) for title, model, path in loaders}


def show(field: Field, settings: Preset, form: Format) -> None:
    runs = list(field.runs.values())
    if len(runs) == 1 and not field.failures:
        _show_one(runs[0], form)
        return
    comparison = ranked(field)
    # The page keeps its name as a series grows, so that no earlier one is left behind.
    if folder := folder_of(settings):
        page = comparison.save(folder, PAGE if comparison.is_series else None)
    else:
        page = comparison.save(RUNS / f"comparison-{digest(*(run.folder for run in runs))[:8]}")
    if form is Format.TEXT:
        typer.echo(f"{comparison.summary()}\n\nReport: {page}")
        return
    if comparison.is_series and settings.command == "evaluate":
        _print_table(runs, form)
    else:
        echo_file(comparison._as_file(is_csv=form is Format.CSV))


def _show_one(run: Run, form: Format) -> None:
    if form is Format.TEXT:
        typer.echo(f"{run.summary()}\n\nReport: {run.folder / REPORT}")
    else:
        _print_table([run], form)


def _print_table(runs: list[Run], form: Format) -> None:
    write = papers.models_as_csv if form is Format.CSV else papers.models_as_latex
    echo_file(write([run._reported for run in runs]))
    for run in runs:
        name = run._results.record.model.name
        for doubt in run.doubts:
            mark = "Warning" if doubt.may_flatter else "Note"
            typer.echo(printable(f"{mark}: {name}: {doubt.text}"), err=True)


def check(field: Field, settings: Preset, least_share: float) -> None:
    """Exits with 1 unless every model is known to reach this share, at this command's budgets."""
    budgets = [] if settings.at is None else values.budgets(settings.at)
    failures = dict(field.failures)
    for name, run in field.runs.items():
        if reasons := reasons_to_fail(run._results, least_share, budgets):
            failures[name] = " ".join(reasons)
    for name, reason in failures.items():
        typer.echo(printable(f"{name} fails the check: {reason}"), err=True)
    if failures:
        raise typer.Exit(1)
