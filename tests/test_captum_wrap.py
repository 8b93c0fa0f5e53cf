import pytest
import torch
from torch import nn

import rayprobe_captum
from rayprobe import RayprobeError
from test_captum_directions import (
    Net,
    aim,
    margin_weights,
    record_batch_sizes,
    shared,
    small_cnn,
    state_of,
)

attr = pytest.importorskip("captum.attr")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
wrap = rayprobe_captum.wrap


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("saliency", lambda net: wrap(attr.Saliency(net))),
        ("saliency", lambda net: wrap(attr.Saliency(lambda x: net(x)))),
        ("saliency:target=logit", lambda net: wrap(attr.Saliency(net), target="logit")),
        ("saliency", lambda net: wrap(attr.NoiseTunnel(attr.Saliency(net)), stdevs=0.0)),
        ("deeplift", lambda net: wrap(attr.DeepLift(net))),
        ("deeplift", lambda net: wrap(attr.DeepLiftShap(net))),
        ("deeplift:baseline=0.25", lambda net: wrap(attr.DeepLift(net), baselines=0.25)),
        ("guided_backprop", lambda net: wrap(attr.GuidedBackprop(net))),
        ("gradcam", lambda net: wrap(attr.LayerGradCam(net, net[2]))),
        ("gradient_shap", lambda net: wrap(attr.GradientShap(net), n_samples=32)),
        ("input_x_gradient:baseline=0", lambda net: wrap(attr.InputXGradient(net))),
        ("integrated_gradients", lambda net: wrap(attr.IntegratedGradients(net))),
    ],
)
def test_a_wrapped_object_matches_its_named_direction_within_the_batch_size(name, make):
    module, x = small_cnn()
    expected = aim(name, module, x, baseline=1.0)
    sizes = record_batch_sizes(module)
    before = state_of(module)
    found = aim(make(module), module, x, baseline=1.0, batch_size=4)
    torch.testing.assert_close(found.direction, expected.direction)
    assert max(sizes) <= 4
    assert state_of(module) == before


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("FeatureAblation", {"perturbations_per_eval": 6}),
        ("ShapleyValueSampling", {"n_samples": 2}),
        ("KernelShap", {"n_samples": 40}),
        ("LRP", {}),
    ],
)
def test_other_contributions_have_a_linear_models_closed_form(method, options):
    module, x = nn.Sequential(nn.Linear(6, 4, bias=False)), torch.randn(2, 6)
    sizes = record_batch_sizes(module)
    found = aim(wrap(getattr(attr, method)(module), **options), module, x, batch_size=4)
    assert max(sizes) <= 4
    expected = -margin_weights(module[0], x) * x.abs()
    torch.testing.assert_close(found.direction, expected, atol=2e-3, rtol=0)


def test_lime_is_a_seeded_contribution_and_is_left_as_it_was():
    linear, x = nn.Linear(6, 2), 10 * torch.randn(2, 6)
    lime = attr.Lime(linear)
    direction = wrap(lime, n_samples=50)
    assert (direction.name, direction.kind, direction.random) == ("lime", "contribution", True)
    found = aim(direction, linear, x).direction
    assert torch.equal(found[1:], aim(direction, linear, x[1:], seeds=[1]).direction)
    expected = -margin_weights(linear, x) * x.abs()
    assert (torch.cosine_similarity(found, expected) > 0.95).all()
    assert lime.forward_func is linear
    assert repr(wrap(lime, n_samples=50)) == repr(direction)


def test_the_kind_follows_multiplies_by_inputs_unless_it_is_given():
    linear, x = nn.Linear(6, 2), torch.randn(2, 6)
    weights = margin_weights(linear, x)
    plain = wrap(attr.IntegratedGradients(linear, multiply_by_inputs=False))
    torch.testing.assert_close(aim(plain, linear, x).direction, -weights)
    forced = wrap(attr.Saliency(linear), kind="contribution")
    torch.testing.assert_close(aim(forced, linear, x).direction, -weights * x.sign())


def test_the_repr_is_the_same_for_equal_settings_and_differs_otherwise():
    def reprs():
        torch.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(1, 1, 1), nn.ReLU(), nn.ReLU())
        mask = torch.zeros(1, 1, 50, 50, dtype=torch.long)
        other_mask = mask.clone()
        other_mask[..., 25, 25] = 1
        kernel = attr._core.lime.get_exp_kernel_similarity_function
        directions = [
            wrap(attr.Lime(net)),
            wrap(attr.Lime(net), n_samples=9),
            wrap(attr.Lime(net), target="logit"),
            wrap(attr.Lime(net), feature_mask=mask),
            wrap(attr.Lime(net), feature_mask=other_mask),
            wrap(attr.Lime(net, similarity_func=kernel(kernel_width=2))),
            wrap(attr.KernelShap(net)),
            wrap(attr.LayerGradCam(net, net[1])),
            wrap(attr.LayerGradCam(net, net[2])),
        ]
        return [repr(direction) for direction in directions]

    first = reprs()
    assert first == reprs()
    assert len(set(first)) == len(first)
    assert "n_samples=9" in first[1]


def one_channel(net):
    class OneChannel(attr.Saliency):
        def attribute(self, inputs, target=None):
            return super().attribute(inputs, target)[:, :1]

    return wrap(OneChannel(net))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (one_channel, r"'one_channel' of plugin 'captum'.*shape \(1, 1, 6, 6\)"),
        (lambda net: wrap(attr.Saliency), "takes an attribution object"),
        (lambda net: wrap(attr.Saliency(net), steps=3), "no option 'steps'"),
        (lambda net: wrap(attr.Saliency(net), target=3), "'target'"),
        (lambda net: wrap(attr.Saliency(net), abs=True), "no sign"),
        (lambda net: wrap(attr.Saliency(lambda x: net(x)[:, :2])), "one score per class"),
        (lambda net: wrap(attr.Occlusion(net)), "needs the option 'sliding_window_shapes'"),
        (lambda net: wrap(attr.FeaturePermutation(net)), "depend on its batch"),
        (lambda net: wrap(attr.LayerGradCam(net, net[4])), "cannot be laid over"),
        (lambda net: wrap(attr.InternalInfluence(net, net[0])), "gradient at a layer"),
        (lambda net: wrap(attr.LayerGradientShap(net, net[0]), n_samples=99), "99 inputs"),
        (lambda net: wrap(attr.DeepLift(net), return_convergence_delta=True), "single tensor"),
        (lambda net: wrap(attr.LRP(net)), "'lrp' of plugin 'captum' failed.*Flatten"),
    ],
)
def test_refusals_leave_the_module_as_it_was(make, reason):
    module, x = small_cnn()
    before = state_of(module)
    with pytest.raises(RayprobeError, match=reason):
        aim(make(module), module, x)
    assert state_of(module) == before


def test_a_wrapped_deeplift_is_checked_inside_a_noise_tunnel_too():
    net = Net(shared)
    with pytest.raises(RayprobeError, match=r"'noise_tunnel_deep_lift'.*is shared"):
        aim(wrap(attr.NoiseTunnel(attr.DeepLift(net))), net, torch.rand(2, 6))
