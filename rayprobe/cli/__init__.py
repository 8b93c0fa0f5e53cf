"""The command line. Commands import torch only when they run, so that `--help` is quick."""

import io
import sys
import warnings
from typing import Annotated, Any

import typer

import rayprobe
from rayprobe.cli import analyze, inspect, plugins, reports, tables
from rayprobe.cli.shared import Command, Group
from rayprobe.common.errors import RayprobeError, RayprobeWarning, printable
from rayprobe.common.flags import on_the_command_line

app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_SERIES = {"allow_extra_args": True}  # A shell turns --weights *.pt into several words.
app.command(cls=Command, context_settings=_SERIES)(analyze.stress)
app.command(cls=Command, context_settings=_SERIES)(analyze.evaluate)
app.command(cls=Command, context_settings=_SERIES)(analyze.analyze)
app.command(cls=Command)(inspect.verify)
app.command(cls=Command)(inspect.taps)
app.command(cls=Command)(reports.report)
app.command(cls=Command)(reports.compare)
app.command(cls=Command)(tables.table)
app.command(cls=Command)(tables.figure)
app.command(cls=Command)(tables.export)
app.add_typer(plugins.app, name="plugins")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rayprobe {rayprobe.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """How far along a ray a classifier flips, whether that is provably first, and where."""


def main() -> None:
    """A user's mistake exits with 2, one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal without ε.
    with warnings.catch_warnings(), on_the_command_line():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            if issubclass(category, RayprobeWarning):
                # A progress bar replaces sys.stderr, so that what is printed lands above it.
                typer.secho(f"Warning: {message}", file=sys.stderr, fg="yellow")
            else:
                usual(message, category, *rest, **named)

        warnings.showwarning = show
        warnings.simplefilter("default", RayprobeWarning)
        try:
            app(prog_name="rayprobe")
        except RayprobeError as error:
            typer.secho(printable(f"Error: {error}"), err=True, fg="red")
            sys.exit(2)
