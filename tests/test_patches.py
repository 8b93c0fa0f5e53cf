"""Following pieces as patches, against the module itself and the oracle."""

import copy
import random
from dataclasses import replace

import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, unit
from rayprobe.graph.network import open_network
from rayprobe.rays.provers import follower, local
from rayprobe.rays.provers.front import WIDEST_CUT, find_front
from rayprobe.rays.provers.local import traced
from rayprobe.rays.provers.polyline import Polyline
from rayprobe.rays.provers.rectifying import rectified
from rayprobe.rays.threat import Threat
from stand_in import stand_in
from tuned import PATCHES_AT_ANY_SIZE, margin_with

SHAPE = 4, 19, 23


def pair(*choices):
    return random.choice(choices), random.choice(choices)


def convolution():
    return nn.Conv2d(
        4, 4, pair(1, 2, 3), pair(1, 1, 2), pair(0, 1, 3), pair(1, 1, 2), random.choice([1, 2, 4])
    )


def activation():
    sloped = nn.PReLU(4)
    nn.init.normal_(sloped.weight)
    kinds = nn.ReLU(), nn.ReLU(True), nn.LeakyReLU(0.2), nn.Hardtanh(-0.2, 0.3), nn.Softshrink(0.1)
    return random.choice([*kinds, sloped, nn.Sequential(nn.ReLU(), nn.ReLU())])


def block():
    stride = random.choice([1, 2])
    inner = nn.Sequential(
        nn.Conv2d(4, 4, 3, stride, 1), activation(), nn.Conv2d(4, 4, 3, padding=1)
    )
    skip = nn.Conv2d(4, 4, 1, 2) if stride == 2 else nn.Identity()
    return Apply(lambda x, inner, skip: torch.sub(inner(x), skip(x), alpha=0.7), inner, skip)


def pooling():
    return nn.MaxPool2d(pair(2, 3), pair(1, 2), pair(0, 1), ceil_mode=random.random() < 0.5)


def drawn_body():
    weights = torch.randn(SHAPE)
    layers = [Apply(lambda x: (x - 0.5) * weights.to(x)), nn.Conv2d(4, 4, 3, padding=1)]
    for make in random.sample([convolution, block, pooling, block], 3):
        layers += [nn.BatchNorm2d(4, momentum=1), activation(), make()]
    body = nn.Sequential(*layers).requires_grad_(False)
    body(torch.rand(8, *SHAPE))  # With true statistics in its norms, no layer is dead.
    return body.eval()


def classifier(body):
    return Apply(lambda x, body: body(x).abs().mean((2, 3)), body)


def interpolated(line, eps):
    (values,) = line.values.values()
    after = torch.searchsorted(line.eps, eps).clamp(min=1)
    share = (eps - line.eps[after - 1]) / (line.eps[after] - line.eps[after - 1])
    values = values.cpu().double()
    return values[after - 1].lerp(values[after], share.view(-1, 1, 1, 1))


def trace(body, x, u, length, threat, dtype, most=10_000, device="cpu"):
    ends = torch.tensor([0, length], dtype=torch.float64)
    with open_network(classifier(body), x[0], device) as network:
        program, found = network.program(dtype), find_front(network, PATCHES_AT_ANY_SIZE)
        assert found.handover == found.cuts[-1]
        values = {0: program.cast(x.double() + ends.view(2, 1, 1, 1) * u.double())}
        line = Polyline(torch.zeros(2).long(), ends, torch.tensor([True, False]), values)
        return traced(program, threat, line, found.handover, most, 1e7)


@pytest.mark.parametrize("seed", range(40))
def test_between_its_points_the_polyline_is_the_modules_own_map(seed):
    random.seed(seed)
    torch.manual_seed(seed)
    body, x, u = drawn_body(), torch.rand(1, *SHAPE), unit(torch.randn(1, *SHAPE))
    if seed % 4 == 0:  # A flat picture and a flat push: many units tie, and switch together.
        x[..., 5:], u[..., 5:] = 0.99, 0.02
    box = (torch.zeros(SHAPE), torch.ones(SHAPE)) if seed % 3 == 0 else None
    dtype, tolerance = [(torch.float64, 1e-11), (torch.float32, 1e-5)][seed // 2 % 2]
    line = trace(body, x, u, 2, Threat(box=box), dtype)
    eps = 2 * torch.rand(300, dtype=torch.float64)
    points = x.double() + eps.view(-1, 1, 1, 1) * u.double()
    exact = copy.deepcopy(body).double()(points.clamp(0, 1) if box else points)
    assert len(line) > 10
    assert (interpolated(line, eps) - exact).abs().max() < tolerance * (1 + exact.abs().max())


def test_rounding_adds_few_points_on_a_flat_picture(monkeypatch):
    body = nn.Sequential(nn.Conv2d(4, 4, 3), nn.MaxPool2d(3, 2), nn.Conv2d(4, 4, 1))
    x, u = torch.full((1, *SHAPE), 0.7), torch.randn(1, *SHAPE)
    x += 1e-7 * torch.randn(SHAPE)
    arguments = body.requires_grad_(False), x, u, 1e-7, Threat(), torch.float32
    points = len(trace(*arguments))
    monkeypatch.setattr(local, "rectified", lambda *args: rectified(*args[:3]))
    assert points < len(trace(*arguments)) / 2


def test_patches_stay_on_the_models_device():
    random.seed(1)
    body, x, u = drawn_body(), torch.rand(1, *SHAPE), unit(torch.randn(1, *SHAPE))
    threat, eps = Threat(box=(torch.zeros(SHAPE), torch.ones(SHAPE))), torch.rand(50).double()
    expected = interpolated(trace(body, x, u, 1, threat, torch.float32), eps)
    with stand_in() as device:
        found = interpolated(trace(body, x, u, 1, threat, torch.float32, device=device), eps)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_stretch_with_too_many_pieces_is_given_back():
    random.seed(0)
    body, x, u = drawn_body(), torch.rand(1, *SHAPE), unit(torch.randn(1, *SHAPE))
    points = len(trace(body, x, u, 2, Threat(), torch.float64))
    assert trace(body, x, u, 2, Threat(), torch.float64, most=points - 1) is None


@pytest.mark.parametrize(("seed", "crowded"), [(0, False), (0, True), (2, False)])
def test_crossings_are_the_oracles(seed, crowded, monkeypatch):
    random.seed(seed)
    body, x, u = drawn_body(), torch.rand(2, *SHAPE), unit(torch.randn(2, *SHAPE))
    features = classifier(body)
    level = features(x[:1] + 1.5 * u[:1])
    model = Apply(lambda x, features: 100 * (features(x) - level.to(x)), features)
    lines = []

    def noted(*args, **options):
        lines.append(traced(*args, **options))
        return lines[-1]

    monkeypatch.setattr(follower, "traced", noted)
    tuning = replace(PATCHES_AT_ANY_SIZE, most_patches=100, most_pairs=30 if crowded else 1e7)
    found = margin_with(tuning, model, x, u, 3, clip=True, all_crossings=True, prove="always")
    expected = [ray.crossings for ray in rayprobe.pieces(model, x, u, 3, clip=True)]
    assert (None in lines if crowded else any(lines)) and any(expected)
    assert (found.proved_to == 3).all()
    assert found.crossings == [
        [(pytest.approx(eps, abs=1e-4), k) for eps, k in ray] for ray in expected
    ]


@pytest.mark.parametrize(
    "layer",
    [
        nn.ConvTranspose2d(4, 4, 3),
        nn.MaxPool2d(2, dilation=2),
        nn.AvgPool2d(2),
        nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular"),
        Apply(lambda x: x - x.mean((2, 3), keepdim=True)),
        Apply(lambda x: x + x.flip(3)),
    ],
)
def test_patches_hand_over_before_a_layer_that_they_cannot_pass(layer):
    body = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Hardtanh(), layer, nn.Conv2d(4, 4, 1), nn.ReLU())
    with open_network(classifier(body), torch.rand(SHAPE)) as network:
        found = find_front(network, PATCHES_AT_ANY_SIZE)
    assert found.handover == found.cuts[isinstance(layer, nn.MaxPool2d)]


def test_a_unit_that_is_masked_with_minus_infinity_stays_so():
    out = torch.rand(17, 21) < 0.3
    body = nn.Sequential(
        nn.Conv2d(4, 4, 3), nn.ReLU(), Apply(lambda x: x.masked_fill(out, -torch.inf))
    ).requires_grad_(False)
    head = nn.Sequential(nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(16, 3))
    model, x, u = nn.Sequential(body, head), torch.rand(1, *SHAPE), unit(torch.randn(1, *SHAPE))
    found = margin_with(PATCHES_AT_ANY_SIZE, model, x, u, 0.5, budget=20)
    assert found.guarantee == ["proved"] and found.proved_to[0] == found.distance[0].clamp(max=0.5)


def test_a_window_is_sized_by_what_enters_a_global_pool():
    body = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 16, 1))
    model = nn.Sequential(body, nn.AdaptiveMaxPool2d(1), nn.Flatten())
    with open_network(model, torch.rand(SHAPE)) as network:
        found = find_front(network, replace(PATCHES_AT_ANY_SIZE, units_per_window=100_000))
    assert max(found.patches, found.points) * 16 * 19 * 23 <= WIDEST_CUT * 100_000
