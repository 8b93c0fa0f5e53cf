"""`rayprobe analyze`, `evaluate` and `stress`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from rayprobe.cli.shared import Plugin, option, with_flags
from rayprobe.cli.tables import Format
from rayprobe.common.errors import RayprobeError
from rayprobe.schema.settings import Evaluation, Preset, Settings, Stress

Models = Annotated[
    list[str] | None,
    option(
        "Model",
        "The plugin's model, such as resnet18 or file.py:factory. Several are ranked.",
        "--model",
        metavar="NAME",
    ),
]
Checkpoints = Annotated[
    list[str] | None,
    option(
        "Model",
        "A checkpoint to load, or one for each model. Several for one model, or a pattern, are a "
        "series.",
        "--weights",
        metavar="PATH",
    ),
]
FailUnder = Annotated[
    float | None,
    option(
        "Result",
        "Exit with 1 if accuracy at any budget or severity is below this share, such as 0.4, or is "
        "in doubt.",
        metavar="SHARE",
    ),
]
Form = Annotated[
    Format,
    option(
        "Result",
        "Print the summary as text, or the table alone as csv or latex. The run folder gets both.",
        "--format",
        metavar="FORM",
    ),
]


@dataclass(frozen=True)
class Request:
    """What a command takes beside the settings of its runs.

    Attributes:
        more_weights: A shell turns --weights *.pt into several words, of which these are the rest.
    """

    plugin: str
    models: list[str] | None
    weights: list[str] | None
    more_weights: list[str]
    form: Format = Format.TEXT
    fail_under: float | None = None


@with_flags(Settings)
def analyze(
    settings: Settings,
    context: typer.Context,
    plugin: Plugin,
    model: Models = None,
    weights: Checkpoints = None,
) -> None:
    """Follow rays through a model, and write a run folder with a report.

    After an interruption, the same command carries on. A model plugin may change the defaults.
    """
    _carry_out(Request(plugin, model, weights, context.args), settings.as_settings())


@with_flags(Evaluation)
def evaluate(
    settings: Evaluation,
    context: typer.Context,
    plugin: Plugin,
    model: Models = None,
    weights: Checkpoints = None,
    fail_under: FailUnder = None,
    form: Form = Format.TEXT,
) -> None:
    """Measure robust accuracy at every budget, with an adversarial point for each that falls.

    It writes an ordinary run folder, and after an interruption the same command carries on.
    """
    if fail_under is not None and not settings.at:
        raise RayprobeError("--fail-under needs a budget --at.")
    _carry_out(
        Request(plugin, model, weights, context.args, form, fail_under), settings.as_settings()
    )


@with_flags(Stress)
def stress(
    settings: Stress,
    context: typer.Context,
    plugin: Plugin,
    model: Models = None,
    weights: Checkpoints = None,
    fail_under: FailUnder = None,
    form: Form = Format.TEXT,
) -> None:
    """Find where each input breaks under blur, JPEG, rotation and noise, or as each column moves.

    It writes an ordinary run folder, and after an interruption the same command carries on.
    """
    _carry_out(
        Request(plugin, model, weights, context.args, form, fail_under), settings.as_settings()
    )


def _carry_out(request: Request, settings: Preset) -> None:
    if request.fail_under is not None and not 0 <= request.fail_under <= 1:
        raise RayprobeError("--fail-under takes a share from 0 to 1.")
    from rayprobe.cli import outcome  # It imports torch, which `--help` must not wait for.

    try:
        field = outcome.runs_for(request, settings)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished work is kept, and the same command carries on.", err=True)
        raise typer.Exit(130) from None
    outcome.show(field, settings, request.form)
    if request.fail_under is not None:
        outcome.check(field, settings, request.fail_under)
