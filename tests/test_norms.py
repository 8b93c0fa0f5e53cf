"""A norm is one class: the engine knows none by name."""

import pytest
import torch
from torch import nn

import rayprobe
from rayprobe.rays import norms
from rayprobe.rays.vectors import per_row


class L4(norms.Norm):
    symbol = "L4"
    latex = r"\ell_4"
    is_euclidean = False
    limits_each_feature = False
    polishing_steps = 30
    targeted_step_factor = 6

    def length(self, vectors):
        return vectors.flatten(1).norm(4, 1)

    def dual(self, gradient):
        return gradient.flatten(1).norm(4 / 3, 1)

    def steepest(self, gradient):
        along = gradient.sign() * gradient.abs() ** (1 / 3)
        return (along / per_row(self.length(along), along)).nan_to_num(0)

    def within(self, vectors, radius):
        return self.resized(vectors, self.length(vectors).minimum(radius))

    def per_feature(self, distance, features):
        return distance / features**0.25

    def definition(self, features, noun):
        return "the fourth root of the summed fourth powers"

    def pictured(self, amount, noun):
        return f"{amount} on every {noun}"


def test_a_third_norm_is_one_new_class(monkeypatch):
    monkeypatch.setitem(norms.NORMS, "l4", L4())
    layer, x = nn.Linear(10, 2), torch.randn(20, 10)
    normal = layer.weight.detach().diff(dim=0)[0]
    exact = layer(x).detach().diff()[:, 0].abs() / normal.norm(4 / 3)
    run = rayprobe.evaluate(layer, x, norm="l4", clip=False, at=0.3, progress=False)
    found = run.rays.query("direction == 'nearest'").isotropic_margin
    assert found.tolist() == pytest.approx(exact.tolist(), abs=1e-3)
    assert run.table("robust_accuracy").robust[0] == (exact > 0.3).sum()
    assert "fourth root" in run.summary() and "L4" in run.report().read_text(encoding="utf-8")
    assert r"$\ell_4$" in (run.folder / "robust_accuracy.tex").read_text(encoding="utf-8")
