"""A changed model, a fault that passes, and what a run leaves behind."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from networks import Apply
from rayprobe import Model, RayprobeError
from studies import analyze, command, tabular

BRANCHING = """
from torch import nn

class Net(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)

    def forward(self, x):  # {comment}
        return super().forward(x if x.max() < 50 else {factor} * x)
"""


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.module.__setitem__(1, nn.ReLU6()),
        lambda model: setattr(model.module[0], "limit", 98.0),
        lambda model: model.module[0].shift.add_(1e-6),
        lambda model: model.class_names.reverse(),
    ],
    ids=["activation", "number", "plain tensor", "class names"],
)
def test_an_edit_that_no_logit_shows_reuses_no_rays(edit, tmp_path):
    first = Apply(None)
    first.limit, first.shift = 99.0, torch.zeros(6)
    first.function = lambda x: x.clamp(max=first.limit) + first.shift
    model, x = (
        Model(nn.Sequential(first, nn.ReLU(), nn.Linear(6, 3)), class_names=["a", "b", "c"]),
        torch.rand(4, 6),
    )
    assert analyze(model, x, out=tmp_path).rays.equals(analyze(model, x, out=tmp_path).rays)
    edit(model)
    with pytest.raises(RayprobeError, match="holds a different run"):
        analyze(model, x, out=tmp_path)


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
def test_an_edit_in_a_branch_not_taken_refits_the_probes_but_a_comment_does_not(tmp_path):
    _, (x, _), (more, _) = tabular(2)

    def cached(comment, factor):
        (tmp_path / "branching.py").write_text(BRANCHING.format(comment=comment, factor=factor))
        model = rayprobe.load_model("torch", f"{tmp_path / 'branching.py'}:Net")
        return analyze(model, x, more).info["probes"]["cached"]

    assert [cached("one", 2), cached("another", 2), cached("another", 30)] == [False, True, False]


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "pictures").mkdir()
    for index in range(140):
        pixels = np.random.default_rng(index).integers(0, 255, (4, 4), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "pictures" / f"{index}.png")
    model = Model(nn.Sequential(nn.Flatten(), nn.Linear(16, 3)), input_shape=(1, 4, 4))
    return lambda **settings: analyze(
        model, tmp_path / "pictures", out=tmp_path / "run", attack=None, planes=0, **settings
    )


def test_a_folder_that_vanishes_stops_the_run_and_the_same_command_finishes_it(
    pictures, tmp_path, monkeypatch
):
    armed = ["away"]
    monkeypatch.setattr("rayprobe.runs.execution.waves._BYTES_PER_WAVE", 1)  # One chunk at a time.

    def ones(x, context):
        if (tmp_path / "run" / "run.json").exists() and armed:
            (tmp_path / "pictures").rename(tmp_path / armed.pop())
        return torch.ones_like(x)

    with pytest.raises(RayprobeError, match="no input's own"):
        pictures(directions=[ones])
    (tmp_path / "away").rename(tmp_path / "pictures")
    assert len(rayprobe.load(tmp_path / "run").rays) == 128
    assert set(pictures(directions=[ones]).rays.status) <= {"crossed", "censored"}


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: unspecified launch failure"),
        torch.cuda.OutOfMemoryError("out of memory"),
        OSError(errno.EIO, "Input/output error"),
        KeyError("a plugin's server has gone"),
    ],
    ids=repr,
)
def test_a_fault_that_hits_every_input_is_recorded_against_none(error, pictures, tmp_path):
    broken = [True]

    def ones(x, context):
        if broken and (tmp_path / "run" / "stages" / "margins" / "00000.npz").exists():
            raise error
        return torch.ones_like(x)

    with (
        pytest.raises(RayprobeError, match="no input's own"),
        warnings.catch_warnings(action="ignore"),
    ):
        pictures(directions=[ones])
    assert "failed" not in set(rayprobe.load(tmp_path / "run").rays.status)
    broken.clear()
    assert pictures(directions=[ones]).complete


def test_an_error_that_was_taken_for_an_inputs_own_is_tried_again(pictures):
    unlucky = [135]

    def ones(x, context):
        if set(unlucky) & set(context.samples):
            raise ValueError("not now")
        return torch.ones_like(x)

    assert pictures(directions=[ones]).rays.query("status == 'failed'")["sample"].tolist() == [135]
    unlucky.clear()
    assert "failed" not in set(pictures(directions=[ones]).rays.status)


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": 10**9},
        {"batch_size": 10**30},
        {"draws": 10**9},
        {"directions": ["deepfool:steps=-1"]},
        {"attack": "best:rivals=0"},
        {"prove": "never"},
        {"planes": -1},
    ],
    ids=str,
)
def test_an_absurd_setting_is_refused(settings):
    with pytest.raises(RayprobeError, match="must be"):
        analyze(*tabular(), **settings)


@pytest.mark.slow
def test_run_json_without_any_one_key_opens_or_says_so(tmp_path, brief_checks):
    info = analyze(*tabular(4), out=tmp_path).info
    places = [(info, key) for key in info] + [
        (part, key) for part in info.values() if isinstance(part, dict) for key in part
    ]
    for part, key in places:
        value = part.pop(key)
        (tmp_path / "run.json").write_text(json.dumps(info))
        part[key] = value
        try:
            run = rayprobe.load(tmp_path)
        except RayprobeError as error:
            assert "damaged" in str(error)
        else:
            assert run.summary() and (key not in ("summary", "probes") or run.report().exists())


def test_a_cache_that_cannot_be_used_is_only_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAYPROBE_CACHE", str(tmp_path / "file" / ("long" * 100)))
    with pytest.warns(rayprobe.RayprobeWarning, match="could not be cached"):
        assert analyze(*tabular(4)).complete


def test_escape_codes_in_names_are_shown_as_text(pictures, tmp_path, rayprobe_command):
    (tmp_path / "pictures" / "b\x1b[2J.png").touch()
    summary = pictures(directions=["mfgm"]).summary()
    assert "\x1b" not in summary and r"b\x1b[2J.png" in summary
    assert "\x1b[2J" not in rayprobe_command("report", "a\x1b[2J")[2]


@pytest.mark.skipif(
    not hasattr(torch.backends.cudnn, "conv"), reason="this torch inherits no switch"
)
def test_inherited_tf32_settings_stay_inherited():
    code = """
import torch, rayprobe
switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.conv
def answers():
    for value in ("ieee", "none", "tf32"):
        torch.backends.fp32_precision = value
        yield [switch.fp32_precision for switch in switches]
before = list(answers())
rayprobe.margin(torch.nn.Linear(2, 2), torch.ones(1, 2), torch.ones(1, 2))
assert list(answers()) == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_ctrl_c_under_workers_is_one_line(tmp_path):
    pytest.importorskip("distributed")
    arguments = (
        "--plugin",
        "lenet_mnist",
        "--samples",
        "all",
        "--probe",
        "none",
        "--workers",
        1,
        "--quiet",
        "--attack",
        "none",
    )
    with subprocess.Popen(
        command("analyze", *arguments, "--out", tmp_path),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not list(tmp_path.glob("stages/inputs/*.npz")) and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        errors = process.communicate()[1]
    assert process.returncode == 130 and errors.strip().count("\n") == 0, errors
