import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe.data.sources import as_data

RAMP = np.array([[0, 0.2], [0.6, 0.8], [1, 1]])


def levels(white, kind):
    return (RAMP * white).round(6).astype(kind)


@pytest.fixture
def read(tmp_path):
    def read(stored, name, options="", **fields):
        if name.endswith(".npy"):
            np.save(tmp_path / name, stored[None, None])
        else:
            Image.fromarray(stored).save(tmp_path / name)
        model = Model(nn.Identity(), **{"input_shape": (1, 3, 2), **fields})
        return as_data(f"{tmp_path / name}{options}", model)

    return read


def doubted(data):
    found = [one for one in data.doubts if one.kind == "white-level"]
    assert found == list(data.doubts)
    assert all(one.may_flatter and ":white=" in one.remedy for one in found)
    return " ".join(one.text for one in found)


def first(data):
    return pytest.approx(data.analysed.read(0)[0].numpy(), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", ["a.npy", "a.png"])
@pytest.mark.parametrize("bounds", [(0, 1), (0, 255), (-1, 1)])
@pytest.mark.parametrize(
    ("white", "kind", "guess"),
    [(255, "u1", False), (65535, "u2", False), (255, "u2", True), (4095, "u2", True)],
)
def test_pixels_fill_the_models_range(read, name, bounds, white, kind, guess):
    data = read(levels(white, kind), name, bounds=bounds)
    assert first(data) == bounds[0] + RAMP * (bounds[1] - bounds[0])
    assert bool(doubted(data)) == (guess and white != bounds[1])
    assert not read(levels(white, kind), name, f":white={white}", bounds=bounds).doubts


@pytest.mark.parametrize("name", ["a.npy", "a.png"])
def test_bytes_of_0_and_1_are_black_and_white_unless_told_otherwise(read, name):
    stored = (RAMP > 0.5).astype(np.uint8)
    data, told = read(stored, name), read(stored, name, ":white=255")
    assert first(data) == stored and "1 is taken as white" in doubted(data)
    assert first(told) == stored / 255 and not told.doubts


@pytest.mark.parametrize("name", ["a.npy", "a.png"])
def test_dark_pixels_are_pointed_out_and_can_be_settled(read, name):
    assert not doubted(read(levels(15, "u1"), name)) and doubted(read(levels(16000, "u2"), name))
    assert "very dark" in read(levels(15, "u1"), name).notes[0]
    assert first(read(levels(15, "u1"), name, ":white=15")) == RAMP
    assert first(read(levels(15, "u1"), name, bounds=(0, 15))) == RAMP * 15
    with pytest.raises(RayprobeError, match="pixel of 15, but 10"):
        read(levels(15, "u1"), name, ":white=10").analysed.read(0)
    with pytest.raises(RayprobeError, match="positive"):
        read(levels(15, "u1"), name, ":white=0")


@pytest.mark.parametrize(
    ("stored", "bounds", "expected", "note"),
    [
        (levels(255, "f4"), (0, 255), RAMP * 255, None),
        (levels(255, "i8"), (-1, 1), RAMP * 2 - 1, "255 is taken as white"),
        (RAMP, (0, 255), RAMP * 255, "stretched"),
        (RAMP, (-1, 1), RAMP, None),
        (RAMP > 0.5, (0, 255), (RAMP > 0.5) * 255, None),
        (levels(255, "u1"), (-math.inf, math.inf), RAMP, None),
        (levels(255, "f4"), (0, math.inf), RAMP * 255, "not scaled"),
    ],
)
def test_other_arrays_reach_the_range_or_name_the_doubt(read, stored, bounds, expected, note):
    data = read(stored, "a.npy", bounds=bounds)
    assert first(data) == expected
    assert note in doubted(data) if note else not data.doubts


@pytest.mark.parametrize("kind", ["u1", "f4"])
def test_rows_of_bytes_are_doubted_unless_the_bounds_hold_them(tmp_path, kind):
    np.save(path := tmp_path / "a.npy", np.arange(256).reshape(2, 128).astype(kind))
    assert doubted(as_data(path, Model(nn.Identity())))
    assert not as_data(f"{path}:white=255", Model(nn.Identity())).doubts
    assert not as_data(path, Model(nn.Identity(), bounds=(0, 255))).doubts


@pytest.mark.parametrize("shape", [(16, 16), (784,), (1024,)])
def test_a_square_embedding_is_no_picture(tmp_path, shape):
    x = np.random.default_rng(0).normal(0, 30, (3, *shape)).astype("f4")
    np.save(tmp_path / "a.npy", x)
    data = as_data(tmp_path / "a.npy", Model(nn.Linear(shape[-1], 2)))
    assert torch.equal(data.analysed.read(0), torch.tensor(x[0])) and not data.doubts


@pytest.mark.parametrize("name", ["a.npy", "a.png"])
def test_each_channel_may_have_its_own_bounds(read, name):
    low, high = torch.tensor([[-1.0, -2, -3], [1, 4, 9]]).view(2, 3, 1, 1)
    x = read(levels(255, "u1"), name, input_shape=(3, 3, 2), bounds=(low, high)).analysed.read(0)
    assert torch.allclose(x, low + torch.tensor(RAMP).float() * (high - low), atol=1e-6)


def test_a_models_own_preparation_is_not_scaled_again(read):
    def prepare(image):
        return torch.tensor(np.asarray(image))[None].float()

    picture = read(levels(4095, "u2"), "a.png", bounds=(0, 255), prepare_image=prepare)
    assert first(picture) == RAMP * 255
    for kind in ("u1", "f4"):
        array = read(levels(255, kind), "a.npy", bounds=(0, 255), prepare_array=lambda x: x * 255)
        assert first(array) == RAMP * 255


def test_deep_pictures_keep_their_levels(read):
    stored = np.array([[4000, 4001], [4002, 0], [1, 4095]], np.uint16)
    assert first(read(stored, "a.png", bounds=(0, 4095))) == stored


def test_a_whole_folder_has_one_scale_for_each_depth(tmp_path):
    for name, level in (
        ("a.png", np.uint8(255)),
        ("b.png", np.uint16(51)),
        ("c.png", np.uint16(4095)),
    ):
        Image.fromarray(np.full((2, 2), level)).save(tmp_path / name)
    split = as_data(tmp_path, Model(nn.Identity())).analysed
    assert [split.read(i).max().item() for i in range(3)] == pytest.approx([1, 51 / 4095, 1])


@pytest.mark.parametrize("name", ["a.npy", "a.png"])
def test_the_scale_is_part_of_the_fingerprint(read, tmp_path, name):
    usual = read(levels(100, "u1"), name).analysed.fingerprint
    scaled = as_data(f"{tmp_path / name}:white=100", Model(nn.Identity())).analysed.fingerprint
    bounded = as_data(tmp_path / name, Model(nn.Identity(), bounds=(0, 255))).analysed.fingerprint
    assert len({usual, scaled, bounded}) == 3
