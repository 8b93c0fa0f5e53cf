"""The attacks of Foolbox and torchattacks, against the closed forms of linear models."""

import inspect
import math
import random
import re

import numpy as np
import pytest
import torch
from torch import nn

import rayprobe
from rayprobe import Context, Model, RayprobeError, Threat

foolbox = pytest.importorskip("foolbox")
torchattacks = pytest.importorskip("torchattacks")
from rayprobe_peers import Foolbox, TorchAttacks  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
DUAL_ORDER = {"l1": math.inf, "l2": 2, "linf": 1}
FOUND = {"samples": "all", "progress": False, "curve": False}


class Case:
    """A linear model, and a budget within which it loses half of 20 pictures."""

    def __init__(self, norm="linf", classes=2):
        self.norm = norm
        layer = nn.Linear(48, classes)
        rows = torch.rand(20, 48) / 10 + 0.45
        layer.bias.data -= layer(rows).mean(0).data
        self.module = nn.Sequential(nn.Flatten(), layer).eval()
        self.x = rows.view(-1, 3, 4, 4)
        self.logits = layer(rows).detach()
        top, self.labels = self.logits.max(1)
        weight = layer.weight.detach()
        slopes = (weight[self.labels, None] - weight).norm(DUAL_ORDER[norm], dim=2)
        self.distance = ((top[:, None] - self.logits) / slopes).nan_to_num(math.inf).amin(1)
        self.eps = float(self.distance.quantile(0.5))

    def robust(self, attack, **settings):
        """The count that a run reports."""
        settings = FOUND | {"norm": self.norm, "at": self.eps, "attack": [attack]} | settings
        return rayprobe.evaluate(self.module, self.x, **settings).table("by_attack").robust.item()

    def change(self, attack, seed=0, target=None):
        """What the wrapper itself returns."""
        context = Context(
            Model(self.module),
            self.module,
            self.logits,
            generators=[torch.Generator().manual_seed(seed)] * len(self.x),
            batch_size=len(self.x),
            gradient=None,
            attack=None,
            threat=Threat(self.norm, (0.0, 1.0), target=target),
            budgets=[self.eps],
        )
        return attack(self.x, context)

    def classes_after(self, attack, **settings):
        return self.module(self.x + self.change(attack, **settings)).argmax(1)

    def survivors(self, attack):
        return self.classes_after(attack) == self.labels


@pytest.mark.parametrize("attack", ["APGD", "FAB"])
def test_torchattacks_gets_the_runs_norm(attack):
    assert Case("l2").robust(f"torchattacks:attack={attack},steps=20") == 10


def test_a_budget_by_another_name_is_passed_on():
    case = Case()
    change = case.change(TorchAttacks("PIFGSM"))
    assert change.abs().max() == pytest.approx(case.eps, rel=1e-3)


def test_foolbox_gets_the_runs_norm():
    case = Case("linf")
    change = case.change(Foolbox("HopSkipJumpAttack", steps=6))
    lengths = Threat("linf").distance(change)
    assert 1 <= (lengths / case.distance).median() < 1.3
    without_distance = foolbox.attacks.InversionAttack()
    change = case.change(Foolbox(without_distance.repeat(2)))
    torch.testing.assert_close(case.x + change, 1 - case.x)
    assert without_distance._distance is None


@pytest.mark.parametrize(
    ("attack", "norm", "message"),
    [
        (TorchAttacks("PGD"), "l1", "PGD works in linf, and the run in l1. Use EADL1"),
        (TorchAttacks("DeepFool"), "linf", "works in l2.*Use PGD"),
        (TorchAttacks("FAB"), "l1", "works in l2 or linf"),
        (TorchAttacks("APGD", norm="Linf"), "l2", "works in linf.*norm='L2'"),
        (Foolbox("L2CarliniWagnerAttack"), "l1", "works in l2.*Use L1FMNAttack"),
        (Foolbox("L2DeepFoolAttack"), "linf", "works in l2.*Use LinfDeepFoolAttack"),
        (Foolbox("PointwiseAttack"), "l1", "works in l0"),
        (Foolbox("InversionAttack", distance=foolbox.distances.l2), "l1", "distances.l1"),
        (Foolbox(foolbox.attacks.HopSkipJumpAttack()), "linf", "constraint='linf'"),
        (Foolbox(foolbox.attacks.L2PGD().repeat(2)), "linf", "works in l2.*Use LinfProjected"),
    ],
)
def test_an_attack_in_another_norm_is_refused(attack, norm, message):
    with pytest.raises(RayprobeError, match=message):
        Case(norm).change(attack)


def test_a_run_shows_the_refusal_also_of_an_attack_that_is_held():
    case = Case()
    with pytest.raises(RayprobeError, match=r"^foolbox\.DDNAttack works in l2"):
        case.robust("foolbox:attack=DDNAttack")
    both = torchattacks.MultiAttack([torchattacks.FGSM(case.module)] * 2)
    both.attacks.append(torchattacks.APGD(case.module, norm="L2"))
    with pytest.raises(RayprobeError, match=r"^torchattacks\.APGD works in l2"):
        case.robust(both)


def test_each_class_of_torchattacks_is_refused_in_the_norms_that_its_docs_leave_out():
    cases = [Case(norm) for norm in DUAL_ORDER]
    for name, kind in inspect.getmembers(torchattacks, inspect.isclass):
        documented = "".join(re.findall("Distance Measure *:(.*)", kind.__doc__)).lower()
        for case in cases:
            if case.norm not in documented:
                with pytest.raises(RayprobeError, match=name):
                    case.change(TorchAttacks(name))


def test_foolboxs_spatial_attack_is_refused():
    with pytest.raises(RayprobeError, match="SpatialAttack bounds its changes by no norm"):
        Case().robust("foolbox:attack=SpatialAttack")


def test_an_objects_state_gives_way_to_the_runs_and_is_left_as_it_was():
    case = Case()
    other = Case().module.train()
    held = [torchattacks.FGSM(other, eps=eps) for eps in (case.eps / 2, case.eps)]
    for attack in held:
        attack.set_mode_targeted_by_label(quiet=True)
    own = torchattacks.MultiAttack(held)
    own.set_normalization_used([0.5] * 3, [0.1] * 3)
    own.set_model_training_mode(True, True, True)
    own.set_device("meta")
    before = [dict(vars(attack)) for attack in (own, *held)]
    modes = []
    case.module.register_forward_pre_hook(lambda module, _: modes.append(module.training))

    assert torch.equal(case.survivors(TorchAttacks(own)), case.distance > case.eps)
    assert not any(modes) and other.training
    assert case.robust(held[1]) == 10
    assert [vars(attack) for attack in (own, *held)] == before


def test_the_runs_target_replaces_an_objects_own():
    case = Case()
    own = torchattacks.FGSM(case.module, eps=case.eps)
    own.set_mode_targeted_least_likely(quiet=True)
    reached = case.classes_after(TorchAttacks(own), target=torch.tensor([1])) == 1
    assert torch.equal(reached, (case.labels == 1) | (case.distance < case.eps))


@pytest.mark.parametrize(
    "attack",
    [TorchAttacks("APGD"), TorchAttacks("FAB"), Foolbox("FGSM"), Foolbox("LinfDeepFoolAttack")],
)
def test_an_attack_that_cannot_aim_refuses_a_target(attack):
    with pytest.raises(RayprobeError, match="cannot aim at a target"):
        Case().change(attack, target=torch.tensor([1]))


def short_autoattack(case):
    attack = torchattacks.AutoAttack(case.module, eps=case.eps)
    attack._autoattack.attacks[-1].n_queries = 5
    return attack


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_torchattacks_works_with_few_classes(classes):
    case = Case(classes=classes)
    for attack in (TorchAttacks("APGDT"), TorchAttacks(short_autoattack(case))):
        assert torch.equal(case.survivors(attack), case.distance > case.eps)


def test_the_dlr_loss_works_with_two_classes():
    case = Case()
    assert torch.equal(case.survivors(TorchAttacks("APGD", loss="dlr")), case.distance > case.eps)


def test_torchattacks_tries_the_rivals_beyond_the_ninth():
    case = Case(classes=12)
    layer = case.module[1]
    # Only the last class is within reach: it gains 48 for each unit of L∞, and trails by 20.
    layer.weight.data *= 0.01
    layer.weight.data[-1] = 1
    layer.bias.data = -torch.arange(12.0)
    layer.bias.data[-1] = -44
    case.logits = case.module(case.x).detach()
    case.eps = 0.44
    held = [torchattacks.FAB(case.module, eps=0.44, steps=2, multi_targeted=True)] * 2
    assert (case.classes_after(TorchAttacks(torchattacks.MultiAttack(held))) == 11).all()
    top_nine = TorchAttacks("FAB", steps=2, multi_targeted=True, n_classes=10)
    assert (case.classes_after(top_nine) == 0).all()


def test_the_runs_seed_decides_and_the_callers_generators_are_left_alone():
    case = Case()
    case.eps = 2 * float(case.distance.max())

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    def queries(attack, seed):
        seen = []
        with case.module.register_forward_pre_hook(lambda _, x: seen.append(x[0].tolist())):
            case.change(attack, seed=seed)
        return seen

    before = states()
    own = short_autoattack(case)
    for attack in (TorchAttacks("AutoAttack"), TorchAttacks(own), TorchAttacks("APGD")):
        assert queries(attack, 1) == queries(attack, 1) != queries(attack, 2)
    assert states() == before


def test_a_fingerprint_goes_as_deep_as_the_settings():
    case = Case()
    attacks = foolbox.attacks

    def multiple(*steps):
        held = [torchattacks.PGD(case.module, steps=count) for count in steps]
        return torchattacks.MultiAttack(held)

    def fed(x):
        attack = attacks.DatasetAttack()
        attack.feed(foolbox.PyTorchModel(case.module, (0, 1), device="cpu"), x)
        return attack

    def fingerprints():
        wrappers = [
            TorchAttacks(multiple(1, 2)),
            TorchAttacks(multiple(1, 3)),
            TorchAttacks(torchattacks.MultiAttack([multiple(1, 2), multiple(1, 2)])),
            TorchAttacks(torchattacks.MultiAttack([multiple(1, 2), multiple(1, 3)])),
            TorchAttacks(torchattacks.AutoAttack(case.module)),  # It reads the clock.
            TorchAttacks(torchattacks.TIFGSM(case.module)),
            Foolbox(attacks.LinfPGD(steps=1).repeat(2)),
            Foolbox(attacks.LinfPGD(steps=2).repeat(2)),
            Foolbox(attacks.LinfAdamPGD(steps=2).repeat(2)),
            Foolbox(attacks.L2FMNAttack(init_attack=attacks.DDNAttack(steps=1))),
            Foolbox(attacks.L2FMNAttack(init_attack=attacks.DDNAttack(steps=2))),
            Foolbox(attacks.GenAttack(reduced_dims=(2, 2))),
            Foolbox(attacks.GenAttack(reduced_dims=(2, 3))),
            Foolbox(fed(case.x)),
            Foolbox(fed(1 - case.x)),
        ]
        return [wrapper.fingerprint for wrapper in wrappers]

    first = fingerprints()
    assert len(set(first)) == len(first)
    assert fingerprints() == first


def test_a_run_with_another_held_attack_is_not_resumed(tmp_path):
    case = Case()
    idle = foolbox.attacks.LinfPGD(steps=0, random_start=False)
    assert case.robust(idle.repeat(2), out=tmp_path) == 20
    with pytest.raises(RayprobeError, match="attack"):
        case.robust(foolbox.attacks.LinfPGD().repeat(2), out=tmp_path)


@pytest.mark.parametrize("outside", [0, 1e-6])
def test_foolbox_takes_bounds_that_float32_rounds(outside):
    case = Case()
    low, high = -0.4242, 2.8215
    # The model ignores two more columns, which lie at the bounds.
    case.x = nn.functional.pad(case.x, (1, 0), value=low - outside)
    case.x = nn.functional.pad(case.x, (0, 1), value=high + outside)
    case.module.insert(0, nn.ZeroPad2d((-1, -1, 0, 0)))
    assert case.robust("foolbox:attack=FGSM", clip=(low, high)) == 10
