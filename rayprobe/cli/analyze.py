"""`rayprobe analyze`."""

from pathlib import Path
from typing import Annotated

import typer

import rayprobe
from rayprobe.cli.shared import RUNS, DataPath, ModelName, Plugin, Weights, option
from rayprobe.errors import RayprobeError


def analyze(
    plugin: Plugin,
    model: ModelName = None,
    weights: Weights = None,
    data: DataPath = None,
    class_map: Annotated[
        Path | None,
        option("Data", "JSON from the data's class names to the model's classes.", metavar="FILE"),
    ] = None,
    restrict_classes: Annotated[
        bool, option("Data", "Keep only the logits of the data's classes.", "--restrict-classes")
    ] = False,
    samples: Annotated[
        str | None,
        option("Data", "Inputs to draw. Default: 500, or 50 for a large model.", metavar="N|all"),
    ] = None,
    per_class: Annotated[
        int | None, option("Data", "Draw this many of each class.", metavar="N")
    ] = None,
    indices: Annotated[str | None, option("Data", "Take these inputs.", metavar="3,17")] = None,
    direction: Annotated[
        list[str] | None,
        option(
            "Rays",
            "Repeat it for several; options follow a colon, as in deepfool:steps=20. Default: mfgm "
            "and gaussian.",
            metavar="NAME",
        ),
    ] = None,
    draws: Annotated[
        int, option("Rays", "Rays per input for each random direction. Default: 1.", metavar="N")
    ] = 1,
    eps_max: Annotated[
        str | None,
        option("Rays", "Where rays end. Default: found for each direction.", metavar="X|auto"),
    ] = None,
    clip: Annotated[
        bool, option("Rays", "Hold rays and attacks to the model's input range.", "--clip")
    ] = False,
    all_crossings: Annotated[
        bool, option("Rays", "Prove every crossing, and not only the first.", "--all-crossings")
    ] = False,
    budget: Annotated[
        int | None,
        option("Rays", "Cells that a proof may spend on each crossing. Default: 500.", metavar="N"),
    ] = None,
    isotropic: Annotated[
        str,
        option(
            "Rays",
            "What bounds the nearest boundary: deepfool (the default), ddn, best or none.",
            metavar="NAME",
        ),
    ] = "deepfool",
    require_exact: Annotated[
        bool, option("Rays", "Refuse a model that is not piecewise linear.", "--require-exact")
    ] = False,
    probe: Annotated[
        str,
        option(
            "Probes",
            "logistic, logit, knn or none. Default: logistic for up to 20 classes with labels, "
            "otherwise logit.",
            metavar="NAME",
        ),
    ] = "auto",
    probe_data: Annotated[
        Path | None,
        option(
            "Probes",
            "Where to fit probes. Default: the training split, or inputs that are not analysed.",
            metavar="PATH",
        ),
    ] = None,
    probe_samples: Annotated[
        int | None,
        option(
            "Probes",
            "The most inputs to fit on. Default: 5,000, or 2,000 for a large model.",
            metavar="N",
        ),
    ] = None,
    tap: Annotated[
        list[str] | None,
        option("Probes", "A layer from `rayprobe taps`, or a pattern. Repeat it.", metavar="NAME"),
    ] = None,
    features: Annotated[
        str | None,
        option(
            "Probes", "What probes read of a layer: pool (the default) or flatten.", metavar="NAME"
        ),
    ] = None,
    seed: Annotated[int, option("Running", "Default: 0.", metavar="N")] = 0,
    device: Annotated[str | None, option("Running", "cpu, cuda or mps.", metavar="D")] = None,
    batch_size: Annotated[
        int | None, option("Running", "Default: from the size of the layers.", metavar="N")
    ] = None,
    workers: Annotated[
        int | None, option("Running", "Start a local Dask cluster.", metavar="N")
    ] = None,
    scheduler: Annotated[
        str | None, option("Running", "Join a Dask cluster.", metavar="ADDRESS")
    ] = None,
    out: Annotated[
        Path | None,
        option(
            "Running",
            f"The run folder. Default: under {RUNS}/, named by the settings.",
            metavar="DIR",
        ),
    ] = None,
    quiet: Annotated[bool, option("Running", "Show no progress bars.", "--quiet")] = False,
) -> None:
    """Follow rays through a model, and write a run folder with a report.

    After an interruption, the same command carries on. A model plugin may change the defaults.
    """
    from rayprobe.analysis import analyze_into
    from rayprobe.rays.proof import DEFAULT_BUDGET
    from rayprobe.results.store import REPORT
    from rayprobe.runs.settings import Settings

    settings = Settings(
        data=data,
        probe_data=probe_data,
        class_map=class_map,
        restrict_classes=restrict_classes,
        samples=int(samples) if samples and samples.isdecimal() else samples,
        per_class=per_class,
        indices=None if indices is None else _indices(indices),
        directions=direction or None,
        draws=draws,
        probe=probe,
        features=features,
        taps=tap or None,
        probe_samples=probe_samples,
        eps_max=_number(eps_max),
        clip=clip,
        all_crossings=all_crossings,
        budget=DEFAULT_BUDGET if budget is None else budget,
        isotropic=isotropic,
        require_exact=require_exact,
        seed=seed,
        device=device,
        batch_size=batch_size,
        workers=workers,
        scheduler=scheduler,
        progress=not quiet,
    )
    try:
        loaded = rayprobe.load_model(plugin, model, weights)
        run = analyze_into(loaded, settings, lambda name: out.expanduser() if out else RUNS / name)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept, and the same command carries on.", err=True)
        raise typer.Exit(130) from None
    typer.echo(f"{run.summary()}\n\nReport: {run.folder / REPORT}")


def _indices(text: str) -> list[int]:
    try:
        return [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise RayprobeError(f"--indices takes whole numbers, such as 3,17, not {text!r}.") from None


def _number(text: str | None) -> float | str | None:
    """Anything else is passed on, to be judged with the other settings."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
