"""Findings about layers hold only where the probes can read a ray."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import rayprobe
from networks import Apply, linear, mlp
from rayprobe import ProbeData
from rayprobe.probes.augmentation import varied
from rayprobe_standard.probes import Logistic, Logit, NearestNeighbours
from studies import analyze, tabular

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
FITTED = "logistic:own_head=false"


def words(run):
    return " ".join(run.summary().split())


def folded():
    """The class is whether |a| > |b|. No line can read that before the layer `fold`."""
    layers = {
        "turn": linear([[0, 1], [1, 0]], [0, 0]),
        "fold": Apply(torch.abs),
        "mix": linear([[2, 1], [1, 1]], [0, 0]),
    }
    return nn.Sequential(OrderedDict(**layers, head=linear([[1, -1], [-1, 2]], [0, 0])))


@pytest.mark.parametrize("probe", ["logit:own_head=false", "logistic:own_head=false"])
def test_an_answer_that_forms_at_one_layer_is_reported_there(probe):
    module, x = folded(), torch.randn(700, 2)
    labels = module(x).argmax(1)
    run = analyze(
        module, (x[:100], labels[:100]), (x[100:], labels[100:]), probe=probe, directions=["mfgm"]
    )
    table = run.table("formation").set_index("tap")
    assert table.share["fold"] > 0.9 and table.unreadable.tolist() == [1, 0, 0, 0]
    assert "first read at `fold`" in words(run) and "unreadable" in words(run)
    assert run.table("tap_crossings").set_index("tap").rays["turn"] == 0
    first = run.table("first_loss").iloc[0]
    assert first.ratio_low <= first.ratio <= first.ratio_high and first.ratio == pytest.approx(
        1, abs=0.1
    )


def test_an_answer_at_the_first_tap_may_have_formed_earlier():
    module, x = folded(), torch.randn(400, 2)
    run = analyze(module, x[:60], x[60:], taps=["mix", "head"], directions=["mfgm"])
    assert "first read at `mix`" in words(run) and "so it may form earlier" in words(run)
    assert "half of the 60 inputs" in words(run)  # With no labels, none is known to be correct.


class Noise:
    def fit(self, data):
        return {"classes": torch.tensor(data.classes)}

    def scores(self, state, features):
        return (1e4 * features.sum(1, keepdim=True) * torch.arange(1, 1 + state["classes"])).sin()


def test_a_probe_of_pure_noise_yields_no_finding_and_the_page_says_why(tmp_path):
    analyze(*tabular(100), probe=Noise(), out=tmp_path)
    run = rayprobe.load(tmp_path)
    assert run.rays.forms_at.isna().all() and not run.table("first_loss").rays.any()
    assert "no finding" in words(run) and "first read at" not in words(run)
    assert "seldom agree" in run.report().read_text("utf-8")


def test_a_tap_says_nothing_of_a_class_that_it_cannot_read():
    # The tap keeps the features of classes 0 and 1; class 2 comes round it.
    module = Apply(lambda x, kept: torch.cat([kept(x[:, :2]), x[:, 2:]], 1), nn.Identity())
    x = torch.randn(600, 3) * torch.tensor([1, 1, 3])
    rays = analyze(module, x[:200], x[200:], taps=["parts.0"], directions=["mfgm"]).rays
    involves = (rays.prediction == 2) | (rays.new_class == 2)
    assert (rays["reads_parts.0"][involves] < 0.6).all() and (
        rays["reads_parts.0"][~involves] > 0.9
    ).all()


def test_the_control_is_at_chance_and_the_probe_is_not():
    last = analyze(*tabular(300), probe=FITTED).info["probes"]["taps"][-1]
    assert (
        last["accuracy"] > 0.9
        and last["control_accuracy"] < 0.6
        and last["control_agreement"] < 0.6
    )


def test_the_first_loss_is_taken_ray_by_ray():
    run = analyze(*tabular(100), directions=["mfgm"], probe=FITTED)
    rays = run.rays.query("status == 'crossed'")
    losses, reads = (rays.filter(regex=f"^{kind}_\\d").to_numpy() for kind in ("crossing", "reads"))
    first = np.where((reads >= 0.6) & (losses > 0), losses, np.inf).min(1) / rays.margin
    first = first[((reads >= 0.6) & (losses > 0)).any(1)]
    assert run.table("first_loss").ratio[0] == pytest.approx(first.median())
    assert first.median() < run.table("tap_crossings").ratio.min()


@pytest.mark.parametrize("probe", [Logistic(), Logit(), NearestNeighbours()])
def test_a_probe_does_not_depend_on_the_scale_of_a_feature(probe):
    features, scale = torch.randn(300, 6), torch.tensor([1000, 1, 0.001, 1, 30, 1])
    logits = torch.stack([features[:, 1], features[:, 2], -features[:, 1]], 1)
    plain, scaled = (
        probe.scores(probe.fit(ProbeData(x, logits.argmax(1), logits, 0)), x)
        for x in (features, features * scale)
    )
    torch.testing.assert_close(scaled, plain, atol=0.02, rtol=0.01)
    assert (scaled.argmax(1) == logits.argmax(1)).float().mean() > 0.8


@pytest.mark.parametrize("features", ["pool", "flatten"])
@pytest.mark.parametrize("activation", [nn.ReLU(), nn.Mish()])
def test_nothing_changes_across_a_layer_that_only_averages_or_flattens(features, activation):
    layers = nn.Conv2d(1, 4, 3), activation, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    x = torch.randn(80, 1, 6, 6)
    settings = {"taps": ["0", "1", "2", "3"], "features": features, "probe": "logit:own_head=false"}
    run = analyze(nn.Sequential(*layers), x[:8], x[8:], **settings)
    assert [tap["read_at"] for tap in run.info["probes"]["taps"]] == ["0", "3", "3", "3"]
    assert run.rays.crossing_1.equals(run.rays.crossing_2) and not run.rays.crossing_0.equals(
        run.rays.crossing_1
    )


def test_a_probes_memory_is_linear_in_the_classes():
    logits = mlp(8, 16, 5000)(torch.randn(100, 8)).detach()
    state = Logit().fit(ProbeData(logits, logits.argmax(1), logits, 0))
    assert sum(part.numel() for part in state.values()) < 50 * 5000
    assert (Logit().scores(state, logits).argmax(1) == logits.argmax(1)).float().mean() > 0.95


def test_mixtures_stay_within_a_group():
    groups = torch.arange(40) % 5
    made = varied(
        groups.float().view(-1, 1, 1, 1).expand(-1, 3, 8, 8),
        groups,
        torch.Generator().manual_seed(0),
    )
    torch.testing.assert_close(made.flatten(1).mean(1), groups.float())


def test_made_pictures_help_a_probe_that_has_too_few():
    module = nn.Sequential(
        nn.Conv2d(1, 60, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(60, 5)
    )
    x = torch.nn.functional.interpolate(torch.randn(130, 1, 3, 3), 16, mode="bilinear") * 5

    def reads(augment):
        run = analyze(
            module,
            x[:120],
            x[120:],
            taps=["3"],
            probe="logit:own_head=false",
            directions=["mfgm"],
            attack=None,
            augment=augment,
            planes=0,
        )
        return run.info["probes"]["made"], run.rays.reads_3.median()

    (none, starved), (made, fed) = reads(False), reads(True)
    assert (none, made) == (0, 30) and fed > starved
