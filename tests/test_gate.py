"""No figure flatters a model while the gate passes, and each doubt says how to settle it."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rayprobe
from gate_campaign import trial
from networks import Apply, linear
from rayprobe import RayprobeError

pytestmark = [
    pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning"),
    pytest.mark.usefixtures("brief_checks"),
]


def halves(count=20, ones=0.5):
    """Class 1 where the mean is over ½. Every input is about 0.05 from the boundary in L∞."""
    y = (torch.arange(count) < ones * count).long()
    return 0.5 + 0.05 * (2 * y[:, None] - 1) + 0.01 * (2 * torch.rand(count, 8) - 1), y


def lead(x):
    return 100 * (x.mean(1, keepdim=True) - 0.5)


def two_logits(x):
    return torch.cat([-lead(x), lead(x)], 1)


def evaluate(forward, data, **settings):
    module = forward if isinstance(forward, nn.Module | rayprobe.Model) else Apply(forward)
    defaults = {"norm": "linf", "curve": False, "progress": False}
    return rayprobe.evaluate(module, data, **defaults | settings)


def accuracies(run):
    return run.table("robust_accuracy").accuracy.tolist()


def flattering(run):
    return [doubt.kind for doubt in run.doubts if doubt.may_flatter]


@pytest.mark.parametrize("seed", range(8))
def test_no_drawn_figure_flatters_while_the_gate_passes(seed):
    drawn, outcome = trial(seed)
    assert outcome != "wrong", drawn


@pytest.mark.filterwarnings("error")
def test_a_sound_run_has_no_doubt_and_no_warning():
    run = evaluate(lambda x: two_logits(x).softmax(1), halves(), at=[0.01, 0.02], curve=True)
    assert run.doubts == [] and run.passes(1)
    assert "Warning" not in run.summary() and "read beneath" in run.summary()


def test_a_model_that_is_random_and_rounds_gets_its_true_figures():
    def forward(x):
        return two_logits((255 * x).round() / 255 + 0.01 * torch.randn_like(x))

    run = evaluate(forward, halves(), at=[0.01, 0.2])
    assert accuracies(run) == [1, 0] and flattering(run) == []


def test_features_with_nan_gradients_are_attacked_too():
    def forward(x):
        return two_logits(torch.cat([x[:, :6] + (0 * x[:, :6]).sqrt(), x[:, 6:]], 1))

    run = evaluate(forward, halves(), at=0.1)
    assert accuracies(run) == [0] and "NaN or infinite" in run.doubts[0].text


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: lead(x).sigmoid()[:, 0],
        lambda x: two_logits(x).softmax(1)[:, 1],
        lambda x: two_logits(x).softmax(1)[:, 1:].clamp(1e-6, 1 - 1e-6).double(),
        lambda x: 1 / (1 + (-lead(x)).exp()),
        lambda x: 1 - two_logits(x).softmax(1)[:, 0],
        lambda x: (lead(x) / 20 + 0.5).clamp(0, 1),
    ],
)
def test_one_probability_is_split_at_a_half(forward):
    assert accuracies(evaluate(forward, halves(ones=0.7), at=[0, 0.02, 0.2])) == [1, 1, 0]


def test_each_doubt_about_the_inputs_fails_the_gate_until_it_is_accepted(tmp_path):
    x, y = halves()
    unreadable = x.masked_fill(torch.arange(20)[:, None] % 2 == 0, torch.nan)
    cases = {
        "no-labels": (two_logits, x),
        "left-out": (two_logits, (unreadable, y)),
        "one-class": (lambda x: two_logits(x) + torch.tensor([50, 0]), halves(ones=0.1)),
        "low-accuracy": (two_logits, (x, torch.arange(20) % 2)),
    }
    for kind, (forward, data) in cases.items():
        run = evaluate(forward, data, at=0.01, out=tmp_path / kind)
        assert flattering(run) == [kind] and not run.passes(0.1)
        assert f"--accept {kind}" in run.doubts[0].remedy
        settled = evaluate(forward, data, at=0.01, out=tmp_path / kind, accept=kind)
        assert settled.passes(0.1) and rayprobe.load(tmp_path / kind).passes(0.1)
        assert run.doubts[0].text in settled.table("robust_accuracy").doubts[0]
    with pytest.raises(RayprobeError, match="only by its remedy"):
        evaluate(two_logits, x, at=0.01, accept="weak-attack")


def test_a_weak_attack_is_found_out_and_a_good_one_is_not():
    weak = "pgd:steps=1,step_size=0.001"
    run = evaluate(two_logits, halves(), at=0.07, attack=weak)
    assert accuracies(run)[0] > 0.5 and flattering(run) == ["weak-attack"]
    assert evaluate(two_logits, halves(), at=0.01, attack=weak).passes(1)
    unaudited = evaluate(two_logits, halves(), at=0.01, attack=weak, audit=False)
    assert flattering(unaudited) == ["unaudited"]


def test_a_budget_that_an_attack_never_tried_has_no_figure():
    run = evaluate(two_logits, halves(), at=0.01, attack="pgd", curve=True)
    table = run.table("by_attack", at=[0.01, 0.2])
    assert table.accuracy[0] == 1 and np.isnan(table.accuracy[1])
    assert table.untried.tolist() == [0, 20]
    assert run.table("robust_accuracy", at=0.2).accuracy[0] == 0


def test_an_input_that_a_transfer_has_nothing_for_is_not_robust(tmp_path):
    x, y = halves()
    x[:5] += 0.2
    evaluate(two_logits, (x, y), at=0.1, out=tmp_path)
    run = evaluate(two_logits, (x, y), at=0.01, attack=f"transfer:run={tmp_path}")
    (row,) = run.table("robust_accuracy").itertuples()
    assert (row.robust, row.untried) == (15, 5) and run.doubts[0].kind == "untried"


@pytest.mark.parametrize("curve", [True, False])
def test_a_change_that_is_too_long_counts_from_where_it_first_flips(curve):
    def too_long(x, context):
        return 0.4 * (1 - 2 * context.prediction[:, None]).expand_as(x)

    run = evaluate(two_logits, halves(), at=[0.01, 0.07], attack=too_long, curve=curve)
    assert run.table("by_attack").accuracy.tolist() == [1, 0]


@pytest.mark.parametrize("curve", [True, False])
def test_a_finished_run_takes_more_and_does_only_the_new_work(tmp_path, curve):
    budgets_seen = []

    class Counted:
        needs_budgets = True
        needs_gradient = False
        fingerprint = "the same"

        def __call__(self, x, context):
            budgets_seen.extend(context.budgets)
            return torch.zeros_like(x)

    data = halves()
    common = {"curve": curve, "certify": True, "certify_work": 0}
    evaluate(two_logits, data, at=0.02, attack=Counted(), out=tmp_path, **common)
    with pytest.raises(RayprobeError, match="Counted: give it again"):
        evaluate(two_logits, data, at=0.02, attack="pgd", out=tmp_path, **common)
    evaluate(two_logits, data, at=0.02, attack=[Counted(), "pgd"], out=tmp_path, **common)
    grown = evaluate(two_logits, data, at=[0.01, 0.1], attack=Counted(), out=tmp_path, **common)
    assert budgets_seen == [0.02, 0.01, 0.1]
    assert not list(tmp_path.glob("pending/*/*"))

    fresh = evaluate(two_logits, data, at=[0.01, 0.02, 0.1], attack=[Counted(), "pgd"], **common)
    for name in ("robust_accuracy", "by_attack"):
        pd.testing.assert_frame_equal(grown.table(name), fresh.table(name))
    assert accuracies(rayprobe.load(tmp_path)) == [1, 1, 0] and len(grown.adversarial(0.1)[0]) == 20


def test_a_random_model_takes_another_budget(tmp_path):
    module = Apply(lambda x: two_logits(x + 0.01 * torch.randn_like(x)))
    data = halves(6)
    evaluate(module, data, at=0.01, attack="fgsm", out=tmp_path)
    assert accuracies(evaluate(module, data, at=0.2, attack="fgsm", out=tmp_path)) == [1, 0]


def test_a_comparison_gives_the_runs_own_nearest_boundaries():
    data = halves()
    shifted = Apply(lambda x: two_logits(x + 0.02))
    runs = [evaluate(one, data, at=0.01, attack="pgd", curve=True) for one in (two_logits, shifted)]
    table = rayprobe.compare(*runs).table().query("direction == 'nearest boundary'")
    own = [run.info["summary"]["nearest"]["median"] for run in runs]
    assert table["median"].tolist() == pytest.approx(own)


def test_the_inputs_are_what_a_loader_gives():
    def mirrored(items):
        return {
            "x": torch.stack([1 - x for x, _ in items]),
            "y": torch.stack([y for _, y in items]),
        }

    x, y = halves()
    loader = DataLoader(TensorDataset(1 - x, y), batch_size=8, shuffle=True, collate_fn=mirrored)
    assert evaluate(two_logits, loader, at=0.01).passes(1)
    with pytest.raises(RayprobeError, match="3 parts"):
        evaluate(two_logits, TensorDataset(x, y, y), at=0.01)


def test_columns_scales_bounds_and_labels_are_matched_by_name():
    layer = linear([[0, 0], [1, 0]], [0, -500])  # Only the income counts.
    model = rayprobe.Model(layer, feature_names=["income", "age"], class_names=["no", "yes"])
    frame = pd.DataFrame({"age": [30.5, 40.5, 50.5], "income": [100.5, 450.5, 900.5]})
    data = (frame, pd.Series(["no", "no", "yes"]))
    scale = pd.Series({"age": 1, "income": 100})
    bounds = (pd.Series({"age": 0, "income": 0}), pd.Series({"age": 99, "income": 1000}))
    assert accuracies(evaluate(model, data, at=[0, 1], scale=scale, bounds=bounds)) == [1, 2 / 3]
    fixed = pd.Series({"age": True, "income": False})
    assert accuracies(evaluate(model, data, at=1, scale=scale, clip=False, mask=fixed)) == [1]
    unnamed = evaluate(layer, (frame, [0, 0, 1]), at=1, clip=False)
    assert "in the data's order: age, income" in " ".join(unnamed.summary().split())


def test_normalised_pictures_are_measured_in_pixels():
    x, y = halves()
    pictures = ((x - 0.5) / 0.01).view(-1, 1, 2, 4)
    module = Apply(lambda x: two_logits(0.5 + 0.01 * x.flatten(1)))
    with pytest.raises(RayprobeError, match="If the pictures are normalised, give mean="):
        evaluate(module, (pictures, y), at=0.1)
    run = evaluate(module, (pictures, y), at=[0.02, 0.1], mean=0.5, std=0.01)
    assert accuracies(run) == [1, 0]
    assert not module.state_dict() and not module._forward_pre_hooks
