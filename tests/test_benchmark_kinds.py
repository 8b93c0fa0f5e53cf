"""The kinds of ImageNet-C and CIFAR-10-C, against SciPy, Pillow and closed forms."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats

from rayprobe import RayprobeError
from rayprobe.plugging import registry
from rayprobe_standard import benchmark
from rayprobe_standard.benchmark import textures
from reference_kinds import REFERENCES, fogged

NAMES = [
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur"),
    *("zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform"),
    *("pixelate", "jpeg_compression"),
]
STOCK = ("gaussian_noise", "brightness", "contrast", "jpeg_compression")
OWN = [name for name in NAMES if name not in STOCK]
IMAGENET = {kind.name: kind for kind in benchmark.imagenet_c((3, 224, 224))}
CIFAR = {kind.name: kind for kind in benchmark.cifar_10_c((3, 32, 32))}
GREY_LEVEL = 1 / 255

in_both = pytest.mark.parametrize("kinds", [IMAGENET, CIFAR], ids=["imagenet", "cifar"])
of_own = pytest.mark.parametrize("name", OWN)


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def pictures(*shape):
    """Noise in whole grey levels, which shows any misplaced pixel."""
    return torch.randint(256, shape, generator=seeded(99)) / 255


def applied(kind, x, strengths, seeds=None):
    strength = torch.tensor(strengths, dtype=x.dtype).expand(len(x))
    if kind.random:
        generators = [seeded(seed) for seed in seeds or range(len(x))]
        return kind.function(x, strength, generators).clamp(0, 1)
    return kind.function(x, strength).clamp(0, 1)


@in_both
@pytest.mark.parametrize("name", REFERENCES)
def test_each_severity_agrees_with_a_reference(kinds, name):
    reference, of_imagenet, of_cifar = REFERENCES[name]
    table = of_imagenet if kinds is IMAGENET else of_cifar
    if name == "elastic_transform":
        reference = partial(reference, stretch=244 / 224 if kinds is IMAGENET else 1)
    # Pillow rounds to bytes after each axis.
    tolerance = 1.01 * GREY_LEVEL if name == "pixelate" else 0.05 * GREY_LEVEL
    x = 0.8 * pictures(5, 3, 37, 50) if name == "fog" else pictures(5, 3, 37, 50)
    ours = applied(kinds[name], x, kinds[name].strengths).permute(0, 2, 3, 1).numpy()
    for row, cell in enumerate(table.split()):
        constants = [float(text) if "." in text else int(text) for text in cell.split(",")]
        expected = reference(x[row].permute(1, 2, 0).double().numpy(), seeded(row), *constants)
        assert np.abs(ours[row] - expected.clip(0, 1)).max() < tolerance, row + 1


@in_both
@pytest.mark.parametrize("level", [0, 10, 128, 255])
def test_shot_noise_has_poissons_distribution(kinds, level):
    rates = (60, 25, 12, 5, 3) if kinds is IMAGENET else (500, 250, 100, 75, 50)
    noisy = applied(kinds["shot_noise"], torch.full((5, 3, 64, 64), level / 255), [1, 2, 3, 4, 5])
    for values, rate in zip(noisy, rates, strict=True):
        counts = (rate * values).round()
        assert torch.allclose(counts / rate, values)
        shares = counts.long().flatten().bincount(minlength=rate + 1) / counts.numel()
        expected = stats.poisson.cdf(np.arange(rate), rate * level / 255)
        # Kolmogorov's bound for 12,288 values, at 0.1%.
        assert np.abs(shares.cumsum(0)[:-1].numpy() - expected).max() < 0.018


@in_both
def test_impulses_hit_their_share_of_values_and_stay(kinds):
    shares = (0.03, 0.06, 0.09, 0.17, 0.27) if kinds is IMAGENET else (0.01, 0.02, 0.03, 0.05, 0.07)
    x = torch.full((5, 3, 128, 128), 0.5)
    noisy = applied(kinds["impulse_noise"], x, [1, 2, 3, 4, 5], seeds=[0] * 5)
    for values, share in zip(noisy, shares, strict=True):
        error = math.sqrt(share / 2 / values.numel())
        for extreme in (0, 1):
            assert (values == extreme).float().mean() == pytest.approx(share / 2, abs=4 * error)
        is_hit = values != 0.5
        assert torch.equal(values[is_hit], noisy[-1][is_hit])
        assert not torch.equal(values[0], values[1])


@in_both
def test_gaussian_noise_has_the_benchmarks_spread(kinds):
    kind = kinds["gaussian_noise"]
    sigmas = [0.08, 0.12, 0.18, 0.26, 0.38] if kinds is IMAGENET else [0.04, 0.06, 0.08, 0.09, 0.1]
    noise = applied(kind, torch.full((5, 3, 64, 64), 0.5), kind.strengths) - 0.5
    spreads = noise.abs().flatten(1).median(1).values / stats.norm.ppf(0.75)
    assert spreads.tolist() == pytest.approx(sigmas, rel=0.04)


@in_both
def test_frost_mixes_one_layer_by_the_benchmarks_weights(kinds):
    weights = [(1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75)]
    if kinds is CIFAR:
        weights = [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)]
    x = 0.3 * pictures(100, 3, 32, 32)
    layer = applied(kinds["frost"], 0 * x, 1) / weights[0][1]
    assert layer.mean((0, 2, 3)).tolist() == pytest.approx([0.57, 0.65, 0.69], abs=0.05)
    assert layer.std((2, 3)).mean() == pytest.approx(0.096, abs=0.01)
    for severity, (picture, frost) in enumerate(weights, start=1):
        expected = picture * x[:3] + frost * layer[:3]
        assert torch.allclose(applied(kinds["frost"], x[:3], severity), expected, atol=1e-5)
    assert "stand-in" in kinds["frost"].note


def test_a_fractal_spans_its_range():
    layer = textures.plasma(torch.empty(2, 3, 32, 32), 2, [seeded(0), seeded(1)])
    assert layer.amin((1, 2, 3)).tolist() == [0, 0]
    assert layer.amax((1, 2, 3)).tolist() == [1, 1]


@in_both
@of_own
def test_a_picture_does_not_depend_on_its_batch(kinds, name):
    x = pictures(5, 3, 20, 27)
    strengths = [0.3, 2, 4.5, 2, 5]
    together = applied(kinds[name], x, strengths)
    assert torch.equal(x, pictures(5, 3, 20, 27))
    for row, strength in enumerate(strengths):
        alone = applied(kinds[name], x[row : row + 1], strength, seeds=[row])
        assert torch.allclose(alone[0], together[row], atol=1e-5)


@pytest.mark.parametrize("name", ["shot_noise", "fog"])
def test_a_large_batch_is_the_same_in_parts(name, monkeypatch):
    x = pictures(5, 3, 8, 8)
    whole = applied(IMAGENET[name], x, 1.5)
    monkeypatch.setattr(benchmark.kind, "_VALUES_IN_A_PART", 2 * x[0].numel())
    assert torch.allclose(applied(IMAGENET[name], x, 1.5), whole)


@of_own
def test_the_seed_alone_decides_the_draws(name):
    x = pictures(1, 3, 32, 32).expand(3, -1, -1, -1)
    state = torch.get_rng_state()
    first, again, other = applied(IMAGENET[name], x, 3, seeds=[1, 1, 2])
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.allclose(first, again, atol=1e-5)
    assert torch.allclose(first, other, atol=1e-5) != IMAGENET[name].random


@in_both
@of_own
def test_a_curve_starts_at_the_picture_and_does_not_jump(kinds, name):
    step = 1e-4
    strengths = [[s - step, s, min(s + step, 5)] for s in (step, 0.5, 1, 2, 2.5, 3, 4, 5)]
    x = pictures(1, 3, 24, 24).expand(24, -1, -1, -1)
    curve = applied(kinds[name], x, np.ravel(strengths), seeds=[0] * len(x))
    assert torch.equal(curve[0], x[0])
    changes = curve.view(-1, 3, 3, 24, 24).diff(dim=1).abs().mean((2, 3, 4))
    assert changes.max() < GREY_LEVEL / 2


@pytest.mark.parametrize("name", [name for name in OWN if IMAGENET[name].corners])
def test_a_curve_with_corners_is_straight_between_them(name):
    x = pictures(1, 3, 24, 24).expand(3, -1, -1, -1)
    for whole in range(5):
        strengths = [whole, whole + 0.25, whole + 1]
        low, between, high = applied(IMAGENET[name], x, strengths, seeds=[0] * 3)
        assert torch.allclose(between, low.lerp(high, 0.25), atol=1e-5)


def test_constants_are_interpolated():
    x = 0.8 * pictures(1, 3, 37, 50)
    expected = fogged(x[0].permute(1, 2, 0).numpy(), seeded(0), weight=2.25, decay=1.85)
    assert np.allclose(applied(IMAGENET["fog"], x, 2.5)[0].permute(1, 2, 0), expected, atol=1e-5)


@in_both
@of_own
def test_any_shape_and_precision_will_do(kinds, name):
    for shape, dtype in [
        ((1, 28, 19), torch.float64),
        ((3, 2, 9), torch.float16),
        ((3, 9, 1), torch.bfloat16),
        ((1, 1, 1), torch.float32),
    ]:
        x = pictures(3, *shape).to(dtype, memory_format=torch.channels_last)
        x[0] = 0
        changed = applied(kinds[name], x, [1, 0.5, 5])
        assert (changed.shape, changed.dtype) == (x.shape, dtype)
        assert changed.isfinite().all()


@pytest.mark.parametrize("name", sorted(set(OWN) - {"shot_noise", "impulse_noise", "frost"}))
def test_grey_changes_as_three_equal_channels_do(name):
    grey = pictures(2, 1, 30, 21)
    coloured = applied(IMAGENET[name], grey.expand(-1, 3, -1, -1), [1, 3.5])
    assert torch.allclose(applied(IMAGENET[name], grey, [1, 3.5]), coloured, atol=1e-5)


@pytest.mark.parametrize("name", ["fog", "pixelate"])
@pytest.mark.parametrize("severity", [-0.1, 5.1, math.nan])
def test_a_severity_outside_the_table_is_refused(name, severity):
    with pytest.raises(RayprobeError, match="between 0 and 5"):
        applied(IMAGENET[name], pictures(1, 3, 8, 8), severity)


@pytest.mark.parametrize(("title", "own"), [("imagenet-c", IMAGENET), ("cifar-10-c", CIFAR)])
def test_a_benchmark_keeps_its_constants_at_any_size(title, own):
    x = pictures(1, 3, 16, 16)
    for shape in [(1, 28, 28), (3, 300, 300)]:
        kinds = pickle.loads(pickle.dumps(registry.load("corruption", title)(shape)))
        assert [kind.name for kind in kinds] == NAMES
        for kind in kinds:
            assert (kind.benchmark, kind.on_pixels, kind.both_ways) == (title, True, False)
            assert kind.end == kind.strengths[-1] == own[kind.name].end
            assert torch.equal(applied(kind, x, kind.end), applied(own[kind.name], x, kind.end))


@of_own
def test_a_kind_by_its_own_name_suits_the_shape(name):
    x = pictures(1, 3, 16, 16)
    for shape, kinds in [((3, 64, 100), CIFAR), ((3, 65, 65), IMAGENET)]:
        kind = registry.load("corruption", name)(shape)
        assert (kind.name, kind.unit, kind.benchmark) == (name, "severity", None)
        assert kind.strengths == [1, 2, 3, 4, 5]
        assert kind.wording.endswith(" of severity {}")
        assert torch.equal(applied(kind, x, 2), applied(kinds[name], x, 2))
