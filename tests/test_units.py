"""A proof holds in any units, at any offset, and on inputs that round unlike noise."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import rayprobe
from campaign import Standardise
from networks import mlp
from studies import analyze
from truth import Truth, wrong_rays

OTHER_MEANS = [5e4, 40, 0.3, 0.05, 0.5]
OTHER_SPREADS = [2e4, 12, 0.1, 0.02, 0.5]
TABLES = {
    "seconds": ([1.7e9, *OTHER_MEANS], [3e7, *OTHER_SPREADS]),
    "milliseconds": ([1.7e12, *OTHER_MEANS], [3e10, *OTHER_SPREADS]),
    "nanomoles": ([3e-9] * 6, [1e-9] * 6),
}


def table(name, rows=40):
    """A model that standardises its own columns, its inputs, and their spreads."""
    mean, spread = map(torch.tensor, TABLES[name])
    net = mlp(6, 32, 32, 3)
    for layer in net[::2]:
        nn.init.kaiming_normal_(layer.weight)
    module = nn.Sequential(Standardise(mean, spread), net).eval()
    return module, mean + spread * torch.randn(rows, 6), spread


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_table_in_awkward_units_is_proved_and_right(name, is_scaled, margin):
    module, x, spread = table(name)
    u = torch.randn(x.shape) * (spread if is_scaled else 1)
    options = {"scale": spread} if is_scaled else {}
    eps_max = 8 if is_scaled else 50 * float(spread.min())
    found = margin(module, x.double(), u, eps_max, **options)
    assert set(found.guarantee) == {"proved"} and found.status.count("crossed") >= 10
    assert "tie" not in found.status
    assert not wrong_rays(Truth(module, x, u, **options), found, every=False)


@pytest.mark.parametrize("name", TABLES)
def test_a_run_in_awkward_units_counts_what_its_twin_in_standard_units_counts(name):
    module, x, spread = table(name)
    settings = {"at": [0.01, 0.3], "directions": ["mfgm"], "eps_max": 8}
    run = analyze(module, x, scale=spread, **settings)
    twin = analyze(module[1], module[0](x), **settings)
    robust = run.table("robust_accuracy").robust.tolist()
    assert robust == twin.table("robust_accuracy").robust.tolist() and robust[0] > 30
    assert len(run.adversarial(0.3)[0]) == 40 - robust[1]


def test_two_classes_after_pooling_are_proved_right_on_smooth_pictures(margin):
    module = nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), mlp(48, 64, 2)).requires_grad_(False)
    x = functional.interpolate(torch.rand(600, 3, 4, 4), 32, mode="bilinear")
    module[-1][-1].bias -= module(x).mean(0)
    x = x[module(x).diff().abs()[:, 0].argsort()[:60]]
    u = torch.randn(x.shape)
    found = margin(module, x.double(), u)
    assert set(found.guarantee) == {"proved"} and found.status.count("crossed") > 20
    assert not wrong_rays(Truth(module, x, u), found, every=False)


def test_code_that_runs_only_on_large_batches_is_not_verified():
    class Hasty(nn.Linear):
        def forward(self, x):
            return super().forward(x.round() if len(x) > 100 else x)

    assert not rayprobe.verify(Hasty(4, 3), torch.randn(2, 4)).provable
