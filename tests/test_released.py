"""What was released keeps working. The fixtures are frozen: never edit them to make a test pass."""

import json
import runpy
import shutil
import tomllib
from pathlib import Path

import pytest
import typer

import rayprobe
from rayprobe.cli import app
from rayprobe.plugging import registry
from rayprobe.testing import run_checks

RELEASED = Path(__file__).parent / "fixtures" / "released-0.1"

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


def test_a_released_program_gives_its_results():
    results = runpy.run_path(RELEASED / "program.py")["main"]()
    expected = json.loads((RELEASED / "expected.json").read_text())
    for kind, names in expected.pop("names").items():
        assert set(names) <= set(results["names"][kind])
    for name, value in expected.items():
        assert results[name] == pytest.approx(value, abs=5e-4), name


def test_every_released_flag_remains():
    for words, flags in json.loads((RELEASED / "flags.json").read_text()).items():
        command = typer.main.get_command(app)
        for word in words.split():
            command = command.commands[word]
        assert set(flags) <= {flag for option in command.params for flag in option.opts}


@pytest.mark.parametrize(
    ("name", "plugin", "settings"),
    [
        ("old_direction", "lenet_mnist", {"directions": ["old_direction"]}),
        ("old_model", "old_model", {}),
        ("old_tap", "lenet_mnist", {"features": "old_tap"}),
        ("old_probe", "lenet_mnist", {"probe": "old_probe"}),
    ],
)
@pytest.mark.usefixtures("brief_checks")
def test_a_released_scaffold_conforms_and_runs(name, plugin, settings, tmp_path, monkeypatch):
    project = tomllib.loads((RELEASED / name / "pyproject.toml").read_text())["project"]
    [(entry, module)] = project["entry-points"]["rayprobe"].items()
    info = shutil.copytree(RELEASED / name / "src", tmp_path / "site") / f"{name}-0.1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1\n")
    (info / "entry_points.txt").write_text(f"[rayprobe]\n{entry} = {module}\n")
    monkeypatch.syspath_prepend(info.parent)
    registry.plugins.cache_clear()
    try:
        assert {outcome.status for outcome in run_checks(name)} == {"passed"}
        own = runpy.run_path(RELEASED / name / "tests" / f"test_{name}.py")
        [own_test] = [own[key] for key in own.keys() - {"test_conforms"} if key.startswith("test_")]
        own_test()
        settings = {"directions": ["mfgm"], "samples": 2, "probe_samples": 100} | settings
        run = rayprobe.analyze(rayprobe.load_model(plugin), **settings, progress=False)
        assert list(run.rays["status"]) == ["crossed"] * 2
    finally:
        registry.plugins.cache_clear()
