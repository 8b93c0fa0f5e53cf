"""`rayprobe report`, `export` and `compare`: commands on run folders."""

import re
from pathlib import Path
from typing import Annotated

import typer

import rayprobe
from rayprobe.cli.shared import RUNS
from rayprobe.cli.tables import Format, echo_file
from rayprobe.common.errors import RayprobeError

# A direction's own options contain colons, but never a bare number after one.
_RAY = re.compile(r"(\d+)(?::(.+?))?(?::(\d+))?")


NoInputs = Annotated[
    bool,
    typer.Option("--no-inputs", help="Leave out every picture, feature value and name of a file."),
]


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
    fragile: Annotated[
        int | None,
        typer.Option(
            help="Add the rays of this many of the most fragile inputs.", metavar="N", min=1
        ),
    ] = None,
    of_class: Annotated[
        str | None,
        typer.Option(
            "--class",
            help="Add the most fragile inputs of this class: ten, or --fragile.",
            metavar="CLASS",
        ),
    ] = None,
    reset_rays: Annotated[
        bool, typer.Option("--reset-rays", help="Remove the rays that were added before.")
    ] = False,
    no_inputs: NoInputs = False,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Where to write it. Default: report.html in the run folder.", metavar="FILE"
        ),
    ] = None,
) -> None:
    """Write a run's report again, and print its summary."""
    from rayprobe.report import files

    added = [_ray(text) for text in ray or ()]
    run = rayprobe.load(folder)
    files.mend(run._reported)
    path = run.report(
        out, added, fragile=fragile, of_class=of_class, reset_rays=reset_rays, inputs=not no_inputs
    )
    if no_inputs:
        typer.echo(f"Report, with none of the inputs: {path}")
    else:
        typer.echo(f"{run.summary()}\n\nReport: {path}")


def compare(
    folders: Annotated[
        list[Path],
        typer.Argument(
            help="Run folders, or the folder of a series. The baseline is the first, or a series' "
            "last step.",
            metavar="DIR DIR...",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help=f"The report's file, or a folder for it. Default: under {RUNS}/.", metavar="PATH"
        ),
    ] = None,
    form: Annotated[
        Format,
        typer.Option(
            "--format", help="text; or the leaderboard alone, as csv or latex.", metavar="FORM"
        ),
    ] = Format.TEXT,
    no_inputs: NoInputs = False,
) -> None:
    """Rank runs of different models on the same inputs, and compare them ray by ray."""
    comparison = rayprobe.compare(*folders)
    if form is not Format.TEXT:
        echo_file(comparison._as_file(is_csv=form is Format.CSV))
        return
    if out is None or out.suffix.lower() not in (".html", ".htm"):
        ids = [run.record.id for run in comparison._board.runs.values()]
        out = (out or RUNS) / f"comparison-{rayprobe.digest(*ids)[:8]}.html"
    typer.echo(f"{comparison.summary()}\n\nReport: {comparison.report(out, inputs=not no_inputs)}")
