"""Writes docs/cli.md from the commands' own help: `python tests/cli_reference.py`."""

import inspect
from enum import Enum
from pathlib import Path

import typer

from rayprobe.cli import app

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
        if not all(choice.value in text for choice in type(default)):
            text += f" One of: {choices}."
        text += f" Default: {default.value}."
    elif default and not parameter.required:
        text += f" Default: {default}."
    return name, _prose(text)


def _rows(command):
    declared = inspect.signature(command.callback).parameters
    return [_row(parameter, declared[parameter.name].default) for parameter in command.params]


def _section(name, command, described, of_any_run):
    """`described` holds the rows of earlier sections, which are only named here."""
    required = [_spelling(parameter) for parameter in command.params if parameter.required]
    yield f"## `{' '.join([name, *required])}`"
    yield _prose(_paragraphs(command.help)[0])
    rows = _rows(command)
    if all(row in rows for row in of_any_run):
        rows = [row for row in rows if row not in of_any_run]
    if earlier := [row[0].split()[0].strip("`,") for row in rows if row in described]:
        yield f"As above: {', '.join(f'`{flag}`' for flag in earlier)}."
    if own := [row for row in rows if row not in described]:
        yield _table("Option | Meaning", own)
    described.update(rows)


def page():
    runs = [_rows(COMMAND.commands[name]) for name in ("stress", "evaluate", "analyze")]
    of_any_run = [row for row in runs[0] if all(row in other for other in runs)]
    parts = [_OPENING, "## Options of `stress`, `evaluate` and `analyze`"]
    parts.append(_table("Option | Meaning", of_any_run))
    described = set(of_any_run)
    for name, command in commands():
        parts += _section(name, command, described, of_any_run)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
