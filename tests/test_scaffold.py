import os
import runpy
import subprocess
import sys
import tomllib
from contextlib import chdir

import pandas as pd
import pytest
from typer.testing import CliRunner

import rayprobe
from rayprobe import RayprobeError
from rayprobe.cli.plugins import app
from rayprobe.plugging import registry
from rayprobe.scaffold import PluginKind, write_plugin
from rayprobe.testing import run_checks


@pytest.mark.slow
def test_a_new_direction_installs_passes_its_checks_and_is_analysed(tmp_path):
    def python(arguments):
        paths = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
        result = subprocess.run(
            [sys.executable, "-m", *arguments.split()],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    python("rayprobe plugins new top-tenth")
    python("pip install --no-index --no-deps --no-build-isolation --target site ./top-tenth")
    assert "top-tenth (rayprobe-top-tenth 0.1.0)" in python("rayprobe plugins list")
    assert "11 passed in" in python("pytest -q top-tenth")
    assert "10 passed, 0 failed, 0 skipped" in python("rayprobe plugins check top-tenth")
    python(
        "rayprobe analyze --plugin lenet_mnist --direction top-tenth --probe none "
        "--attack none --planes 0 --indices 0-3 --out run"
    )
    rays = pd.read_csv(tmp_path / "run" / "rays.csv").query("direction == 'top-tenth'")
    assert list(rays["status"]) == ["crossed"] * 4


@pytest.fixture
def scaffolded(kind, tmp_path, monkeypatch):
    """A new plugin, made visible as an editable install would."""
    name = f"my_{kind}"
    with chdir(tmp_path):
        assert CliRunner().invoke(app, ["new", name, "--kind", kind]).exit_code == 0
    project = tomllib.loads((tmp_path / name / "pyproject.toml").read_text())["project"]
    [(entry, module)] = project["entry-points"]["rayprobe"].items()
    info = tmp_path / name / "src" / f"{name}-0.1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    (info / "entry_points.txt").write_text(f"[rayprobe]\n{entry} = {module}\n")
    monkeypatch.syspath_prepend(info.parent)
    registry.plugins.cache_clear()
    yield name
    registry.plugins.cache_clear()


@pytest.mark.parametrize(
    ("kind", "plugin", "settings"),
    [
        ("model", "my_model", {}),
        ("tap", "lenet_mnist", {"features": "my_tap"}),
        ("probe", "lenet_mnist", {"probe": "my_probe"}),
    ],
)
@pytest.mark.usefixtures("brief_checks")
def test_the_other_kinds_conform_and_are_analysed(scaffolded, tmp_path, plugin, settings):
    assert {outcome.status for outcome in run_checks(scaffolded)} == {"passed"}
    own = runpy.run_path(tmp_path / scaffolded / "tests" / f"test_{scaffolded}.py")
    [own_test] = [own[name] for name in own.keys() - {"test_conforms"} if name.startswith("test_")]
    own_test()

    model = rayprobe.load_model(plugin)
    run = rayprobe.analyze(model, directions=["mfgm"], samples=2, probe_samples=100, **settings)
    assert list(run.rays["status"]) == ["crossed"] * 2
    assert run.rays["clean_depth"].notna().all()


@pytest.mark.parametrize("kind", ["corruption"])
@pytest.mark.usefixtures("brief_checks")
def test_a_new_corruption_conforms_and_is_proved(scaffolded, tmp_path):
    assert {outcome.status for outcome in run_checks(scaffolded)} == {"passed"}
    model = rayprobe.load_model("lenet_mnist")
    run = rayprobe.stress(model, corruptions=f"{scaffolded}:power=1", samples=2, progress=False)
    assert list(run.table("breaking_points").guarantee) == ["proved"] * 2


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *[(name, "letters and digits") for name in ("", "2d", "a b", "../up", "a.b", "end-", "é")],
        ("lambda", "keyword"),
        ("none", "no choice"),
        ("random", "shadow the module 'random'"),
        ("winreg", "shadow the module 'winreg'"),
        ("rayprobe-standard", "shadow the module 'rayprobe_standard'"),
        ("gaussian", "already offers a direction"),
        ("standard", "already has that name"),
    ],
)
def test_a_bad_name_is_refused_with_the_reason(tmp_path, name, reason):
    with pytest.raises(RayprobeError, match=reason):
        write_plugin(name, PluginKind.DIRECTION, tmp_path)
    assert not any(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    source = write_plugin("mine", PluginKind.TAP, tmp_path)
    source.write_text("edited")
    with pytest.raises(RayprobeError, match="already exists"):
        write_plugin("mine", PluginKind.TAP, tmp_path)
    assert source.read_text() == "edited"


def test_a_folder_that_cannot_be_made_is_a_plain_error(tmp_path):
    with pytest.raises(RayprobeError, match="Cannot write"):
        write_plugin("mine", PluginKind.TAP, tmp_path / "absent")
