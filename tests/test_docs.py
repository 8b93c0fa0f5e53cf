import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import cli_reference
import rayprobe
import rayprobe.zoo

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
@pytest.mark.parametrize(
    "name", sorted(name for name, text in PAGES.items() if blocks(text, "python"))
)
def test_a_pages_python_runs(name, tmp_path, monkeypatch, brief_checks):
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


def test_every_command_in_the_docs_uses_real_options():
    text = "\n".join(block for page in PAGES.values() for block in blocks(page, "console"))
    lines = re.findall(r"\brayprobe (\w.*)", text.replace("\\\n", " "))
    assert len(lines) > 20
    for words in map(shlex.split, lines):
        command = cli_reference.COMMAND
        while words and words[0] in getattr(command, "commands", {}):
            command = command.commands[words.pop(0)]
        known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}


def test_the_command_line_reference_is_current():
    assert PAGES["cli.md"] == cli_reference.page(), "Run `python tests/cli_reference.py`."


def test_the_command_line_reference_is_whole_and_plain():
    assert not re.search(r"&#?\w+;|\.\.\. \|", PAGES["cli.md"])
    for name, command in cli_reference.commands():
        for parameter in command.params:
            assert parameter.help, (name, parameter.name)
            flags = [flag for flag in parameter.opts if flag.startswith("--")]
            assert all(f"`{flag}" in PAGES["cli.md"] for flag in flags + parameter.secondary_opts)


@pytest.mark.parametrize("package", [rayprobe, rayprobe.zoo], ids=lambda package: package.__name__)
def test_the_api_reference_is_whole(package):
    documented = re.findall(r"^::: (\S+)$", PAGES["api.md"], re.MULTILINE)
    assert {f"{package.__name__}.{name}" for name in package.__all__} <= set(documented)


def test_every_column_is_documented():
    run = rayprobe.load(ROOT / "tests" / "fixtures" / "format-1")
    columns = {re.sub(r"^(crossing|reads)_.*", r"\1_TAP", column) for column in run.rays}
    assert not {name for name in columns | {*run.info} if f"`{name}`" not in PAGES["run-format.md"]}
