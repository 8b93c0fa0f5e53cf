"""Under default settings no work is lost, and no wrong result is taken up or handed on."""

import re
import sys
import tempfile

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from networks import linear
from rayprobe import Model, RayprobeError
from studies import analyze, tabular

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


def stopping(error, armed, folder):
    """A direction that raises `error` once the first margins are stored, while it is `armed`."""

    def ones(x, context):
        if armed and list(folder.rglob("stages/margins/*.npz")):
            raise error
        return torch.ones_like(x)

    return ones


@pytest.mark.parametrize("error", [KeyboardInterrupt(), RuntimeError("CUDA error: lost")], ids=repr)
def test_without_out_a_stopped_runs_work_is_kept_where_its_message_says(
    error, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    module, data, _ = tabular(200)
    armed = [True]
    settings = {"directions": [stopping(error, armed, tmp_path)], "attack": None}
    with pytest.raises((KeyboardInterrupt, RayprobeError)) as caught:
        analyze(module, data, **settings)
    said = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", [])])
    folder = re.search(r"kept in (\S+)\. ", said)[1]
    assert len(rayprobe.load(folder).rays) == 128
    armed.clear()
    assert analyze(module, data, out=folder, **settings).complete


def test_a_mistake_leaves_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(RayprobeError):
        analyze(*tabular(), directions=["nowhere"])
    assert not list(tmp_path.glob("rayprobe-*"))


def test_a_part_of_a_run_on_sorted_data_is_a_fair_sample(tmp_path):
    module, (x, labels), _ = tabular(600)
    order = labels.argsort()
    direction = stopping(KeyboardInterrupt(), [True], tmp_path)
    with pytest.raises(KeyboardInterrupt):
        analyze(module, (x[order], labels[order]), directions=[direction], out=tmp_path)
    seen = rayprobe.load(tmp_path).rays.label
    assert len(seen) == 128
    assert np.allclose(np.bincount(seen) / 128, np.bincount(labels) / 600, atol=0.12)


MODEL = """
import helping

class Net(helping.Base):
    def forward(self, x):
        return super().forward(x if x.max() < 50 else helping.rare(x))
"""
HELPER = """
from torch import nn

def rare(x):
    return {factor} * x

class Base(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)

    def forward(self, x):
        return super().forward(x if x.min() > -50 else x + {shift})
"""


@pytest.mark.parametrize("edit", [{"factor": 30}, {"shift": 70}], ids=["helper", "base class"])
def test_an_edit_on_a_branch_that_no_pass_takes_never_resumes(edit, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    x = torch.rand(3, 6)

    def run(**values):
        (tmp_path / "helping.py").write_text(HELPER.format(**{"factor": 2, "shift": 1} | values))
        monkeypatch.delitem(sys.modules, "helping", raising=False)
        model = rayprobe.load_model("torch", f"{tmp_path / 'model.py'}:Net")
        return analyze(model, x, out=tmp_path / "run")

    assert run().rays.equals(run().rays)
    with pytest.raises(RayprobeError, match="holds a different run"):
        run(**edit)


def test_pictures_whose_labels_are_in_another_order_are_refused(tmp_path):
    # The model's classes are bright and then dark, but the folders sort the other way.
    for name, level in (("0", 20), ("1", 230)):
        (tmp_path / name).mkdir()
        for index in range(8):
            Image.new("L", (4, 4), level + index).save(tmp_path / name / f"{index}.png")
    module = nn.Sequential(nn.Flatten(), linear([[1] * 16, [0] * 16], [0, 8]))
    model = Model(module, input_shape=(1, 4, 4))
    with pytest.raises(RayprobeError, match="not in the order of the model's classes"):
        analyze(model, tmp_path)
    run = analyze(model, tmp_path, class_map={"0": 1, "1": 0})
    assert "misclassified" not in set(run.rays.status)


def test_only_the_input_that_met_an_error_is_tried_again(tmp_path):
    module, data, _ = tabular(20)
    seen, unlucky = [], [7]

    def ones(x, context):
        seen.extend(context.samples)
        if set(unlucky) & set(context.samples):
            raise ValueError("not now")
        return torch.ones_like(x)

    def run(out):
        seen.clear()
        return analyze(module, data, directions=[ones], out=tmp_path / out)

    assert list(run("run").rays.query("status == 'failed'")["sample"]) == [7]
    unlucky.clear()
    mended = run("run")
    assert mended.complete and 7 in seen and len(set(seen)) < 10
    assert np.allclose(mended.rays.margin, run("fresh").rays.margin)
    assert mended.ladder(7).crossings == run("run").ladder(7).crossings
