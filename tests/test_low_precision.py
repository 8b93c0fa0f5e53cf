"""Low precision may aim, but must never change a figure."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, linear, mlp
from rayprobe.graph.low_precision import InLowPrecision
from rayprobe.runs.planning import precision, run_record
from rayprobe.schema import defaults
from rayprobe.schema.run import Precision
from studies import analyze, tabular

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]


def evaluate(module, x, search_precision, **settings):
    settings = {"samples": "all", "clip": False, "progress": False} | settings
    return rayprobe.evaluate(module, x, search_precision=search_precision, **settings)


def precision_of(run):
    return run.info["plan"]["search_precision"]


@pytest.fixture
def rough_inputs(monkeypatch):
    """The size of each batch that ran in low precision."""
    sizes = []
    forward = InLowPrecision.forward
    monkeypatch.setattr(
        InLowPrecision, "forward", lambda self, x: sizes.append(len(x)) or forward(self, x)
    )
    return sizes


@pytest.mark.parametrize("curve", [True, False])
@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_a_linear_model_gets_its_true_count(rough_inputs, norm, dual, curve):
    w = torch.randn(12)
    x = torch.randn(60, 12)
    distances = (x @ w).abs() / w.norm(dual)
    at = float(distances.sort().values[29:31].mean())
    run = evaluate(linear([w.tolist(), [0] * 12], [0, 0]), x, "low", norm=norm, at=at, curve=curve)
    assert precision_of(run) == "low" and sum(rough_inputs) > 2 * len(x)
    assert run.table("robust_accuracy").robust[0] == 30


def test_margins_and_witnesses_come_from_full_precision():
    module, data, probe_data = tabular()
    full, low = (analyze(module, data, probe_data, search_precision=one) for one in ("full", "low"))
    assert (precision_of(full), precision_of(low)) == ("full", "low")
    gaussian = full.rays.direction == "gaussian"
    assert low.rays.margin.tolist() == pytest.approx(full.rays.margin.tolist(), rel=1e-6)
    assert set(low.rays.guarantee[gaussian]) == {"proved"}
    assert low.rays.isotropic_margin.median() <= 1.01 * full.rays.isotropic_margin.median()
    samples, points = low.adversarial(100)
    assert len(samples) == 24 and (module(points).argmax(1) != data[1][samples]).all()


def swamped():
    """It adds and takes away an offset that leaves bfloat16 none of the input's digits."""
    inner = mlp(6, 16, 3)
    with torch.no_grad():
        inner[0].bias -= inner[0].weight.sum(1) * 500
    return nn.Sequential(Apply(lambda x: x + 500), inner)


def overflowing():
    """Its hidden values are finite in float32, and round up to infinity in bfloat16."""
    first = linear([[1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0], [0] * 6], [0, 0, 3.4e38])
    return nn.Sequential(first, nn.ReLU(), linear([[1, -1, 1e-38], [-1, 1, 1e-38]], [0.1, 0]))


@pytest.mark.parametrize("passes_the_trial", [False, True])
@pytest.mark.parametrize("build", [swamped, overflowing])
def test_a_model_that_it_misreads_gets_the_figures_of_full_precision(
    monkeypatch, build, passes_the_trial
):
    module = build()
    x = torch.randn(40, 6)
    settings = {"norm": "linf", "at": [0.1, 0.3], "curve": False}
    expected = evaluate(module, x, "full", **settings).table("robust_accuracy").robust
    assert 0 < expected[1] < expected[0] < 40
    if passes_the_trial:  # As if only the inputs that the trial did not see were misread.
        monkeypatch.setattr(run_record, "chosen_precision", lambda *_: Precision.LOW)
    run = evaluate(module, x, "low", **settings)
    assert precision_of(run) == ("low" if passes_the_trial else "full")
    assert run.table("robust_accuracy").robust.tolist() == expected.tolist()


def test_it_combines_with_a_random_model(rough_inputs):
    noisy = nn.Sequential(
        Apply(lambda x: x + 0.01 * torch.randn_like(x)), linear([[1, 0], [0, 0]], [0, 0])
    )
    x = torch.tensor([[0.1, 0], [0.2, 0], [0.9, 0], [-1, 0]])
    run = evaluate(noisy, x, "low", at=0.5)
    assert precision_of(run) == "low" and rough_inputs
    assert run.table("robust_accuracy").accuracy[0] == 0.5


def test_a_small_model_is_not_tried(rough_inputs):
    module, data, _ = tabular()
    assert precision_of(evaluate(module, data, "auto", at=0.1)) == "full" and not rough_inputs


@pytest.mark.parametrize(("seconds", "chosen"), [((2, 1), "low"), ((1, 1), "full")])
def test_the_first_timing_decides_and_a_resumed_run_keeps_to_it(
    monkeypatch, tmp_path, seconds, chosen
):
    monkeypatch.setenv("RAYPROBE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(defaults, "SMALL", replace(defaults.SMALL, is_large=True))
    monkeypatch.setattr(precision, "has_bfloat16", lambda _device: True)
    timings = iter(seconds)  # A second trial would find none left.
    monkeypatch.setattr(precision, "_seconds", lambda *_: next(timings))
    module, data, _ = tabular()
    first = evaluate(module, data, "auto", samples=4, out=tmp_path / "run")
    again = evaluate(module, data, "auto", samples=4)
    assert precision_of(first) == precision_of(again) == chosen
    assert first.rays.equals(again.rays)

    monkeypatch.setattr(precision, "has_bfloat16", lambda _device: False)
    assert precision_of(evaluate(module, data, "auto", samples=8, out=tmp_path / "run")) == chosen
