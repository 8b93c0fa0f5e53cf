"""`rayprobe report` and `rayprobe compare`: commands on run folders."""

import re
from pathlib import Path
from typing import Annotated

import typer

import rayprobe
from rayprobe.cli.shared import RUNS
from rayprobe.errors import RayprobeError

# A direction's own options contain colons, but never a bare number after one.
_RAY = re.compile(r"(\d+)(?::(.+?))?(?::(\d+))?")


def _ray(text: str) -> tuple[int, str | None, int]:
    if not (match := _RAY.fullmatch(text.strip())):
        raise RayprobeError(
            f"--ray takes SAMPLE, SAMPLE:DIRECTION or SAMPLE:DIRECTION:DRAW, not {text!r}."
        )
    return int(match[1]), match[2], int(match[3] or 0)


def report(
    folder: Annotated[Path, typer.Argument(help="A run folder, finished or not.", metavar="DIR")],
    ray: Annotated[
        list[str] | None,
        typer.Option(
            help="Add a ray to the explorer, as 651, 651:mfgm or 651:gaussian:2. Repeat it.",
            metavar="RAY",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Default: report.html in the run folder.", metavar="FILE")
    ] = None,
) -> None:
    """Write a run's report again, and print its summary."""
    added = [_ray(text) for text in ray or ()]
    run = rayprobe.load(folder)
    path = run.report(out, added)
    typer.echo(f"{run.summary()}\n\nReport: {path}")


def compare(
    folders: Annotated[
        list[Path],
        typer.Argument(help="Run folders. The first is the baseline.", metavar="DIR DIR..."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help=f"The report's file, or a folder for it. Default: under {RUNS}/.", metavar="PATH"
        ),
    ] = None,
) -> None:
    """Compare runs of different models on the same inputs, ray by ray."""
    runs = [rayprobe.load(folder) for folder in folders]
    comparison = rayprobe.compare(*runs)
    if out is None or out.suffix.lower() not in (".html", ".htm"):
        name = rayprobe.digest(*(run.info["id"] for run in runs))[:8]
        out = (out or RUNS) / f"comparison-{name}.html"
    typer.echo(f"{comparison.summary()}\n\nReport: {comparison.report(out)}")
