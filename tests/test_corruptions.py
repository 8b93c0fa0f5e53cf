"""Each stock corruption against an implementation that shares no code with it."""

import colorsys
import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from rayprobe import RayprobeError, corrupt
from rayprobe.testing import run_checks

STOCK = "gaussian_noise gaussian_blur jpeg brightness contrast gamma rotate shift_x shift_y zoom"


@pytest.fixture
def x():
    return torch.randint(256, (2, 3, 18, 26)) / 255


def by_plane(x, function):
    planes = [function(plane) for plane in x.double().flatten(0, 1).numpy()]
    return torch.tensor(np.stack(planes)).view(x.shape).float()


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", [*STOCK.split(), "occlusion"])
def test_it_conforms(name):
    assert {outcome.status for outcome in run_checks(name, "corruption")} == {"passed"}


@pytest.mark.parametrize("sigma", [0.3, 1.5, 9])
def test_blur_is_scipys(x, sigma):
    wanted = by_plane(x, lambda plane: ndimage.gaussian_filter(plane, sigma, mode="nearest"))
    assert_close(corrupt(x, "gaussian_blur", strength=sigma), wanted)


@pytest.mark.parametrize("degrees", [-30, 7.5, 90])
def test_rotation_is_scipys(x, degrees):
    options = {"reshape": False, "order": 1, "mode": "grid-constant"}
    wanted = by_plane(x, lambda plane: ndimage.rotate(plane, degrees, **options))
    assert_close(corrupt(x, "rotate", strength=degrees), wanted)


@pytest.mark.parametrize("pixels", [-2.25, 3, 40])
def test_shifts_are_scipys(x, pixels):
    for name, way in (("shift_x", (0, pixels)), ("shift_y", (pixels, 0))):
        options = {"shift": way, "order": 1, "mode": "grid-constant", "cval": 0.5}
        wanted = by_plane(x, lambda plane, options=options: ndimage.shift(plane, **options))
        assert_close(corrupt(x, f"{name}:fill=0.5", strength=pixels), wanted)


@pytest.mark.parametrize("factor", [0.6, 1.4])
def test_zoom_is_scipys(x, factor):
    centre = (np.array(x.shape[2:]) - 1) / 2
    options = {"offset": centre - centre / factor, "order": 1, "mode": "grid-constant"}
    wanted = by_plane(x, lambda one: ndimage.affine_transform(one, np.eye(2) / factor, **options))
    assert_close(corrupt(x, "zoom", strength=factor), wanted)


@pytest.mark.parametrize("added", [-0.3, 0.4])
def test_brightness_is_added_to_the_value_of_hsv(x, added):
    x[0, :, 0, 0] = 0
    wanted = []
    for pixel in x.movedim(1, -1).reshape(-1, 3).tolist():
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
        wanted.append(colorsys.hsv_to_rgb(hue, saturation, min(max(value + added, 0), 1)))
    wanted = torch.tensor(wanted).view(2, 18, 26, 3).movedim(-1, 1)
    assert_close(corrupt(x, "brightness", strength=added), wanted)


def test_contrast_and_gamma_have_their_closed_forms(x):
    wanted = by_plane(x, lambda plane: plane.mean() + 0.3 * (plane - plane.mean()))
    assert_close(corrupt(x, "contrast", strength=0.3), wanted)
    assert_close(corrupt(x, "gamma", strength=0.5), by_plane(x, np.sqrt))


def test_jpeg_is_what_pillow_saves_and_the_picture_itself_comes_first(x):
    found = corrupt(x, "jpeg", strength=[12, 101])
    file = io.BytesIO()
    Image.fromarray((255 * x[0]).round().byte().permute(1, 2, 0).numpy()).save(
        file, "JPEG", quality=12
    )
    assert_close(found[0], torch.tensor(np.array(Image.open(file))).permute(2, 0, 1) / 255)
    assert torch.equal(found[1], x[1])


def test_noise_is_one_draw_for_each_input_at_every_strength():
    grey = torch.full((2, 1, 100, 100), 0.5)
    weak, strong = (corrupt(grey, "gaussian_noise", strength=sigma) - 0.5 for sigma in (0.01, 0.1))
    assert strong.std() == pytest.approx(0.1, rel=0.03) and not torch.equal(strong[0], strong[1])
    assert_close(10 * weak, strong)
    assert not torch.equal(corrupt(grey, "gaussian_noise", strength=0.1, seed=1) - 0.5, strong)


def test_a_patch_covers_its_share_of_the_area():
    changed = corrupt(torch.ones(3, 1, 20, 31), "occlusion", strength=[0.01, 0.2, 0.5])
    assert_close(1 - changed.mean((1, 2, 3)), torch.tensor([0.01, 0.2, 0.5]))


def test_other_ranges_and_pictures_without_channels_get_the_same_change(x):
    wanted = corrupt(x[:, :1], "rotate", severity=3)
    assert_close(
        corrupt(2 * x[:, 0] - 1, "rotate", strength=20, bounds=(-1, 1)), 2 * wanted[:, 0] - 1
    )


@pytest.mark.parametrize(
    ("data", "name", "options", "message"),
    [
        (torch.rand(4, 9), "jpeg", {"severity": 1}, "is for pictures"),
        (torch.randn(1, 3, 8, 8), "jpeg", {"severity": 1}, "must know black and white"),
        (torch.rand(1, 3, 8, 8), "jpeg", {"strength": 7.5}, "whole steps"),
        (torch.rand(1, 3, 8, 8), "gaussian_blur", {"strength": -1}, "no strength -1"),
        (torch.rand(1, 3, 8, 8), "rotat", {"severity": 1}, "Did you mean 'rotate'"),
        (torch.rand(1, 3, 8, 8), "rotate", {}, "either a strength or a severity"),
    ],
)
def test_what_makes_no_sense_is_refused(data, name, options, message):
    with pytest.raises(RayprobeError, match=message):
        corrupt(data, name, **options)
