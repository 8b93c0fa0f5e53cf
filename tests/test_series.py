"""The checkpoints of a training run, from one command."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import rayprobe
from networks import linear
from rayprobe.cli.series import checkpoints

# The boundary on the first feature. At step 0 every input is on its wrong side.
PLACES = {0: 9, 90: 0, 200: -1, 1000: -2}


@pytest.fixture
def training_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "series_net.py").write_text(
        "from torch import nn\ndef net(): return nn.Linear(2, 2)\n"
    )
    for step, place in PLACES.items():
        save_file(linear([[1, 0], [0, 0]], [0, place]).state_dict(), f"v2-step{step}.safetensors")
    np.savez(
        "data.npz",
        x=torch.stack([torch.linspace(1, 2, 21), torch.zeros(21)], 1),
        y=np.zeros(21, int),
    )
    return (
        "--plugin",
        "torch",
        "--model",
        "series_net.py:net",
        "--data",
        "data.npz",
        "--out",
        "series",
        "--quiet",
    )


def test_a_pattern_is_taken_in_natural_order(training_run):
    assert [path.stem for path in checkpoints(["*.safetensors"])] == [
        f"v2-step{step}" for step in PLACES
    ]
    with pytest.raises(rayprobe.RayprobeError, match="no weights file"):
        checkpoints(["*.pt"])


@pytest.mark.parametrize(
    "weights", [["*.safetensors"], [f"v2-step{step}.safetensors" for step in reversed(PLACES)]]
)
def test_an_untrained_checkpoint_shrinks_no_others_sample(
    training_run, weights, tmp_path, rayprobe_command
):
    arguments = (
        "analyze",
        *training_run,
        "--probe",
        "none",
        "--direction",
        "mfgm",
        "--eps-max",
        9,
        "--at",
        2.52,
        "--weights",
        *weights,
    )
    status, output, _ = rayprobe_command(*arguments)
    assert status == 0 and output.split()[-1].startswith("series/comparison-")
    comparison = rayprobe.compare(*sorted((tmp_path / "series").glob("v2-*")))
    assert comparison.table().query("direction == 'mfgm'").inputs.tolist() == [0, 21, 21, 21]
    series = comparison.table("series").pivot(index="step", columns="measure", values="value")
    assert series.index.tolist() == list(PLACES) and series.accuracy.tolist() == [0, 1, 1, 1]
    np.testing.assert_allclose(series["margin along mfgm"], [np.nan, 1.5, 2.5, 3.5], atol=1e-3)
    np.testing.assert_allclose(series["robust accuracy at 2.52"], [0, 0, 10 / 21, 1])
    assert {"accuracy_by_step", "margin_by_step"} <= comparison.figures().keys()

    chunk = tmp_path / "series" / "v2-step90" / "stages" / "layers" / "00000.npz"
    written = chunk.stat().st_mtime_ns
    assert rayprobe_command(*arguments)[0] == 0 and chunk.stat().st_mtime_ns == written


def test_a_series_shares_one_cluster(training_run, rayprobe_command, monkeypatch):
    distributed, started = pytest.importorskip("distributed"), []
    cluster = distributed.LocalCluster
    monkeypatch.setattr(
        distributed, "LocalCluster", lambda **options: started.append(1) or cluster(**options)
    )
    arguments = (
        "evaluate",
        *training_run,
        "--no-clip",
        "--attack",
        "best",
        "--workers",
        1,
        "--at",
        2.52,
    )
    status, output, _ = rayprobe_command(*arguments, "--weights", "v2-step*0.safetensors")
    assert status == 0 and started == [1] and "47.6%" in output


def test_a_series_prints_one_table_and_its_folder_can_be_compared(training_run, rayprobe_command):
    arguments = "evaluate", *training_run, "--no-clip", "--attack", "best", "--at", 2.52
    arguments += "--weights", "v2-step*0.safetensors"
    table = pd.read_csv(io.StringIO(rayprobe_command(*arguments, "--format", "csv")[1]))
    assert table.model.is_unique and table.robust.tolist()[-3:] == [0, 10, 21]
    latex = rayprobe_command(*arguments, "--format", "latex")[1]
    assert latex.count(r"\begin{table}") == 1 and latex.count("v2-step") == len(table)
    status, output, _ = rayprobe_command("compare", "series", "--out", "again")
    assert status == 0 and "47.6%" in output
