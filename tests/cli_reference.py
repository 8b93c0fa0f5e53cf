"""Writes docs/cli.md from the commands' own help: `python tests/cli_reference.py`."""

import inspect
from collections import defaultdict
from enum import Enum
from pathlib import Path

import typer

from rayprobe.cli import app
from rayprobe.common.wording import listed

PAGE = Path(__file__).parent.parent / "docs" / "cli.md"
COMMAND = typer.main.get_command(app)
_OPENING = """\
# Command line

<!-- Written by `python tests/cli_reference.py`. Change the commands' help, not this page. -->

`rayprobe COMMAND --help` prints the same text, and `rayprobe --version` the version. A mistake in a
command exits with 2 and one message. The [glossary](glossary.md) explains the terms."""


def commands(group=COMMAND, parent="rayprobe"):
    """Each command that can be run, with its full name."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{parent} {name}")
        else:
            yield f"{parent} {name}", command


def _paragraphs(text):
    return [" ".join(part.split()) for part in inspect.cleandoc(text or "").split("\n\n")]


def _prose(text):
    """Outside code, `*` and `|` would be read as emphasis and as the end of a cell."""
    parts = text.split("`")
    parts[::2] = [part.replace("*", r"\*").replace("|", r"\|") for part in parts[::2]]
    return "`".join(parts)


def _table(heading, rows):
    return "\n".join([f"| {heading} |", "|---|---|", *(f"| {a} | {b} |" for a, b in rows)])


def _is_option(parameter):
    return parameter.param_type_name == "option"


def _spelling(parameter):
    value = parameter.metavar or parameter.name.upper()
    if not _is_option(parameter):
        return value
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _row(parameter, default):
    # Renderers disagree about a bar inside code in a table, so alternatives are set apart.
    name = " or ".join(f"`{part}`" for part in _spelling(parameter).split("|"))
    name = name.replace(", ", "`, `")
    text = " ".join(_paragraphs(parameter.help))
    if isinstance(default, Enum):
        choices = ", ".join(choice.value for choice in type(default))
        text += f" One of: {choices}. Default: {default.value}."
    elif default and not parameter.required:
        text += f" Default: {default}."
    return name, _prose(text) + " Required." * parameter.required


def _section(name, command, like=None):
    """Options that are just those of the command `like` are left to its section."""
    required = [_spelling(parameter) for parameter in command.params if parameter.required]
    optional = ["[OPTIONS]"] * (len(required) < len(command.params))
    yield f"## `{name}`"
    yield from map(_prose, _paragraphs(command.help))
    yield f"```text\n{' '.join([name, *required, *optional])}\n```"
    panels = _panels(command)
    if like is not None:
        theirs = _panels(like)
        shared = [f'"{panel}"' for panel in panels if panel in theirs]
        yield f"It takes the options of `analyze` under {listed(shared)}. These are new or differ:"
        own = [row for panel in panels for row in panels[panel] if row not in theirs[panel]]
        panels = {"Option": own}
    for panel, rows in panels.items():
        yield _table(f"{panel} | Meaning", rows)


def _panels(command):
    panels = defaultdict(list)
    declared = inspect.signature(command.callback).parameters
    for parameter in command.params:
        panel = parameter.rich_help_panel or ("Option" if _is_option(parameter) else "Argument")
        panels[panel].append(_row(parameter, declared[parameter.name].default))
    return panels


def page():
    parts = [_OPENING]
    for name, command in commands():
        like = COMMAND.commands["analyze"] if name == "rayprobe evaluate" else None
        parts += _section(name, command, like)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
