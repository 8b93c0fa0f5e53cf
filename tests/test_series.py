"""The checkpoints of a training run, from one command."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import rayprobe
from networks import linear

COMMAND = (
    "evaluate --plugin torch --model series_net.py:net --data data.npz --no-clip --attack deepfool "
    "--at 2.52 --out series --quiet"
)


def write_checkpoint(name, place):
    """Its boundary lies at `place` on the first feature, and the inputs between 1 and 2."""
    save_file(linear([[1, 0], [0, 0]], [0, place]).state_dict(), f"{name}.safetensors")


@pytest.fixture
def evaluate(tmp_path, monkeypatch, rayprobe_command, without_pages):
    monkeypatch.chdir(tmp_path)
    Path("series_net.py").write_text("from torch import nn\ndef net(): return nn.Linear(2, 2)\n")
    x = torch.stack([torch.linspace(1, 2, 21), torch.zeros(21)], 1)
    np.savez("data.npz", x=x, y=np.zeros(21, int))

    def run(*options, weights=("*.safetensors",)):
        return rayprobe_command(*COMMAND.split(), *options, "--weights", *weights)

    return run


def steps():
    table = rayprobe.compare("series").table("series").drop_duplicates("run")
    return list(zip(table.run, table.step, table.step_is_assumed, strict=True))


OF_THE_SERIES = ("comparison-series.html", "leaderboard.csv", "leaderboard.tex")


def in_the_folder():
    return {path.name for path in Path("series").iterdir()} - {".lock"}


def test_an_untrained_checkpoint_shrinks_no_others_sample(evaluate):
    for step, place in {0: 9, 200: -1, 1000: -2}.items():
        write_checkpoint(f"v2-step{step}", place)
    files = sorted(Path().glob("*.safetensors"))  # As a shell gives them.
    status, output, _ = evaluate(weights=files)
    assert status == 0 and "the best checkpoint is v2-step1000" in output
    comparison = rayprobe.compare(*sorted(Path("series").glob("v2-*")))
    assert comparison.table().query("direction == 'nearest boundary'").inputs.tolist() == [
        0,
        21,
        21,
    ]
    series = comparison.table("series").pivot(index="step", columns="measure", values="value")
    assert series.index.tolist() == [0, 200, 1000] and series.accuracy.tolist() == [0, 1, 1]
    nearest = series["margin to the nearest boundary"]
    np.testing.assert_allclose(nearest, [np.nan, 2.5, 3.5], atol=1e-3)
    np.testing.assert_allclose(series["robust accuracy at 2.52"], [0, 10 / 21, 1])

    chunk = Path("series/v2-step200/stages/layers/00000.npz")
    written = chunk.stat().st_mtime_ns
    table = pd.read_csv(io.StringIO(evaluate("--format", "csv")[1]))
    assert table.model.is_unique and table.robust.tolist() == [0, 10, 21]
    assert chunk.stat().st_mtime_ns == written


def test_a_series_starts_with_one_file_and_grows(evaluate):
    write_checkpoint("step10", 0)
    assert evaluate()[0] == 0 and in_the_folder() == {"step10"}
    write_checkpoint("last", -1)
    status, _, errors = evaluate()
    assert status == 0 and "assumed: last at 11" in errors

    # The trainer goes on, writes `last` again, and deletes its oldest file.
    write_checkpoint("step20", -1)
    write_checkpoint("last", -2)
    Path("step10.safetensors").unlink()
    status, _, errors = evaluate()
    assert status == 0 and "last has changed" in errors and "also holds step10" in errors
    assert steps() == [("step10", 10, False), ("step20", 20, False), ("last", 30, True)]
    assert in_the_folder() == {"step10", "step20", "last", "replaced", *OF_THE_SERIES}
    (earlier,) = Path("series/replaced").iterdir()
    for folder, robust in ((earlier, 10), ("series/last", 21)):
        assert rayprobe.load(folder).table("robust_accuracy").robust.tolist() == [robust]

    write_checkpoint("step20", -3)
    status, _, errors = evaluate()
    assert status == 2 and "holds a different run" in errors


def test_a_single_run_becomes_a_series_and_assumed_steps_move_on(evaluate):
    write_checkpoint("model_1", 0)
    assert evaluate(weights=["model_1.safetensors"])[0] == 0 and "run.json" in in_the_folder()
    write_checkpoint("model_best", -1)
    latex = evaluate("--format", "latex")[1]
    assert latex.count(r"\begin{table}") == 1 and "best" in latex
    assert in_the_folder() == {"model_1", "model_best", "replaced", *OF_THE_SERIES}

    write_checkpoint("model_2", -2)
    assert evaluate(weights=["model_2.safetensors"])[0] == 0
    assert steps() == [("model_1", 1, False), ("model_2", 2, False), ("model_best", 3, True)]


@pytest.mark.slow
def test_a_killed_series_is_compared_as_far_as_it_got_and_goes_on(evaluate, rayprobe_command):
    for step in (1, 2, 3):
        write_checkpoint(f"step{step}", -step)
    evaluate("--format", "csv")

    shutil.rmtree("series/step3/stages")
    status, output, _ = rayprobe_command("compare", "series")
    assert status == 0 and "step3 stopped before any input was done" in output and "47.6%" in output
    shutil.rmtree("series/step2/stages/attacks")
    status, _, errors = rayprobe_command("compare", "series")
    assert status == 2 and "step2 and step3 stopped before" in errors
    shutil.rmtree("series/step3")
    shutil.rmtree("series/step2")
    assert "Only one checkpoint, step1," in rayprobe_command("compare", "series")[2]

    assert evaluate("--format", "csv")[0] == 0 and len(steps()) == 3


@pytest.mark.slow
def test_a_series_shares_one_cluster(evaluate, monkeypatch):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster
    started = []

    def counted(**options):
        started.append(options)
        return cluster(**options)

    monkeypatch.setattr(distributed, "LocalCluster", counted)
    write_checkpoint("step1", 0)
    write_checkpoint("step2", -1)
    status, output, _ = evaluate("--workers", 1, "--format", "csv")
    assert status == 0 and len(started) == 1
    assert pd.read_csv(io.StringIO(output)).robust.tolist() == [0, 10]
