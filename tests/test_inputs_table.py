"""The table of inputs: signed margins, suspect labels and margin consistency."""

import pandas as pd
import pytest
import torch
from scipy.stats import kendalltau
from sklearn.metrics import roc_auc_score

import rayprobe
from networks import linear
from rayprobe_lenet_mnist.mnist import read_split
from studies import analyze, tabular

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")


def test_a_wrong_input_is_measured_to_its_label_and_not_to_the_nearest_class():
    layer = linear([[0], [2], [4]], [0, -2, -8])  # The boundaries lie at 1 and 3.
    x = torch.tensor([[0.0], [0.0], [0.0], [2.5]])
    run = analyze(layer, (x, torch.tensor([0, 1, 2, 1])))
    table = pd.read_csv(run.folder / "inputs.csv")
    assert table.signed_margin.tolist() == pytest.approx([1, -1, -3, 0.5], rel=1e-3)
    assert table.logit_gap.tolist() == pytest.approx([2, 2, 2, 1])


def test_signed_margins_rank_changed_labels_first(brief_checks):
    x, labels = (part[:200] for part in read_split("t10k"))
    is_changed = torch.randperm(200) < 6
    labels = (labels + is_changed * torch.randint(1, 10, (200,))) % 10
    settings = {"directions": "mfgm", "attack": "deepfool", "budget": 0, "growth": False}
    run = analyze(rayprobe.load_model("lenet_mnist"), (x, labels), **settings)
    assert roc_auc_score(is_changed, -run.table("inputs").signed_margin) >= 0.98


def test_margin_consistency_agrees_with_scipy_and_scikit_learn():
    run = analyze(*tabular(40)[:2], attack="deepfool", growth=False)
    inputs = run.table("inputs")
    eps = inputs.signed_margin.median()
    (row,) = run.table("margin_consistency", at=eps).to_dict("records")
    assert row["tau"] == pytest.approx(kendalltau(inputs.logit_gap, inputs.signed_margin)[0])
    assert row["auroc"] == pytest.approx(
        roc_auc_score(inputs.signed_margin > eps, inputs.logit_gap)
    )


def test_a_perfect_ranking_of_a_few_inputs_keeps_some_doubt():
    run = analyze(linear([[0], [1]], [0, 0]), torch.linspace(0.1, 1, 10)[:, None], at=0.55)
    (row,) = run.table("margin_consistency").to_dict("records")
    assert (row["tau"], row["auroc"]) == pytest.approx((1, 1))
    assert row["tau_low"] < 0.95 and row["auroc_low"] < 0.8
