"""`rayprobe analyze`."""

import typer

import rayprobe
from rayprobe.cli.shared import RUNS, ModelName, Plugin, Weights, with_flags
from rayprobe.runs.settings import Settings


@with_flags(Settings)
def analyze(
    settings: Settings, plugin: Plugin, model: ModelName = None, weights: Weights = None
) -> None:
    """Follow rays through a model, and write a run folder with a report.

    After an interruption, the same command carries on. A model plugin may change the defaults.
    """
    from rayprobe.analysis import analyze_into
    from rayprobe.results.store import REPORT

    try:
        run = analyze_into(rayprobe.load_model(plugin, model, weights), settings, RUNS)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept, and the same command carries on.", err=True)
        raise typer.Exit(130) from None
    typer.echo(f"{run.summary()}\n\nReport: {run.folder / REPORT}")
