"""The nearest boundary is known for a linear model, and is a real flip for any other."""

import pytest
import torch
from torch import nn

import rayprobe
from networks import linear, linear_nearest, mlp
from rayprobe import RayprobeError

every_method = pytest.mark.parametrize("method", ["deepfool", "ddn", "best"])


def points(x, found):
    return x + found.distance[:, None] * found.direction


@every_method
@pytest.mark.parametrize("classes", [2, 5])
def test_a_linear_model_has_its_closed_form_distance(method, classes):
    layer, x = nn.Linear(20, classes), torch.randn(40, 20)
    distance, new_class = linear_nearest(layer, x)
    found = rayprobe.nearest(layer, x, method)
    torch.testing.assert_close(found.direction.norm(dim=1), torch.ones(40))
    assert (found.distance >= distance - 1e-5).all()
    if method == "ddn" and classes > 2:  # It follows a blend of the rivals, so it only comes close.
        assert (found.distance / distance).median() < 1.25
    else:
        torch.testing.assert_close(found.distance, distance.float(), atol=2e-4, rtol=0)
        assert found.new_class.equal(new_class)


@every_method
@pytest.mark.parametrize("curved", [False, True])
def test_the_point_found_has_another_class(method, curved):
    model, x = mlp(10, 32, 32, 4), 3 * torch.randn(200, 10)
    if curved:
        model[1] = nn.GELU()
    found = rayprobe.nearest(model, x, method)
    kept = found.new_class >= 0
    assert kept.float().mean() > 0.95
    x, there = x[kept], points(x, found)[kept]
    assert model(there).argmax(1).equal(found.new_class[kept])
    assert (model(x).argmax(1) != found.new_class[kept]).all()
    short_of_it = x.lerp(there, 1 - 1e-3 / found.distance[kept, None])
    assert model(short_of_it).argmax(1).equal(model(x).argmax(1))


def test_the_point_found_is_clear_of_rounding_at_a_shallow_crossing():
    # The lead grows by one float32 step of the logits for each 3e-5 along the ray.
    layer, x = linear([[0], [0.004]], [1, 1]), -1 - torch.rand(50, 1)
    found = rayprobe.nearest(layer, x)
    stay, flip = layer(points(x, found)).T
    assert (flip - stay > 4 * torch.finfo(torch.float32).eps).all()
    torch.testing.assert_close(found.distance, -x[:, 0], atol=5e-4, rtol=0)


def test_best_is_never_worse_than_deepfool():
    model, x = mlp(10, 32, 32, 4), 3 * torch.randn(50, 10)
    best, deepfool = (rayprobe.nearest(model, x, name).distance for name in ("best", "deepfool"))
    assert (best <= deepfool).all()
    assert best.mean() < deepfool.mean()


@every_method
def test_clipping_keeps_the_point_in_range(method):
    model, x = linear([[0, 0], [1, 1]], [1.6, 0]), torch.tensor([[0.9, 0.1]])
    found = rayprobe.nearest(model, x, method, clip=True)
    there = points(x, found)
    assert there.max() <= 1 + 1e-6
    assert model(there).argmax(1) == 1
    assert found.distance.item() == pytest.approx(0.26**0.5, rel=0.02)


@every_method
def test_no_boundary_in_range_gives_nan(method):
    found = rayprobe.nearest(linear([[0], [1]], [2, 0]), torch.rand(3, 1), method, clip=True)
    assert found.distance.isnan().all()
    assert found.direction.isnan().all()
    assert (found.new_class == -1).all()


@every_method
def test_a_thousand_classes(method):
    layer, x = nn.Linear(200, 1000), torch.randn(16, 200)
    found = rayprobe.nearest(layer, x, method)
    assert layer(points(x, found)).argmax(1).equal(found.new_class)
    assert (found.new_class != layer(x).argmax(1)).all()
    if method != "ddn":
        expected = linear_nearest(layer, x)[0].float()
        torch.testing.assert_close(found.distance, expected, atol=2e-4, rtol=0)


def test_the_final_check_uses_classes_that_the_attack_did_not_follow():
    # The class that is last at the origin rises fastest, and takes over at 0.1.
    layer = linear([[0], [1], [100]], [0, -1, -10])
    found = rayprobe.nearest(layer, torch.zeros(1, 1), rivals=1)
    assert (found.distance.item(), found.new_class) == (pytest.approx(0.1, abs=1e-4), 2)


def test_a_wrong_method_or_option_lists_the_right_ones():
    with pytest.raises(RayprobeError, match="Did you mean 'deepfool'"):
        rayprobe.nearest(nn.Linear(2, 2), torch.rand(1, 2), "deepfol")
    with pytest.raises(RayprobeError, match="gamma"):
        rayprobe.nearest(nn.Linear(2, 2), torch.rand(1, 2), "ddn", overshoot=1)
