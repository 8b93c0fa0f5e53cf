import re
import shlex
import sys
import types
from pathlib import Path

import pytest
import typer

import rayprobe
from rayprobe.cli import app

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
}
COMMAND = typer.main.get_command(app)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
@pytest.mark.parametrize(
    "name", sorted(name for name, text in PAGES.items() if blocks(text, "python"))
)
def test_a_pages_python_runs(name, tmp_path, monkeypatch):
    for extra in {"captum", "timm"} & set(
        re.findall(r"\w+", "".join(blocks(PAGES[name], "python")))
    ):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    page = types.ModuleType("documented")
    monkeypatch.setitem(sys.modules, page.__name__, page)
    for block in blocks(PAGES[name], "python"):
        exec(compile(block, name, "exec"), vars(page))
    assert vars(page)["rayprobe"] is rayprobe


def commands(group=COMMAND):
    for command in getattr(group, "commands", {}).values():
        yield command
        yield from commands(command)


def test_every_command_in_the_docs_uses_real_options():
    text = "\n".join(block for page in PAGES.values() for block in blocks(page, "console"))
    lines = re.findall(r"\brayprobe (\w.*)", text.replace("\\\n", " "))
    assert len(lines) > 20
    for words in map(shlex.split, lines):
        command = COMMAND
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}


def test_the_references_are_whole():
    for command in commands():
        for parameter in command.params:
            assert all(name in PAGES["cli.md"] for name in parameter.opts if name.startswith("--"))
    assert set(re.findall(r"^::: rayprobe\.(\w+)$", PAGES["api.md"], re.MULTILINE)) >= set(
        rayprobe.__all__
    )


def test_every_column_is_documented():
    run = rayprobe.load(ROOT / "tests" / "fixtures" / "format-1")
    columns = {re.sub(r"^crossing_.*", "crossing_TAP", column) for column in run.rays}
    assert not {name for name in columns | {*run.info} if f"`{name}`" not in PAGES["run-format.md"]}
