"""What a run says of its masks, bounds and columns before the work starts."""

import shlex
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import rayprobe
from rayprobe import Model, RayprobeError, Split
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import Reader
from rayprobe.data.sources import as_data
from rayprobe.data.threats import run_threats
from rayprobe.schema.settings import Settings

MODEL = Model(nn.Identity())


def table(rows=20):
    values = np.random.default_rng(0).random((rows, 4), np.float32)
    return pd.DataFrame(values, columns=["income", "debt/income", "smoker", "no. of children"])


def screen(data, model=MODEL, samples=None, **options):
    """The threats of a run on `data`, and its warnings."""
    split = as_data(data, model).analysed
    reader = Reader(split, split.read(0).float())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        samples = samples or range(split.size)
        threats = run_threats(reader, model, Classes([0, 1]), samples, Settings(**options))
    return threats, [str(warning.message) for warning in caught]


def test_a_value_out_of_bounds_stops_the_run_before_it_starts(tmp_path):
    frame = table(600).assign(label=0)
    frame.loc[500, "smoker"] = 1.25
    frame.to_csv(tmp_path / "t.csv", index=False)
    message = r"Input 500 \(t.csv line 502\) has 1.25 in column 'smoker', outside .* \[0, 1\]"
    with pytest.raises(RayprobeError, match=message):
        rayprobe.evaluate(nn.Linear(4, 2), tmp_path / "t.csv", samples="all", out=tmp_path / "r")
    assert not (tmp_path / "r").exists()
    for options in ({"bounds": "data"}, {"clip": False}, {"clip": True, "samples": [499, 501]}):
        assert not screen(tmp_path / "t.csv", **options)[1]


def test_an_array_names_the_place_and_that_places_bounds():
    x = torch.rand(9, 3, 4, 4)
    x[2, 0, 0, 0] = torch.nan
    x[7, 2, 1, 3] = -3
    low = torch.tensor([0, -1, -2]).reshape(3, 1, 1)
    with pytest.raises(RayprobeError, match=r"Input 7 has -3 at feature 2, 1, 3, .* \[-2, 1\]"):
        screen(x, clip=(low, 1))


def test_picture_files_are_not_decoded_to_check_their_bounds():
    read = []
    split = Split(9, lambda i: read.append(i) or torch.zeros(3, 4, 4), "", paths=list("123456789"))
    screen(split, clip=True)
    assert read == [0]


@pytest.mark.parametrize(
    "options",
    [
        {"mask": torch.zeros(4)},
        {"mask": "income,debt/income,smoker,no. of children", "invert_mask": True},
        {"mask": "income", "scale": [0, 1, 1, 1]},
        {"mask": "smoker", "bounds": "data"},
    ],
)
def test_a_mask_that_frees_nothing_is_refused(options):
    with pytest.raises(RayprobeError, match="mask lets nothing change"):
        screen(table().assign(smoker=0.5), **options)


def test_black_pictures_as_masks(tmp_path):
    for folder, shades in {"pictures": (200, 200), "masks": (255, 0)}.items():
        (tmp_path / folder).mkdir()
        for number, shade in enumerate(shades):
            Image.new("L", (2, 2), shade).save(tmp_path / folder / f"{number}.png")
    with pytest.raises(RayprobeError, match="mask lets nothing change"):
        screen(tmp_path / "pictures", mask=tmp_path / "masks/1.png")
    (said,) = screen(tmp_path / "pictures", mask=tmp_path / "masks")[1]
    assert "in 1 of 2 inputs" in said and "input 1" in said


def test_a_masks_columns_are_not_taken_for_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "income").mkdir()
    assert screen(table(), mask="income")[0].whole.mask.tolist() == [[True, False, False, False]]
    assert screen(table(), mask="debt/income")[0].described.mask.startswith("debt/income (")
    assert "… (" in screen(table(), mask=",".join(["smoker"] * 50))[0].described.mask


def test_a_mask_of_columns_follows_the_models_shape(tmp_path):
    table().to_csv(tmp_path / "t.csv", index=False)
    threats, _ = screen(tmp_path / "t.csv", Model(nn.Identity(), input_shape=(4, 1)), mask="smoker")
    assert threats.whole.mask.tolist() == [[[False], [False], [True], [False]]]


@pytest.mark.parametrize(
    ("whole", "mask", "named", "left_free"),
    [
        (["smoker", "no. of children"], None, "smoker, no. of children", [1, 1, 0, 0]),
        (["no. of children"], None, "no. of children", [1, 1, 1, 0]),
        (["smoker", "no. of children"], "income,smoker", "smoker", [1, 0, 0, 0]),
    ],
)
def test_whole_columns_are_named_with_a_remedy_that_works(whole, mask, named, left_free):
    frame = table()
    frame[whole] = frame[whole] > 0.5
    (said,) = screen(frame, mask=mask)[1]
    assert f"row: {named}. To hold" in said
    _, columns, *inverted = shlex.split(said.partition("fixed: ")[2])
    threats, said = screen(frame, mask=columns, invert_mask=bool(inverted))
    assert threats.whole.mask.int().tolist() == [left_free] and not said


def test_whole_columns_without_names_are_numbered():
    x = table().assign(smoker=range(20), income=1.7e9).to_numpy()
    (said,) = screen(x)[1]
    assert "row: feature 2. " in said and ".npy" in said
