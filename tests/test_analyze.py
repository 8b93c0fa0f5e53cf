import copy
import math
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    SubsetRandomSampler,
    TensorDataset,
)

import rayprobe
from networks import Apply, linear, mlp
from rayprobe import RayprobeError, RayprobeWarning
from studies import analyze, tabular


def assert_same_rays(first, second, tolerance=2e-4):
    pd.testing.assert_frame_equal(
        first.drop(columns="proved_to"), second.drop(columns="proved_to"), atol=tolerance, rtol=1e-3
    )


def test_a_linear_model_gives_its_closed_forms():
    layer, x = nn.Linear(5, 2), torch.randn(12, 5)
    normal = (layer.weight[0] - layer.weight[1]).detach()
    lead = (layer(x)[:, 0] - layer(x)[:, 1]).abs().detach().numpy()
    rays = analyze(layer, x, directions=["mfgm", "fgsm"]).rays
    mfgm, fgsm = (rays[rays.direction == name] for name in ("mfgm", "fgsm"))
    np.testing.assert_allclose(mfgm.margin, lead / float(normal.norm()), atol=1e-4)
    np.testing.assert_allclose(fgsm.margin, lead * 5**0.5 / float(normal.abs().sum()), atol=1e-4)
    np.testing.assert_allclose(mfgm.deepfool_margin, mfgm.margin, atol=1e-4)
    assert set(rays.guarantee) == {"proved"} and rays.label.isna().all()


def test_each_bad_input_gets_its_own_status_and_disturbs_no_other():
    module = nn.Sequential(
        linear([[1, 0], [0, 1]], [0, 0]), nn.ReLU(), linear([[1, 0], [0, 1]], [1, 0])
    )
    x = torch.tensor([[2, 1], [2, 1], [1, 2], [math.nan, 0], [-99, -99]])
    run = analyze(module, (x, torch.tensor([0, 1, 0, 0, 0])))
    mfgm, gaussian = (run.rays[run.rays.direction == name] for name in ("mfgm", "gaussian"))
    assert mfgm.status.tolist() == [
        "crossed",
        "misclassified",
        "tie",
        "non_finite",
        "zero_direction",
    ]
    assert gaussian.status.iloc[-1] == "flat"
    np.testing.assert_allclose(mfgm.margin, [2**0.5, np.nan, 0, np.nan, np.nan], atol=1e-4)
    assert run.table("by_direction").rays.tolist() == [1, 1]
    assert run.table("accuracy").query("eps > 0").accuracy.max() == 0.25


def test_an_input_on_which_the_model_or_a_direction_raises_is_named():
    def picky(x, layer):
        if (x[:, 0] == 7).any():
            raise ValueError("seven")
        return layer(x)

    def fussy(x, context):
        if (x[:, 0] == 8).any():
            raise KeyError("eight")
        return torch.ones_like(x)

    x = torch.randn(6, 3)
    x[2, 0], x[4, 0] = 7, 8
    run = analyze(Apply(picky, nn.Linear(3, 2)), x, directions=["mfgm", fussy])
    failed = run.rays.query("status == 'failed'")[["sample", "direction", "reason"]]
    assert failed.to_numpy().tolist() == [
        [2, "mfgm", "ValueError: seven"],
        [2, "fussy", "ValueError: seven"],
        [4, "fussy", "KeyError: 'eight'"],
    ]
    assert "Sample 2: ValueError: seven" in run.summary()


def test_running_out_of_memory_shrinks_the_batch():
    def smooth(x, inner, limit=math.inf):
        if len(x) > limit:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return inner(x.tanh())

    inner, data, probe_data = tabular()
    with pytest.warns(RayprobeWarning) as caught:
        whole = analyze(Apply(smooth, inner), data[0], probe_data)
        cramped = analyze(Apply(lambda x, inner: smooth(x, inner, 10), inner), data[0], probe_data)
    assert "batches were made smaller" in " ".join(str(warning.message) for warning in caught)
    columns = ["status", "margin", "new_class", "clean_depth"]
    pd.testing.assert_frame_equal(cramped.rays[columns], whole.rays[columns], atol=2e-4)


def test_results_depend_on_the_seed_but_not_on_the_batch_or_the_other_samples():
    study = tabular()
    whole = analyze(*study, draws=2).rays
    assert_same_rays(analyze(*study, draws=2, batch_size=3).rays, whole)
    alone = analyze(*study, draws=2, samples=None, indices=[17]).rays
    assert_same_rays(alone, whole[whole["sample"] == 17].reset_index(drop=True))
    assert whole.groupby("direction").size().to_dict() == {"gaussian": 48, "mfgm": 24}
    gaussian = whole.query("direction == 'gaussian' and status == 'crossed'").margin
    assert gaussian.is_unique and not set(gaussian) & set(analyze(*study, seed=1).rays.margin)


def test_the_module_is_handed_back_as_it_was():
    module = nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Dropout(), nn.Linear(8, 3)
    )
    state, x, more = copy.deepcopy(module.state_dict()), torch.randn(8, 6), torch.randn(99, 6)
    with torch.inference_mode():
        in_training = analyze(module, x.double().numpy(), more).rays
    assert module.training and all(p.requires_grad and p.grad is None for p in module.parameters())
    torch.testing.assert_close(module.state_dict(), state, atol=0, rtol=0)
    assert_same_rays(in_training, analyze(module.eval(), x, more).rays)


class Recorder:
    def __init__(self):
        self.seen = []

    def fit(self, data):
        self.seen.append(data.features)
        return {}

    def scores(self, state, features):
        return features[:, :2]


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
@pytest.mark.parametrize("last", [nn.Identity(), nn.Tanh()])
def test_taps_hold_the_value_before_an_overwrite_and_tell_two_calls_apart(last):
    shared, probe, more = nn.Linear(3, 3), Recorder(), torch.randn(50, 3)
    module = nn.Sequential(shared, nn.ReLU(inplace=True), shared, last, nn.Linear(3, 2))
    analyze(module, torch.randn(2, 3), more, probe=probe, taps=["0#2", "0"])
    for seen, expected in zip(
        probe.seen[:2], (shared(more), shared(shared(more).relu())), strict=True
    ):
        torch.testing.assert_close(seen.sort(0).values, expected.detach().sort(0).values)


def test_taps_are_chosen_by_the_module_tree_or_by_pattern():
    blocks = nn.Sequential(*(nn.Sequential(*(mlp(6, 6, 6) for _ in range(3))) for _ in range(4)))
    module = nn.Sequential(blocks, nn.Dropout(), nn.Linear(6, 2))

    def taps(**settings):
        return analyze(module, torch.randn(1, 6), torch.randn(40, 6), **settings).info["settings"][
            "taps"
        ]

    assert taps() == ["0.0", "0.1", "0.2", "0.3", "2"]
    assert taps(taps=["2", "0.[13].*"]) == [
        "0.1.0",
        "0.1.1",
        "0.1.2",
        "0.3.0",
        "0.3.1",
        "0.3.2",
        "2",
    ]
    with pytest.raises(RayprobeError, match="No layer matches 'head'"):
        taps(taps=["head"])


@pytest.mark.parametrize("scale", [1e-2, 1, 1e3])
def test_the_range_is_found_for_each_direction(scale):
    layer = linear(torch.randn(2, 400), [0, 0])
    rays = analyze(layer, scale * torch.randn(40, 400), eps_max=None).rays
    mfgm, gaussian = (rays[rays.direction == name] for name in ("mfgm", "gaussian"))
    assert (mfgm.status == "crossed").all() and (gaussian.status == "crossed").mean() > 0.25
    assert mfgm.eps_max.iloc[0] < 250 * mfgm.margin.max()


def test_under_clipping_anisotropy_uses_the_distance_moved():
    module, _, _ = tabular()
    x = torch.rand(30, 6).round()
    with torch.no_grad():
        module[-1].bias -= module(x).mean(0)
    rays = analyze(module, x, clip=True).rays.query("status == 'crossed'")
    assert (rays.realised <= rays.margin + 1e-9).all() and (rays.realised < 0.9 * rays.margin).any()
    np.testing.assert_allclose(rays.anisotropy, rays.realised / rays.isotropic_margin)
    with pytest.raises(RayprobeError, match="inputs run from"):
        analyze(module, 5 * x, clip=True)


def test_an_unverified_model_is_bracketed_or_refused():
    module, x = nn.Sequential(nn.Linear(4, 8), nn.Mish(), nn.Linear(8, 3)), torch.randn(6, 4)
    run = analyze(module, x)
    assert set(run.rays.guarantee) == {"bracketed"} and "mish" in run.summary()
    with pytest.raises(RayprobeError, match="mish"):
        analyze(module, x, require_exact=True)


@pytest.mark.parametrize("isotropic", ["ddn", "best"])
def test_another_isotropic_attack_leaves_deepfool_its_column(isotropic):
    module, data, _ = tabular()
    plain, other = (analyze(module, data, isotropic=name).rays for name in ("deepfool", isotropic))
    assert other.deepfool_margin.equals(plain.deepfool_margin)
    assert other.isotropic_margin.mean() < plain.isotropic_margin.mean()
    assert isotropic in set(other.isotropic_from)


def test_datasets_and_loaders_give_what_tensors_give():
    module, (x, labels), _ = tabular(8)

    class Stream(IterableDataset):
        def __iter__(self):
            return zip(x.numpy(), labels.tolist(), strict=True)

    expected = analyze(module, (x, labels)).rays
    for data in (TensorDataset(x, labels), DataLoader(TensorDataset(x, labels), 3, True), Stream()):
        assert_same_rays(analyze(module, data).rays, expected)


def test_an_unreadable_item_is_skipped_and_named():
    class Holed(Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return [torch.ones(6), None, torch.ones(7)][index]

    rays = analyze(mlp(6, 2), Holed(), directions=["mfgm"]).rays
    assert rays.status.tolist() == ["crossed", "unreadable", "unreadable"]
    assert "shape is (7,)" in rays.reason[2]


def test_samples_are_drawn_by_seed_and_by_class():
    module, _, data = tabular()

    def drawn(**settings):
        return analyze(module, data, directions=["gaussian"], **{"samples": None} | settings).rays

    assert drawn(per_class=4).label.value_counts().tolist() == [4, 4, 4]
    assert set(drawn(samples=5)["sample"]) < set(drawn(samples=9)["sample"])
    assert set(drawn(samples=5)["sample"]) != set(drawn(samples=5, seed=1)["sample"])


def test_accuracy_near_chance_is_warned_of():
    module, _, (x, labels) = tabular()
    with pytest.warns(RayprobeWarning, match="near chance.*columns in another order"):
        analyze(module, (x, labels.roll(1)), samples=4)
    with warnings.catch_warnings(action="error"):
        analyze(module, (x, labels), samples=4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"samples": 0}, "positive whole number"),
        ({"per_class": 2}, "only one of"),
        ({"samples": None, "indices": [24]}, "from 0 to 23"),
        ({"samples": None, "indices": torch.ones(24).bool()}, "not a mask"),
        ({"clip": 1.0}, "True, False or"),
        ({"eps_max": math.inf}, "positive, finite"),
        ({"directions": ["mfmg"]}, "Did you mean 'mfgm'"),
        ({"directions": ["deepfool:step=3"]}, "kept_rivals, overshoot"),
        ({"directions": [lambda x, context: x[:, :1]]}, "nothing is broadcast"),
        ({"directions": [lambda x, context: x * math.nan]}, "NaN"),
        ({"isotropic": "guess"}, "no attack"),
        ({"device": "cuda:99"}, "cannot be used"),
        ({"workers": 1, "scheduler": "x"}, "not both"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_folder(tmp_path, settings, message):
    module, data, _ = tabular()
    with pytest.raises(RayprobeError, match=message):
        analyze(module, data, out=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


def test_labels_past_the_models_classes_are_refused():
    module, (x, labels), _ = tabular()
    with pytest.raises(RayprobeError, match="labels run from 1 to 3"):
        analyze(module, (x, labels + 1))


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("probe", ["logistic", "logit", "knn"])
def test_another_device_gives_the_cpus_results(device, probe):
    if not (torch.cuda if device == "cuda" else torch.backends.mps).is_available():
        pytest.skip(f"there is no {device} device")
    study = tabular()
    there, here = (analyze(*study, probe=probe, device=name).rays for name in (device, "cpu"))
    columns = ["status", "margin", "guarantee", "new_class", "clean_depth"]
    pd.testing.assert_frame_equal(there[columns], here[columns], atol=2e-4)
    assert rayprobe.verify(study[0], study[1][0]) and not study[0][0].weight.is_cuda


def test_anisotropy_is_only_called_a_bound_where_margins_are_proved():
    module, data, _ = tabular()
    for budget, is_bound in ((500, True), (0, False)):
        run = analyze(module, data, budget=budget)
        assert bool(re.search(r"^mfgm .*≥ [\d.]+$", run.summary(), re.MULTILINE)) == is_bound
        assert ("if no flip was missed" in run.report().read_text(encoding="utf-8")) != is_bound


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
def test_masked_gradients_do_not_shorten_the_median_distance_to_the_boundary():
    module, data, _ = tabular()
    masked = Apply(lambda x, inner: inner((4 * x).round() / 4), module)
    run = analyze(masked, data[0], directions=["gaussian"], eps_max=1.5)
    assert run.info["summary"]["nearest"]["median"] == "inf"
    assert "gradients look masked" in " ".join(run.summary().split())


def test_one_feature_and_a_final_softmax_change_nothing():
    module, x, more = mlp(1, 8, 2), torch.randn(20, 1), torch.randn(50, 1)
    bare = analyze(module, x, more)
    assert_same_rays(analyze(nn.Sequential(*module, nn.Softmax(1)), x, more).rays, bare.rays)
    assert "Analytic Jacobian" in bare.report().read_text(encoding="utf-8")


def test_a_loaders_subset_and_a_data_frame_are_honoured():
    module, (x, labels), _ = tabular()
    loader = DataLoader(TensorDataset(x, labels), sampler=SubsetRandomSampler([3, 1, 2]))
    frame = pd.DataFrame(x[1:4].numpy()), pd.Series(labels[1:4].numpy())
    assert_same_rays(analyze(module, loader).rays, analyze(module, frame).rays)


def test_a_plugin_that_raises_is_named():
    def broken(activation):
        raise KeyError("oops")

    with pytest.raises(RayprobeError, match="features 'broken' failed: KeyError"):
        analyze(*tabular(), features=broken)
