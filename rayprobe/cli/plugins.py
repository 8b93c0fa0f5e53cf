"""`rayprobe plugins`: list, scaffold and check. Only `check` imports torch."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from textwrap import fill
from typing import Annotated

import typer

from rayprobe.cli.shared import Command, Group
from rayprobe.plugging import registry
from rayprobe.scaffold import PluginKind, write_plugin

app = typer.Typer(cls=Group, help="List, write and check plugins.")

_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_plugins()


@app.command("list", cls=Command)
def list_plugins() -> None:
    """Show what each installed plugin offers, with its distribution and version."""
    for plugin in registry.plugins():
        name = typer.style(plugin.name, bold=True)
        typer.echo(f"{name} ({plugin.distribution} {plugin.version})")
        if plugin.failure:
            typer.secho(f"  failed to load: {plugin.failure}", fg="red")
        elif not any(plugin.offers.values()):
            typer.echo("  offers nothing")
        for kind in registry.KINDS:
            if offers := plugin.offers.get(kind):
                typer.echo(_hanging(f"  {kind}s: ".ljust(14), ", ".join(map(str, offers))))


@app.command(cls=Command)
def new(
    name: Annotated[str, typer.Argument(help="Of the folder, the package and what it offers.")],
    kind: Annotated[
        PluginKind, typer.Option(help="What the plugin offers.")
    ] = PluginKind.DIRECTION,
) -> None:
    """Write a small, working plugin in a new folder."""
    source = write_plugin(name, kind, Path())
    typer.echo(f"Wrote a {kind} plugin. Its code is in {source}. Next:")
    typer.echo(f"  pip install -e ./{name}\n  rayprobe plugins check {name}")


@app.command(cls=Command)
def check(
    name: Annotated[
        str, typer.Argument(help="A plugin, or one offer as NAME or NAME:key=value,key=value.")
    ],
    kind: Annotated[
        str | None, typer.Option(help=f"Check only one kind: {', '.join(registry.KINDS)}.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The name to give a model plugin.")] = None,
    weights: Annotated[
        Path | None, typer.Option(help="The checkpoint to give a model plugin.")
    ] = None,
    on: Annotated[
        str | None,
        typer.Option(help="Try directions on this model plugin, with --model and --weights."),
    ] = None,
) -> None:
    """Run the conformance checks. Exits with 1 if any fails."""
    from rayprobe.testing import run_checks

    if on is None:
        outcomes = run_checks(name, kind, model=model, weights=weights)
    else:
        from rayprobe.plugging.models import load_model

        outcomes = run_checks(name, kind, on=load_model(on, model, weights))
    for title, of_offer in groupby(outcomes, lambda each: f"{each.kind} {each.name}"):
        typer.secho(title, bold=True)
        for (status, message), alike in groupby(of_offer, lambda each: (each.status, each.message)):
            checks = ", ".join(outcome.check for outcome in alike)
            typer.secho(_hanging(f"  {status:8}", checks), fg=_COLOURS[status])
            if message:
                typer.echo(_hanging(" " * 12, message))
    counts = Counter(outcome.status for outcome in outcomes)
    typer.echo(
        ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
    )
    if counts["failed"]:
        raise typer.Exit(1)


def _hanging(head: str, text: str) -> str:
    return fill(
        text,
        width=100,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
