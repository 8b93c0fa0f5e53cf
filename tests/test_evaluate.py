"""Robust accuracy, its witnesses, and the warning on masked gradients."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats
from torch import nn

import rayprobe
from networks import Apply, linear, linear_nearest
from published import published
from rayprobe import RayprobeError, RayprobeWarning
from rayprobe_lenet_mnist.mnist import read_split
from studies import analyze

MASKED = "probably less robust"


def evaluate(*arguments, **settings):
    return rayprobe.evaluate(*arguments, **{"samples": "all", "progress": False} | settings)


def words(run):
    return " ".join(run.summary().split())


def test_the_table_counts_a_linear_models_closed_form_distances():
    layer, x = nn.Linear(10, 3), torch.randn(80, 10)
    labels = layer(x).argmax(1)
    labels[:5], x[5] = (labels[:5] + 1) % 3, torch.nan
    run = evaluate(layer, (x, labels), at=[0.5, "1/5"], clip=False)
    distance, table = linear_nearest(layer, x)[0][6:], run.table("robust_accuracy")
    assert table.eps.tolist() == [0.2, 0.5]
    assert table.loc[0, ["n", "correct", "failed", "left_out"]].tolist() == [79, 74, 0, 1]
    assert table.robust.tolist() == [int((distance > eps).sum()) for eps in table.eps]
    expected = stats.binomtest(table.robust[0], 79).proportion_ci(method="exact")
    assert (table.accuracy_low[0], table.accuracy_high[0]) == pytest.approx(expected, abs=1e-6)
    assert (
        run.table("robust_accuracy_by_class").groupby("eps").robust.sum().tolist()
        == table.robust.tolist()
    )
    assert run.table("robust_accuracy", at=1).robust[0] == (distance > 1).sum()
    curve = run.table("accuracy").query("direction == 'nearest boundary'").set_index("eps").accuracy
    assert (curve[0], curve[0.5]) == (74 / 79, table.accuracy[1]) and "upper bound" in words(run)


def test_an_input_whose_attack_fails_is_never_robust():
    def fussy(x, context):
        if (x[:, 0] == 7).any():
            raise ValueError("seven")
        return -x * torch.nan

    x = torch.tensor([[9.0], [7], [8]])
    (row,) = (
        evaluate(linear([[1], [0]], [0, 0]), x, at=1, clip=False, attack=fussy)
        .table("robust_accuracy")
        .itertuples()
    )
    assert (row.n, row.robust, row.failed) == (3, 2, 1)


def test_a_plugins_attack_bounds_the_nearest_boundary_and_is_not_trusted():
    def too_far(x, context):
        return -3 * x

    def too_short(x, context):
        return -0.1 * x

    layer, x = linear([[1], [0]], [0, 0]), torch.tensor([[2.0], [5]])
    assert rayprobe.nearest(layer, x, too_far).distance.tolist() == pytest.approx([2, 5], abs=2e-4)
    assert rayprobe.nearest(layer, x, too_short).distance.isnan().all()
    rays = analyze(layer, x, directions=["mfgm"], attack=too_far).rays
    assert (
        rays.attack_margin.tolist() == pytest.approx([2, 5], abs=2e-4)
        and rays.deepfool_margin.notna().all()
    )


@pytest.fixture(scope="module", params=[("linf", 32 / 255), ("l2", 1.5)])
def digits(request, tmp_path_factory):
    (norm, eps), model = request.param, rayprobe.load_model("lenet_mnist")
    x, labels = (part[:16] for part in read_split("t10k"))
    labels[0] = 3
    run = evaluate(
        model, (x, labels), norm=norm, at=eps, attack="best", out=tmp_path_factory.mktemp("run")
    )

    def assert_adversarial(samples, points):
        assert (model.module(points).argmax(1) != labels[samples]).all()
        assert (points - x[samples]).flatten(1).norm(
            2 if norm == "l2" else torch.inf, 1
        ).max() <= eps + 1e-6
        assert 0 <= points.min() <= points.max() <= 1

    return run, eps, assert_adversarial


def test_every_input_that_is_not_robust_has_a_witness(digits):
    run, eps, assert_adversarial = digits
    samples, points = rayprobe.load(run.folder).adversarial(eps)
    assert 3 < len(samples) == 16 - run.table("robust_accuracy").robust[0] < 16
    assert_adversarial(samples, points)


@pytest.mark.filterwarnings("ignore:.*8 bits")
def test_exported_pictures_still_flip_when_they_are_read_back(digits, tmp_path, rayprobe_command):
    run, eps, assert_adversarial = digits
    assert rayprobe_command("export", run.folder, "--at", eps, "--to", tmp_path / "png")[0] == 0
    table = pd.read_csv(tmp_path / "png" / "labels.csv")
    read_back = torch.stack(
        [
            torch.tensor(np.asarray(Image.open(tmp_path / "png" / file)))[None] / 255
            for file in table.file
        ]
    )
    assert_adversarial(torch.tensor(table["sample"]), read_back)
    assert len(table) >= len(run.adversarial(eps)[0]) - 1 and read_back.equal(
        run.adversarial(eps, quantise=True)[1]
    )
    assert (
        "not empty"
        in rayprobe_command("export", run.folder, "--at", eps, "--to", tmp_path / "png")[2]
    )

    rayprobe_command("export", run.folder, "--at", eps, "--to", tmp_path / "points.npz")
    with np.load(tmp_path / "points.npz") as arrays:
        assert_adversarial(torch.tensor(arrays["samples"]), torch.tensor(arrays["x"]))


def test_export_counts_unchanged_inputs_apart_and_refuses_other_files(
    digits, tmp_path, rayprobe_command
):
    run, eps, _ = digits
    export = "export", run.folder, "--at", eps, "--to"
    made = len(run.adversarial(eps)[0]) - 1
    said = rayprobe_command(*export, tmp_path / "a.npz")[1]
    assert f"{made} adversarial points" in said and "1 unchanged input" in said
    with np.load(tmp_path / "a.npz") as arrays:
        assert arrays["attacked"].sum() == made
        assert np.array_equal(arrays["attacked"], arrays["distance"] > 0)
    rayprobe_command(*export, tmp_path / "pictures")
    assert (~pd.read_csv(tmp_path / "pictures" / "labels.csv").attacked).sum() == 1
    assert "not to" in rayprobe_command(*export, tmp_path / "a.npy")[2]
    assert not (tmp_path / "a.npy").exists()


def test_a_budget_in_grey_levels_and_bounds_without_clipping_are_refused():
    module, x = nn.Sequential(nn.Flatten(), nn.Linear(256, 2)), torch.rand(2, 1, 16, 16)
    with pytest.raises(RayprobeError, match="write 8/255"):
        evaluate(module, x, norm="linf", at=8, attack="deepfool")
    with pytest.raises(RayprobeError, match="not both"):
        evaluate(module, x, clip=False, bounds=(0, 1))


def test_an_attack_that_has_no_gradient_fails_even_where_a_random_ray_flips():
    module = Apply(lambda x: torch.cat([1 + 0 * x, (x.abs() - 3).relu()], 1))
    run = evaluate(module, torch.zeros(4, 1), at=1, clip=False, attack="deepfool")
    (row,) = run.table("robust_accuracy").itertuples()
    assert (row.robust, row.failed) == (0, 4)


def test_what_does_not_survive_8_bits_is_counted_and_left_out():
    module = nn.Sequential(nn.Flatten(), linear([[0] * 256, [1] * 256], [0.1, 0]))
    run = evaluate(module, torch.zeros(2, 1, 16, 16), norm="linf", at="0.5/255", attack="best")
    assert (
        len(run.adversarial("0.5/255")[0]) == len(run.adversarial("1/255", quantise=True)[0]) == 2
    )
    with pytest.warns(RayprobeWarning, match="2 points"):
        assert not len(run.adversarial("0.5/255", quantise=True)[0])


def test_witnesses_can_be_turned_off_and_are_restored_if_lost(tmp_path):
    layer, x = nn.Linear(4, 2), torch.rand(5, 4)
    with pytest.raises(RayprobeError, match="no adversarial points"):
        evaluate(layer, x, witnesses=False, out=tmp_path / "lean").adversarial(9)
    assert not (tmp_path / "lean" / "points").exists()
    points = evaluate(layer, x, clip=False, out=tmp_path / "run").adversarial(9)[1]
    (tmp_path / "run" / "points" / "attacks" / "00000.npz").unlink()
    assert evaluate(layer, x, clip=False, out=tmp_path / "run").adversarial(9)[1].equal(points)


def test_the_command_prints_tables_and_is_a_gate(tmp_path, rayprobe_command):
    arguments = [
        "evaluate",
        "--plugin",
        "lenet_mnist",
        "--samples",
        6,
        "--norm",
        "linf",
        "--attack",
        "best",
        "--quiet",
    ]
    arguments += ["--at", "2/255", "--at", "0.3", "--out", tmp_path]
    status, output, _ = rayprobe_command(*arguments, "--format", "csv", "--fail-under", 0)
    assert status == 0 and pd.read_csv(io.StringIO(output)).robust.tolist() == [6, 0]
    status, output, errors = rayprobe_command(*arguments, "--format", "latex", "--fail-under", 0.4)
    assert (
        status == 1
        and "0 of 6" in errors
        and r"$\varepsilon = 2/255$" in output
        and "upper bound" in output
    )
    assert (
        "2/255" in rayprobe_command(*arguments)[1]
        and rayprobe.compare(tmp_path, tmp_path).table("robust_accuracy").robust.tolist()
        == [6, 6, 0] * 2
    )
    assert (
        rayprobe_command(*arguments[:-6], "--fail-under", 0.4)[0]
        == rayprobe_command(*arguments, "--at", "8/0")[0]
        == 2
    )


def test_a_model_with_no_correct_input_fails_the_gate(tmp_path, rayprobe_command):
    x, labels = (part[:4] for part in read_split("t10k"))
    np.savez(tmp_path / "wrong.npz", x=1 - x, y=(labels + 1) % 10)
    arguments = (
        "--plugin",
        "lenet_mnist",
        "--data",
        tmp_path / "wrong.npz",
        "--out",
        tmp_path / "run",
    )
    assert rayprobe_command("evaluate", *arguments, "--at", 0.1, "--fail-under", 0.01)[0] == 1


def test_flips_outside_the_models_range_are_reported():
    layer, x = linear([[0], [1]], [1.5, 0]), torch.rand(8, 1)
    run = analyze(layer, x, directions=["mfgm"])
    np.testing.assert_allclose(run.rays.outside, 0.5, atol=1e-3)
    assert "100% of the smallest changes that flip an answer take values outside" in words(run)


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
@pytest.mark.parametrize(
    "defence",
    [
        lambda x: (4 * x).round() / 4,
        lambda x: ((4 * x).floor() + (30 * ((4 * x).frac() - 0.5)).sigmoid()) / 4,
    ],
    ids=["rounding", "staircase"],
)
def test_a_defence_on_the_input_is_flagged_and_its_bound_tightened(defence):
    bare = nn.Sequential(nn.Flatten(), nn.Linear(100, 16), nn.ReLU(), nn.Linear(16, 3))
    x = (4 * torch.rand(12, 1, 10, 10)).round() / 4
    with torch.no_grad():
        bare[-1].bias -= bare(x).mean(0)
    defended = Apply(lambda x, bare: bare(defence(x)), bare)
    assert words(analyze(defended, x, norm="linf", clip=True)).startswith(
        f"Warning: The model is {MASKED}"
    )
    assert MASKED not in words(analyze(bare, x, norm="linf", clip=True))
    # Moving a pixel by half a step moves it by a whole one, and a whole step flips all of these.
    assert rayprobe.nearest(bare, x, "best", norm="linf", clip=True).distance.max() < 0.25
    assert rayprobe.nearest(defended, x, "strong", norm="linf", clip=True).distance.max() < 0.135


@pytest.mark.parametrize(
    ("name", "norm", "masked"),
    [("madry_tiny", "l2", True), ("madry_tiny", "linf", True), ("resnet2b", "linf", False)],
)
def test_published_models_draw_the_warning_only_if_they_mask(name, norm, masked, test_data):
    module, x, labels = published(test_data, name, 100)
    run = analyze(
        module,
        (x, labels),
        samples=30,
        norm=norm,
        clip=True,
        budget=0,
        directions=["gaussian"],
        planes=0,
    )
    assert (MASKED in words(run)) == masked


def test_strong_breaks_a_model_that_masks_its_gradients(test_data):
    module, x, labels = published(test_data, "madry_tiny", 60)
    assert evaluate(module, (x, labels), at=2).table("robust_accuracy").robust[0] <= 1
