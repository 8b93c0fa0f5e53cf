"""Each attack in each norm, against the closed forms of linear models."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch import nn

import rayprobe
from networks import Apply, linear, mlp
from rayprobe import RayprobeError
from rayprobe.plugging import registry
from rayprobe.testing import run_checks

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
every_norm = pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
ORDER = {"l1": 1, "l2": 2, "linf": math.inf}
DUAL_ORDER = {"l1": math.inf, "l2": 2, "linf": 1}


def evaluate(*arguments, **settings):
    return rayprobe.evaluate(*arguments, **{"samples": "all", "progress": False} | settings)


def closed_form(layer, x, norm):
    weight = layer.weight.detach().double()
    logits = layer(x).detach().double()
    top, leader = logits.max(1)
    slopes = (weight[leader, None] - weight).norm(DUAL_ORDER[norm], dim=2)
    return ((top[:, None] - logits) / slopes).nan_to_num(math.inf).amin(1)


def balanced(features=20, classes=3, inputs=40):
    layer, x = nn.Linear(features, classes), torch.rand(inputs, features) / 2 + 0.25
    layer.bias.data -= layer(x).mean(0).data
    return layer, x


@every_norm
@pytest.mark.parametrize("method", ["best", "strong"])
@pytest.mark.parametrize("classes", [5, 15, 200])
def test_a_class_with_a_low_logit_and_a_steep_gradient_is_found(norm, method, classes):
    layer, x = nn.Linear(30, classes), 0.01 * torch.randn(10, 30)
    layer.bias.data = -torch.arange(classes).float()
    layer.weight.data[-1] *= 10 * classes
    layer.bias.data[-1] *= 3
    assert (layer(x).argmin(1) == classes - 1).all()
    found = rayprobe.nearest(layer, x, method, norm=norm)
    assert (found.new_class == classes - 1).all()
    torch.testing.assert_close(
        found.distance.double(), closed_form(layer, x, norm), rtol=0.01, atol=0
    )


@pytest.mark.parametrize("method", ["deepfool", "best", "strong"])
def test_l1_in_a_box_and_in_awkward_units_is_a_linear_programs_optimum(method):
    units = torch.logspace(-6, 6, 12)
    layer, x = nn.Linear(12, 2), torch.rand(8, 12)
    layer.bias.data = torch.tensor([0.4, 0]) - layer(x).mean(0).data + layer.bias.data
    module = Apply(lambda x, layer: layer(x / units), layer)
    found = rayprobe.nearest(module, x * units, method, norm="l1", clip=(0, units), scale=units)
    for row, logits in enumerate(layer(x).detach()):
        slopes = (logits.diff().sign() * layer.weight.detach().diff(dim=0)[0]).numpy()
        room = [(0, float(reach)) for reach in torch.cat([1 - x[row], x[row]])]
        gap = float(logits.diff().abs())
        exact = optimize.linprog(np.ones(24), [[*slopes, *-slopes]], [-gap], bounds=room)
        assert float(found.distance[row]) == pytest.approx(exact.fun, rel=0.01)


def test_an_l1_ray_has_its_closed_form_margin_and_a_clipped_one_goes_past_the_first_bound():
    layer, x = linear([[0, 0, 0], [3, 2, 1]], [4.5, 0]), torch.full((1, 3), 0.25)
    found = rayprobe.margin(layer, x, torch.tensor([[1.0, -0.5, 0.5]]), norm="l1")
    assert float(found.distance) == pytest.approx(2 * 3 / 2.5, abs=1e-4)
    run = rayprobe.analyze(layer, x, norm="l1", clip=True, probe=None, progress=False, planes=0)
    (ray,) = run.rays.query("direction == 'mfgm'").itertuples()
    assert ray.isotropic_margin == pytest.approx(0.75 + 0.375, rel=1e-3)
    assert ray.isotropic_margin <= ray.realised < 1.1 * ray.isotropic_margin


@every_norm
def test_every_attack_has_its_own_row_and_the_table_is_their_worst_case(norm):
    def feeble(x, context):
        return 0.5 * context.attack(x, "fgsm")

    layer, x = balanced(classes=2)
    distance = closed_form(layer, x, norm)
    budgets = distance.quantile(torch.tensor([0.3, 0.6]).double()).tolist()
    attacks = ["fgsm", "pgd:step_size=0.5", feeble, "strong"]
    run = evaluate(layer, x, norm=norm, at=budgets, attack=attacks, clip=False)
    robust = run.table("by_attack").groupby("attack", sort=False).robust.agg(list).to_dict()
    exact = [int((distance > eps).sum()) for eps in budgets]
    halved = [int((distance > min(eps, budgets[1] / 2)).sum()) for eps in budgets]
    assert list(robust.values()) == [exact, exact, halved, exact] and "feeble" in robust
    assert run.table("robust_accuracy").robust.tolist() == exact
    assert "by feeble" in run.summary()


def test_the_worst_case_is_taken_input_by_input():
    def only(parity):
        def attack(x, context):
            chosen = torch.tensor([sample % 2 == parity for sample in context.samples])
            return context.attack(x, "fgsm") * chosen[:, None]

        attack.name = f"parity {parity}"
        return attack

    layer, x = balanced(classes=2)
    run = evaluate(layer, x, at=2, attack=[only(0), only(1)], curve=False)
    assert run.table("by_attack").robust.tolist() == [20, 20]
    assert run.table("robust_accuracy").robust[0] == 0


def test_pgd_stops_an_input_whose_iterates_repeat():
    layer, x = balanced(classes=2)
    calls = []
    module = Apply(
        lambda x, layer: calls.append(len(x)) or layer(x) + 0 * x.exp().sum(1, True), layer
    )
    evaluate(module, x, norm="linf", at=1e-4, attack="pgd:steps=5000,step_size=0.5", curve=False)
    assert len(calls) < 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attack": "pgd"}, "Give at="),
        ({"curve": False}, "Give one with at="),
        ({"attack": ["none", "pgd"], "at": 1}, "not both"),
        ({"attack": [lambda x, c: x, lambda x, c: -x]}, "Two attacks are called"),
    ],
)
def test_attacks_that_cannot_run_are_refused(settings, message):
    with pytest.raises(RayprobeError, match=message):
        evaluate(*balanced(), **settings)


@every_norm
def test_without_the_curve_only_the_budgets_are_decided(norm):
    layer, x = balanced(classes=4)
    distance = closed_form(layer, x, norm)
    budgets = distance.quantile(torch.tensor([0.2, 0.5, 0.7]).double()).tolist()
    run = evaluate(layer, x, norm=norm, at=budgets, clip=False, curve=False)
    exact = [int((distance > eps).sum()) for eps in budgets]
    assert run.table("robust_accuracy").robust.tolist() == exact
    samples, points = run.adversarial(budgets[1])
    assert (layer(points).argmax(1) != layer(x[samples]).argmax(1)).all()
    assert (points - x[samples]).norm(ORDER[norm], dim=1).max() <= budgets[1]
    for refused in (lambda: run.table("accuracy"), lambda: run.table("robust_accuracy", at=9)):
        with pytest.raises(RayprobeError, match="no curve"):
            refused()
    assert "flips the answer on half" not in run.summary() and run.report().exists()


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_a_random_models_interval_holds_its_closed_form_accuracy(norm):
    noise = 0.3
    layer, x = nn.Linear(10, 2), torch.randn(300, 10)
    normal = layer.weight.detach().diff(dim=0)[0]
    gaps = layer(x).detach().diff()[:, 0]
    labels = (gaps + 0.1 * torch.randn(300) > 0).long()
    noisy = Apply(lambda x, layer: layer(x + noise * torch.randn_like(x)), layer)
    run = evaluate(
        noisy,
        (x, labels),
        norm=norm,
        at=0.2,
        clip=False,
        attack=["pgd:steps=8,step_size=1", "strong"],
    )

    def truth(eps):
        leads = gaps * (2 * labels - 1) - eps * normal.norm(DUAL_ORDER[norm])
        return stats.norm.cdf(leads / (noise * normal.norm())).mean()

    rows = [*run.table("robust_accuracy", at=[0, 0.2]).itertuples()]
    for row in (*rows, *run.table("by_attack").itertuples()):
        assert row.accuracy_low < truth(row.eps) < row.accuracy_high
        assert row.accuracy == pytest.approx(truth(row.eps), abs=0.01)
    assert "fresh draws" in (run.folder / "robust_accuracy.tex").read_text(encoding="utf-8")
    with pytest.raises(RayprobeError, match="no point is sure"):
        run.adversarial(0.2)
    assert run.report().exists()


def test_a_transfer_stretches_another_runs_witnesses_to_the_budget(tmp_path, rayprobe_command):
    source, x = linear([[0, 0], [1, 0]], [0.5, 0]), torch.tensor([[0.45, 0.5], [0.3, 0.5]])
    other = linear([[0, 0], [1, 0]], [0.6, 0])
    evaluate(source, x, at=0.25, out=tmp_path / "source")
    attack = f"transfer:run={tmp_path / 'source'}"
    run = evaluate(other, x, at=[0.1, 0.25, 0.35], attack=attack)
    assert run.table("by_attack").robust.tolist() == [2, 1, 0]
    with pytest.raises(RayprobeError, match="another input"):
        evaluate(other, x / 2, at=0.1, attack=attack)
    with pytest.raises(RayprobeError, match="has not attacked 1 of"):
        evaluate(other, torch.cat([x, x[:1]]), at=0.1, attack=attack)

    export = "export", tmp_path / "source", "--at", 0.6, "--to", tmp_path / "points.npz"
    assert rayprobe_command(*export, "--full-budget")[0] == 0
    with np.load(tmp_path / "points.npz") as arrays:
        np.testing.assert_allclose(arrays["x"], [[1, 0.5], [0.9, 0.5]], atol=1e-3)


def test_full_budget_pictures_keep_to_the_budget_in_8_bits(tmp_path, rayprobe_command):
    module = nn.Sequential(nn.Flatten(), balanced(256, 2)[0])
    x = torch.randint(64, 192, (6, 1, 16, 16)) / 255
    evaluate(module, x, norm="linf", at="16/255", attack="best", out=tmp_path / "run")
    export = "export", tmp_path / "run", "--at", "16/255", "--full-budget", "--quantise"
    rayprobe_command(*export, "--to", tmp_path / "points.npz")
    with np.load(tmp_path / "points.npz") as arrays:
        levels = 255 * (torch.tensor(arrays["x"]) - x[arrays["samples"]]).abs().flatten(1)
    assert len(levels) > 2 and levels.amax(1).tolist() == pytest.approx(
        [16] * len(levels), abs=1e-3
    )


def pictures():
    layer, x = balanced(48, 2)
    return nn.Sequential(nn.Flatten(), layer), x.view(-1, 3, 4, 4), closed_form(layer, x, "linf")


def test_the_attacks_of_torchattacks_run_as_objects_and_by_name():
    torchattacks = pytest.importorskip("torchattacks")
    module, x, distance = pictures()
    eps = float(distance.quantile(0.5))
    own = torchattacks.PGD(module, eps=eps, alpha=eps / 2, steps=5)
    attacks = [own, "torchattacks:attack=FGSM", torchattacks.MultiAttack([own, own])]
    table = evaluate(module, x, norm="linf", at=eps, attack=attacks).table("by_attack")
    assert table.robust.tolist() == [20] * 3 and table.attack[0] == "torchattacks.PGD"
    assert own.model is module
    with pytest.raises(RayprobeError, match="cannot keep to a scale"):
        evaluate(module, x, norm="linf", at=eps, attack=own, scale="std")


def test_the_attacks_of_foolbox_run_as_objects_and_by_name():
    foolbox = pytest.importorskip("foolbox")
    module, x, distance = pictures()
    eps = float(distance.quantile(0.5))
    attacks = [
        foolbox.attacks.LinfDeepFoolAttack(),
        "foolbox:attack=LinfPGD,steps=20,rel_stepsize=0.2",
    ]
    table = evaluate(module, x, norm="linf", at=eps, attack=attacks).table("by_attack")
    assert table.robust.tolist() == [20, 20]
    with pytest.raises(RayprobeError, match="works in linf"):
        evaluate(module, x, norm="l2", at=eps, attack=attacks[1])


STRANGER = """
import torch
import rayprobe

class Signs:
    needs_budgets = True
    references = True
    seen = []

    def __call__(self, x, context):
        self.seen.append(context)
        own = torch.nn.functional.one_hot(context.prediction, context.logits.shape[1])
        rival = torch.nn.functional.one_hot(context.rival, context.logits.shape[1])
        way = context.threat.steepest(context.gradient(x, (rival - own).to(x)))
        return context.budgets[0] * way

@rayprobe.hookimpl
def rayprobe_attacks():
    return {"signs": Signs}
"""


def test_a_strangers_attack_gets_all_that_ours_get_and_passes_the_kit(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text(STRANGER)
    info = tmp_path / "stranger-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: stranger\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rayprobe]\nstranger = stranger\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.plugins.cache_clear()
    try:
        assert {outcome.status for outcome in run_checks("stranger")} == {"passed"}
        seen = registry.load("attack", "signs").seen
        seen.clear()
        module, x = mlp(6, 8, 3), torch.rand(10, 6)
        run = evaluate(module, x, at=[0.01, 0.02], attack=["signs", "pgd"], curve=False)
    finally:
        registry.plugins.cache_clear()
    assert run.table("by_attack").attack.tolist() == ["signs", "signs", "pgd", "pgd"]
    assert {tuple(context.budgets) for context in seen} == {(0.01,), (0.02,)}
    assert all(len(one.references.inputs) == 10 and not one.curve for one in seen)


def test_the_kit_notices_an_attack_that_flips_nothing():
    outcomes = run_checks(lambda x, context: 1e-6 * x, "attack")
    assert [one.check for one in outcomes if one.status == "failed"] == ["flips"]
