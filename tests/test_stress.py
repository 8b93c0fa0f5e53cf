"""Breaking points against closed forms and plain loops, and `stress` as an ordinary run."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import rayprobe
from curve_campaign import contradictions
from networks import Apply, linear, tent
from published import published
from rayprobe import Corruption, RayprobeError, corrupt
from rayprobe.runs.execution.ledger import Ledger
from rayprobe.runs.planning import run_record
from stand_in import stand_in

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]


def stress(module, data, corruptions=None, **settings):
    return rayprobe.stress(module, data, corruptions=corruptions, **{"progress": False} | settings)


def pictures(count=12):
    """A linear model, with pictures that lie near enough to its boundaries to break."""
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 3))
    x = torch.rand(count, 3, 8, 8)
    module[1].bias.data -= module(x).mean(0).data
    return module, x, module(x).argmax(1)


def classes_at(module, x, name, strength):
    return module(corrupt(x, name, strength=strength)).argmax(1)


def test_contrast_breaks_a_linear_model_at_its_closed_form():
    module, x, y = pictures()
    flat = module(x.mean((2, 3), keepdim=True).expand_as(x)).double().detach()
    clean = module(x).double().detach()
    leads, flat_leads = (one.gather(1, y[:, None]) - one for one in (clean, flat))
    factors = (flat_leads / (flat_leads - leads)).where(flat_leads < 0, 0).amax(1)

    table = stress(module, (x, y), "contrast").table("breaking_points")
    wanted = factors.where(factors > 0.02, torch.nan).numpy()
    np.testing.assert_allclose(table.strength, wanted, atol=1e-4)
    assert set(table.guarantee) == {"proved"} and table.strength.notna().any()


@pytest.mark.parametrize("name", ["gaussian_noise", "brightness", "shift_x", "shift_y"])
def test_a_straight_curve_is_proved_and_no_scan_contradicts_it(name):
    module, x, _ = pictures(6)
    run = stress(module, x, name)
    table = run.table("breaking_points")
    assert set(table.guarantee) == {"proved"} and table.strength.notna().any()
    assert contradictions(module, x, run) == []


def test_no_proof_on_a_published_network_is_contradicted(test_data):
    module, x, y = published(test_data, "mnist_cnn_a", 5)
    run = stress(module, (x, y), ["gaussian_noise", "brightness", "contrast", "shift_x"])
    assert set(run.table("breaking_points").guarantee) == {"proved"}
    assert contradictions(module, x, run) == []


def test_every_quality_of_jpeg_is_tried():
    module, x, y = pictures()
    table = stress(module, (x, y), "jpeg").table("breaking_points")
    flips = torch.stack(
        [classes_at(module, x, "jpeg", quality) != y for quality in range(100, 0, -1)]
    )
    first = (100.0 - flips.long().argmax(0)).where(flips.any(0), torch.nan)
    np.testing.assert_array_equal(table.strength, first.numpy())
    assert set(table.guarantee) == {"exhaustive"} and table.strength.notna().any()


def test_accuracy_is_a_plain_loops_and_the_gate_takes_the_lowest():
    module, x, y = pictures(30)
    y[:4] = (y[:4] + 1) % 3
    run = stress(module, (x, y), ["rotate:max=30", "gaussian_noise", "occlusion"])
    table = run.table("corruption_accuracy")
    for row in table.itertuples():
        assert row.correct == (classes_at(module, x, row.corruption, row.strength) == y).sum()
    assert table.strength.abs()[:5].tolist() == [6, 12, 18, 24, 30]
    assert (table.held <= table.accuracy).all() and (table.held < table.accuracy).any()
    assert run.passes(table.accuracy.min()) and not run.passes(table.accuracy.min() + 0.01)

    points = run.table("breaking_points").query("corruption == 'rotate'").dropna(subset="strength")
    rows = points["sample"].tolist()
    assert (classes_at(module, x[rows], "rotate", points.strength.to_numpy()) != y[rows]).all()
    assert min(rows) == 4 and points.strength.min() < 0 < points.strength.max()

    alone = stress(module, (x, y), ["rotate:max=30", "gaussian_noise", "occlusion"], curve=False)
    assert alone.table("corruption_accuracy").correct.equals(table.correct)


def test_a_narrow_flip_between_the_grids_points_is_found_where_the_lead_is_small():
    def push(x, strength):
        return x + strength[:, None] ** 2

    run = stress(tent(centre=0.3, width=0.01), torch.zeros(1, 1), push)
    (row,) = run.table("breaking_points").itertuples()
    assert row.strength == pytest.approx(0.295**0.5, abs=0.002)
    assert (row.corruption, row.guarantee, row.comes_back) == ("push", "bracketed", True)


def test_a_curve_that_only_claims_to_be_straight_is_not_proved():
    bent = Corruption(lambda x, s: x + s[:, None] ** 2, name="bent", end=2, corners=2)
    run = stress(linear([[0], [1]], [0, -1]), torch.zeros(1, 1), bent)
    (row,) = run.table("breaking_points").itertuples()
    assert row.guarantee == "bracketed" and row.strength == pytest.approx(1, abs=0.003)


def test_a_tables_columns_break_in_their_own_units_and_are_ranked():
    source = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": 5e4 + 2e4 * source.standard_normal(40),
            "rate: %": 1e-3 * source.standard_normal(40),
            "ignored": source.standard_normal(40),
            "constant": 1.0,
        }
    )
    weights = np.array([1e-5, 2e3, 0, 0])
    run = stress(linear([[0, 0, 0, 0], weights.tolist()], [0, -0.5]), frame)
    table = run.table("breaking_points")
    assert set(table.guarantee) == {"proved"} and "constant" not in set(table.corruption)
    leads = frame.to_numpy() @ weights - 0.5
    for name, weight in zip(frame.columns[:2], weights, strict=False):
        own = table[table.corruption == name]
        wanted = np.where(abs(leads / weight) <= np.ptp(frame[name]), -leads / weight, np.nan)
        np.testing.assert_allclose(own.strength, wanted, rtol=2e-3)
    assert "most easily: rate: % and income." in " ".join(run.summary().split())
    assert run.report().exists()


def test_a_signal_takes_the_users_function_and_an_error_stays_with_its_input():
    def drift(x, volts):
        if (x[:, 0, 0] == 7).any():
            raise ValueError("seven")
        return x + volts.view(-1, 1, 1)

    x = torch.tensor([-1.0, 2, 7]).view(3, 1, 1).expand(3, 2, 5)
    module = Apply(lambda x: x.mean((1, 2))[:, None])
    run = stress(module, x, Corruption(drift, unit="V", end=5, both_ways=True))
    assert run.table("breaking_points").strength.tolist() == pytest.approx([1, -2], abs=0.01)
    assert "seven" in run.summary() and run.table("corruption_accuracy").n[0] == 3
    with pytest.raises(RayprobeError, match="no usual corruption"):
        stress(module, x)


def test_what_makes_no_sense_is_refused_before_any_work(tmp_path):
    module, x, _ = pictures()
    with pytest.raises(RayprobeError, match="is for pictures"):
        stress(nn.Linear(4, 2), torch.rand(5, 4), "jpeg", out=tmp_path / "run")
    with pytest.raises(RayprobeError, match="must know black and white"):
        stress(module, 255 * x, "jpeg", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_killed_run_resumes_and_grows_to_the_same_rows(tmp_path, monkeypatch):
    module, x, y = pictures()
    monkeypatch.setattr(run_record, "_MOST_INPUTS_PER_CHUNK", 4)
    names = ["rotate", "gaussian_noise"]
    write = Ledger.write
    for fatal in ("margins", "layers"):

        def dying(self, step, number, part, fatal=fatal):
            if step.stage == fatal and number == 1:
                raise SystemExit
            write(self, step, number, part)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Ledger, "write", dying)
            stress(module, (x, y), names, samples=8, out=tmp_path)
        partial = rayprobe.load(tmp_path)
        assert not partial.passes(0) and partial.report().exists()
    grown = stress(module, (x, y), names, samples=12, out=tmp_path)
    fresh = stress(module, (x, y), names)
    for name in ("breaking_points", "corruption_accuracy", "growth"):
        pd.testing.assert_frame_equal(grown.table(name), fresh.table(name))
    with pytest.raises(RayprobeError, match="corruption rotate: its code, version or options"):
        stress(module, (x, y), ["rotate:max=10", "gaussian_noise"], out=tmp_path)


def test_it_runs_on_a_device_and_reads_layers_with_probes():
    module, x, y = pictures(40)
    names = ["gaussian_blur", "jpeg", "shift_x", "brightness", "occlusion"]
    here = stress(module, (x, y), names, samples=2, probe="logit")
    with stand_in() as device:
        there = stress(module, (x, y), names, samples=2, device=device)
    strengths = [run.table("breaking_points").strength for run in (here, there)]
    np.testing.assert_allclose(*strengths, atol=0.02)
    assert len(here.ladder(here.rays["sample"][0], "jpeg").rungs) > 1


def test_the_bare_command_works_and_gates(tmp_path, rayprobe_command):
    command = ["stress", "--plugin", "lenet_mnist", "--samples", 4, "--out", tmp_path, "--quiet"]
    status, text, errors = rayprobe_command(*command, "--fail-under", 0.99)
    assert status == 1 and "A tenth of the pictures break by" in text and "Warning" not in text
    assert "inputs are correct under" in errors
    assert rayprobe_command(*command, "--format", "csv")[1].startswith(
        "corruption,severity,strength"
    )
