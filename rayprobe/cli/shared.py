"""Options that several commands take."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from rayprobe.schema.options import Option

RUNS = Path("rayprobe-runs")


def _without_types_on_switches(parameters: list[Any]) -> list[Any]:
    """Typer would show `<bool>` beside each, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_on_switches(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_on_switches(super().get_params(ctx))


def option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(
        *names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def _help(declared: Option, default: Any) -> str:
    sentences = [declared.help]
    if declared.repeats:
        sentences.append("Repeatable.")
    is_on_or_off = any("/" in flag for flag in declared.flags or ())
    if is_on_or_off:
        sentences.append("Default: yes." if default else "Default: no.")
    elif declared.metavar and default is not None:
        sentences.append(f"Default: {default}.")
    return " ".join(sentences)


def _parameter(field: Field[Any]) -> inspect.Parameter:
    """Its default is `None`, so that a flag that was not given leaves the setting's own default."""
    declared: Option = field.metadata["option"]
    kind: Any = str
    if declared.repeats:
        kind = list[str]
    elif declared.metavar is None:
        kind = bool
    flags = declared.flags or [f"--{field.name.replace('_', '-')}"]
    flag = option(declared.panel, _help(declared, field.default), *flags, metavar=declared.metavar)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, flag],
    )


def with_flags(settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command a flag for each field of `settings`, and hands it the result first."""
    flagged = [field for field in fields(settings) if field.metadata["option"].flags != ()]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**given: Any) -> None:
            values = {}
            for field in flagged:
                text = given.pop(field.name)
                if text not in (None, []):
                    values[field.name] = field.metadata["option"].parse(text)
            command(settings(**values), **given)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [*own, *map(_parameter, flagged)]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__ = command.__name__
        run.__doc__ = command.__doc__
        return run

    return decorate


Plugin = Annotated[
    str,
    option(
        "Model",
        "Where the model comes from: torch (your own), timm, torchvision, huggingface, onnx, "
        "lenet_mnist, or another from `rayprobe plugins`. Its options "
        "follow a colon, as in timm:num_classes=10.",
        metavar="NAME",
    ),
]
ModelName = Annotated[
    str | None,
    option(
        "Model",
        "The plugin's model, such as resnet18 or file.py:factory.",
        "--model",
        metavar="NAME",
    ),
]
Weights = Annotated[
    Path | None,
    option("Model", "A checkpoint to load: a file, or a folder of shards.", metavar="PATH"),
]
DataPath = Annotated[
    Path | None,
    option("Data", "Inputs, which give the shape that the model is tried on.", metavar="PATH"),
]
