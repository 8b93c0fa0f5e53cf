import json

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import save_file

from rayprobe_lenet_mnist.mnist import read_split
from studies import cli, tabular

LENET = "--plugin", "lenet_mnist"
FACTORIES = """
from torch import nn

def plain():
    hidden = nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(16, 3))

def curved():
    return nn.Sequential(nn.Linear(6, 3), nn.GELU())
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_users_own_tabular_model_runs_with_no_code_of_ours(tmp_path, rayprobe_command):
    module, (x, labels), (more, more_labels) = tabular()
    (tmp_path / "table_nets.py").write_text(FACTORIES)
    save_file(module.state_dict(), "net.safetensors")
    np.savez("data.npz", x_test=x, y_test=labels, x_train=more, y_train=more_labels)
    own = "--plugin", "torch", "--data", "data.npz", "--model"
    arguments = "analyze", *own, "table_nets.py:plain", "--weights", "net.safetensors"
    status, output, _ = rayprobe_command(*arguments)
    assert status == 0 and "Clean accuracy is 100%" in output

    rayprobe_command(*arguments)
    rayprobe_command(*arguments, "--seed", 1)
    assert len(list((tmp_path / "rayprobe-runs").iterdir())) == 2
    folder = tmp_path / output.split()[-1].removesuffix("report.html")
    assert rayprobe_command("report", folder, "--ray", "7:gaussian:0", "--out", "one.html")[0] == 0
    assert '"added"]' in (tmp_path / "one.html").read_text(encoding="utf-8")

    assert rayprobe_command("verify", *own, "table_nets.py:plain")[0] == 0
    status, output, _ = rayprobe_command("verify", *own, "table_nets.py:curved")
    assert status == 1 and "gelu is curved; in 1" in output
    status, _, errors = rayprobe_command("analyze", *own, "table_nets.py:curved", "--require-exact")
    assert status == 2 and "gelu" in errors


def test_taps_lists_the_candidates_and_marks_the_defaults(rayprobe_command):
    lines = [line.split() for line in rayprobe_command("taps", *LENET)[1].splitlines()]
    assert lines[:2] == [["input", "1×28×28"], ["conv1", "20×24×24", "default"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "--plugin", "lenet"], "Did you mean 'lenet_mnist'"),
        (["analyze", *LENET, "--model", "huge"], "standard, robust"),
        (["analyze", *LENET, "--weights", "none.params"], "no weights file"),
        (["analyze", *LENET, "--data", "nowhere"], "no file or folder"),
        (["analyze", *LENET, "--data", "."], "no pictures"),
        (["analyze", *LENET, "--samples", "many"], "whole number, or 'all'"),
        (["analyze", *LENET, "--indices", "3;x"], "such as 3,17"),
        (["analyze", *LENET, "--eps-max", "far"], "number, or 'auto'"),
        (["analyze", *LENET, "--class-map", "none.json"], "class map"),
        (["analyze", *LENET, "--tap", "conv3"], "No layer matches"),
        (["report", "."], "not a run folder"),
        (["report", ".", "--ray", "x"], "SAMPLE:DIRECTION"),
    ],
)
def test_a_mistake_exits_2_with_one_message(tmp_path, rayprobe_command, arguments, message):
    status, output, errors = rayprobe_command(*arguments)
    assert (status, output) == (2, "") and message in errors and errors.count("Error") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_progress_goes_to_standard_error_and_warnings_stay_with_the_summary(tmp_path):
    x, labels = (part[:40] for part in read_split("t10k"))
    np.savez("inverted.npz", x=x, y=labels)
    done = cli("analyze", *LENET, "--data", "inverted.npz", "--probe", "none", "--samples", 4)
    assert done.returncode == 0 and done.stdout.rstrip().endswith("report.html")
    assert "near chance" in done.stderr and "Finding margins" in done.stderr
    assert "near chance" in done.stdout and "Finding margins" not in done.stdout


@pytest.mark.slow
def test_a_class_map_names_the_models_classes(tmp_path, rayprobe_command):
    x, labels = read_split("t10k")
    np.savez("named.npz", x=1 - x[labels == 7][:3], y=["seven"] * 3)
    arguments = "analyze", *LENET, "--data", "named.npz", "--probe", "none", "--out", "run"
    assert "--class-map" in rayprobe_command(*arguments)[2]
    (tmp_path / "map.json").write_text(json.dumps({"seven": "7"}), encoding="utf-8-sig")
    assert rayprobe_command(*arguments, "--class-map", "map.json")[0] == 0
    assert set(pd.read_csv("run/rays.csv").label) == {7}
