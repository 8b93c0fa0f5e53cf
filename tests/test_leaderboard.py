"""Several models in one command, and the published files of the corruption benchmarks."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from networks import Apply, linear
from rayprobe import RayprobeError
from rayprobe.schema.benchmarks import ALEXNET_ERRORS, KINDS
from rayprobe.zoo import Preprocessing

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]

QUIET = {"progress": False, "samples": "all"}


def push(x, strength):
    return x - strength[:, None] * x.sign()


def boundary_at(place):
    return linear([[0], [1]], [0, -place])


def on_a_line(count=60):
    x = torch.linspace(-1, 1, count)[:, None]
    return x, (x[:, 0] > 0).long()


def test_models_are_ranked_and_one_given_twice_shows_no_difference(tmp_path):
    models = {"poor": boundary_at(0.7), "good": boundary_at(0), "same": boundary_at(0)}
    weak = rayprobe.Corruption(push, end=0.2)
    ranking = rayprobe.stress(models, on_a_line(), corruptions=weak, out=tmp_path, **QUIET)
    table = ranking.table("leaderboard")
    assert table.model.tolist() == ["good", "same", "poor"] and table.parameters.tolist() == [4] * 3
    assert table.push_may_be_best.tolist() == [True, True, False] and table.ms_per_pass.min() > 0
    x, _ = on_a_line()
    survive = [(x.abs() > strength).float().mean() for strength in (0.04, 0.08, 0.12, 0.16, 0.2)]
    assert table.push[0] == table.push[1] == pytest.approx(np.mean(survive))
    assert "good and same tie as the best" in " ".join(ranking.summary().split())
    assert pd.read_csv(tmp_path / "leaderboard.csv").model.equals(table.model)
    assert rayprobe.compare(tmp_path).table().push.equals(table.push)
    assert set(ranking.table("breaking_points").model) == set(models)


def test_the_test_allows_for_the_number_of_models():
    """Six inputs of sixty tell two models apart, but not the best from one of many."""
    options = {"at": 0.001, "curve": False, "clip": False, **QUIET}
    few = {"best": boundary_at(0), "worse": boundary_at(0.2)}
    many = few | {f"other {number}": boundary_at(0.2) for number in range(2)}
    for models, may_be_best in ((few, False), (many, True)):
        table = rayprobe.evaluate(models, on_a_line(), **options).table("leaderboard")
        assert table["robust_accuracy@0.001_may_be_best"][1] == may_be_best


def test_a_model_that_fails_is_named_and_an_added_one_is_all_that_runs(tmp_path):
    def broken():
        raise OSError("no such file")

    options = {"corruptions": push, "out": tmp_path, **QUIET}
    models = {"a/1": boundary_at(0), "broken": broken, "wide": nn.Linear(5, 2)}
    ranking = rayprobe.stress(models, on_a_line(), **options)
    assert set(ranking.failures) == {"broken", "wide"} and not ranking.passes(0)
    assert "broken is left out: OSError: no such file" in ranking.summary()

    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("a-1/stages/*/*")}
    more = rayprobe.stress(
        {"a/1": boundary_at(0), "b": lambda: boundary_at(0.1)}, on_a_line(), **options
    )
    assert len(more.table()) == 2
    assert stamps and all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


def test_the_command_ranks_several_models_for_each_kind_of_run(tmp_path, rayprobe_command):
    models = ["--plugin", "lenet_mnist", "--model", "standard", "--model", "robust", "--samples", 4]
    gate = [
        "--norm",
        "linf",
        "--at",
        0.2,
        "--no-curve",
        "--attack",
        "fgsm",
        "--no-audit",
        "--quiet",
    ]
    status, text, _ = rayprobe_command("evaluate", *models, *gate, "--out", tmp_path)
    assert status == 0 and "robust at 0.2" in text and (tmp_path / "leaderboard.html").exists()
    status, latex, _ = rayprobe_command("compare", tmp_path, "--format", "latex")
    assert status == 0 and r"\label{tab:leaderboard}" in latex and "{robust}" in latex


def is_bright():
    return Apply(lambda x: 20 * (x.mean((1, 2, 3))[:, None] - 0.5))


def test_cifars_arrays_give_a_plain_loops_accuracy(tmp_path):
    source = np.random.default_rng(0)
    labels = np.arange(12) % 2
    np.save(tmp_path / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    arrays = {
        kind: source.integers(256, size=(60, 32, 32, 3), dtype=np.uint8) for kind in ("fog", "snow")
    }
    for kind, array in arrays.items():
        np.save(tmp_path / f"{kind}.npy", array)

    run = rayprobe.stress(is_bright(), corrupted=tmp_path, **QUIET)
    wanted = [
        ((array.mean((1, 2, 3)) > 127.5).reshape(5, 12) == labels).sum(1)
        for array in arrays.values()
    ]
    assert (
        run.table("corruption_accuracy").correct.tolist() == np.concatenate(wanted[::-1]).tolist()
    )
    assert "Clean accuracy is not known" in run.summary() and not run.passes(0)
    assert "gaussian_noise, shot_noise" in run.table("corruption_accuracy").doubts[0]
    with pytest.raises(RayprobeError, match="not the 12 pictures"):
        rayprobe.stress(is_bright(), torch.rand(5, 3, 32, 32), corrupted=tmp_path, **QUIET)


def test_imagenets_folders_are_not_cropped_again_and_a_missing_severity_is_named(tmp_path):
    def cropped(picture):
        return (
            torch.tensor(np.array(picture.crop((2, 2, 6, 6)).resize((8, 8)))).permute(2, 0, 1) / 255
        )

    def save(path, border, centre):
        pixels = np.full((8, 8, 3), border, np.uint8)
        pixels[2:6, 2:6] = centre
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)

    for label in (0, 1):
        save(tmp_path / f"val/{label}/picture{label}.png", 0, 255 * label)
        for severity in (1, 2, 4, 5):  # Only its border, which a crop would lose, has the label.
            border = 255 * (label if severity < 5 else 1 - label)
            save(tmp_path / f"c/weather/fog/{severity}/{label}/picture{label}.png", border, 128)
    prepare = Preprocessing((3, 8, 8), cropped, [0], [1])
    model = rayprobe.Model(is_bright(), input_shape=(3, 8, 8), prepare_image=prepare)
    ranking = rayprobe.stress({"a": model}, tmp_path / "val", corrupted=tmp_path / "c", **QUIET)
    table = ranking.table("corruption_accuracy")
    assert list(zip(table.severity, table.accuracy, strict=True)) == [
        (1, 1),
        (2, 1),
        (4, 1),
        (5, 0),
    ]
    (row,) = ranking.table("leaderboard").itertuples()
    assert row.clean_accuracy == 1 and np.isnan(row.fog) and "fog at severity 3" in row.doubts


RESNET_50 = [
    68.54,
    70.9,
    74.01,
    61.1,
    73.23,
    61.87,
    63.68,
    67.85,
    62.68,
    54.5,
    32.16,
    60.9,
    55.04,
    55.14,
    46.16,
]


def test_resnet_50s_errors_give_its_mce_and_fewer_classes_give_none():
    def erring(kind, error):
        def function(x, severity):
            """It spoils its share of the 5,000 pairs of an input and a severity."""
            return x + (5 * x + severity[:, None] - 1 < round(50 * error))

        return rayprobe.Corruption(function, name=kind, end=5, benchmark="imagenet-c")

    nearest_class = Apply(lambda x: -(x - torch.arange(1000)).abs())
    kinds = [erring(kind, error) for kind, error in zip(KINDS, RESNET_50, strict=True)]
    x, y = torch.arange(1000.0)[:, None], torch.arange(1000)
    options = {"corruptions": kinds, "curve": False, **QUIET}
    table = rayprobe.stress({"a": nearest_class}, (x, y), **options).table()
    by_hand = np.mean(np.array(RESNET_50) / list(ALEXNET_ERRORS.values()))
    assert table.mce[0] == pytest.approx(by_hand, abs=0.02) and "generated here" in table.doubts[0]
    some = rayprobe.stress({"a": nearest_class}, (x[:10], y[:10]), **options).table()
    assert "mce" not in some and "10 of ImageNet's 1,000 classes" in some.doubts[0]
