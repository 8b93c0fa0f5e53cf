"""A linear head that a run fits for a model that gives features."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import rayprobe
from rayprobe import Data, Model, RayprobeError, RayprobeWarning, Split
from rayprobe.runs.planning import heads
from rayprobe.store.folder import Store
from rayprobe.zoo import with_options
from stand_in import stand_in

pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")

QUICK = {"attack": None, "probe": None, "directions": "gaussian", "planes": 0, "progress": False}
NAMES = ["ant", "bee", "cow"]


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8)
        self.active = nn.ReLU()

    def forward(self, x):
        return self.active(self.first(x))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPROBE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def model():
    return Model(Backbone(), input_shape=(4,), taps=["active"], needs_head=True)


def clusters(count, classes=3):
    y = torch.arange(count) % classes
    return 2 * torch.eye(4)[y] + 0.5 * torch.randn(count, 4), y


def analyze(model, data, out, **options):
    return rayprobe.analyze(model, data, out=out, **{"samples": 2, **QUICK, **options})


def scikit_learns_shares(model, training, x):
    def features(inputs):
        return model.module(inputs).detach().double().numpy()

    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    pipeline.fit(features(training[0]), training[1].numpy())
    return torch.tensor(pipeline.predict_proba(features(x))).float()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_head_is_a_logistic_regression_on_the_training_split(model, tmp_path, classes):
    if classes == 2:
        model = replace(model, module=nn.Sequential(nn.Linear(4, 8), nn.Sigmoid()), taps=["1"])
    (x, y), training = clusters(6, classes), clusters(60, classes)
    data = Data(Split.of(x, y), Split.of(*training), class_names=NAMES[:classes])
    run = analyze(model, data, tmp_path / "run")
    assert "fitted on 60 inputs of the training split" in run.summary()

    stored = with_options(model, head=tmp_path / "run")
    expected = scikit_learns_shares(model, training, x)
    torch.testing.assert_close(stored.module(x).softmax(1), expected, atol=1e-3, rtol=0)
    assert stored.class_names == NAMES[:classes] and stored.taps == [*model.taps, "linear_head"]
    assert model.module(x).shape == (6, 8)
    assert rayprobe.nearest(stored, x).distance.isfinite().all()


def test_a_head_never_sees_an_analysed_input_however_many_there_are(model, tmp_path):
    data = clusters(20)
    few = analyze(model, data, tmp_path / "few")
    every = analyze(model, data, tmp_path / "all", samples="all")
    assert "fitted on 10 of the chosen inputs" in every.summary()
    assert every.info["model"]["weights_hash"] == few.info["model"]["weights_hash"]
    others = sorted(set(range(20)) - set(every.rays["sample"]))
    stored = with_options(model, head=tmp_path / "all" / "head.safetensors")
    expected = scikit_learns_shares(model, [part[others] for part in data], data[0])
    torch.testing.assert_close(stored.module(data[0]).softmax(1), expected, atol=1e-3, rtol=0)

    again = analyze(stored, data, tmp_path / "again", samples="all", seed=1)
    assert set(again.rays["sample"]) == set(every.rays["sample"])


def test_a_head_is_fitted_once_and_identifies_its_run(model, tmp_path, cache, monkeypatch):
    data = clusters(20)
    first = analyze(model, data, tmp_path / "run")
    with pytest.raises(RayprobeError, match="weights hash"):
        analyze(model, data, tmp_path / "run", probe_data=clusters(12))

    monkeypatch.setattr(heads, "logistic_regression", lambda *_: pytest.fail("It was refitted."))
    assert analyze(model, data, tmp_path / "cached").info["id"] == first.info["id"]
    shutil.rmtree(cache)
    assert len(analyze(model, data, tmp_path / "run", samples=3).rays) == 3
    Store(tmp_path / "run").copy_to(Store(tmp_path / "copy"), [])
    assert load_file(tmp_path / "copy" / "head.safetensors")["weight"].shape == (3, 8)


def test_a_damaged_or_foreign_head_is_not_used(model, tmp_path):
    data = clusters(20)
    analyze(model, data, tmp_path / "run")
    with pytest.raises(RayprobeError, match="made for other weights"):
        with_options(Model(Backbone()), head=tmp_path / "run")
    file = tmp_path / "run" / "head.safetensors"
    whole = load_file(file)["weight"].clone()
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    with pytest.raises(RayprobeError, match="damaged"):
        with_options(model, head=file)
    analyze(model, data, tmp_path / "run")
    assert torch.equal(load_file(file)["weight"], whole)


def test_probe_data_is_matched_by_name_and_an_absent_class_never_leads(model, tmp_path):
    x, y = clusters(60)
    data = Data(Split.of(x[:6], y[:6]), class_names=NAMES)
    known = (y > 0) & (torch.arange(60) >= 6)
    probe_data = Data(Split.of(x[known], 2 - y[known]), class_names=["Cow", "bee"])
    with pytest.warns(RayprobeWarning, match="never answers them: ant"):
        analyze(model, data, tmp_path / "run", probe_data=probe_data)
    stored = with_options(model, head=tmp_path / "run")
    assert stored.module(2 * torch.eye(4)[1:3]).argmax(1).tolist() == [1, 2]
    assert stored.module(1000 * torch.randn(200, 4)).argmax(1).min() == 1


def test_the_fit_survives_bad_inputs_and_a_small_memory(model, tmp_path, monkeypatch):
    def refuse_large_batches(_module, inputs):
        if len(inputs[0]) > 8:
            raise RuntimeError("CUDA out of memory")

    model.module.register_forward_pre_hook(refuse_large_batches)
    monkeypatch.setattr(heads, "MOST_INPUTS", 30)
    x, y = clusters(40)
    x[::10] = torch.nan
    asked = set()

    def read(index):
        asked.add(index)
        if index % 10 == 1:
            raise ValueError("cut off")
        return x[index]

    data = Data(Split.of(*clusters(4)), Split(40, read, "some are bad", y))
    with pytest.warns(RayprobeWarning, match="inputs for the head are skipped"):
        run = analyze(model, data, tmp_path / "run")
    usable = sum(index % 10 > 1 for index in asked)
    assert len(asked) == 30 and f"fitted on {usable} inputs" in run.summary()


def test_what_needs_a_head_or_labels_is_told_the_next_step(model, tmp_path, rayprobe_command):
    x, _ = clusters(6)
    with pytest.raises(RayprobeError, match="head=DIR"):
        rayprobe.margin(model, x, x)
    with pytest.raises(RayprobeError, match="fitted on labels"):
        analyze(model, x, tmp_path / "run")
    for command in ("verify", "taps"):
        status, _, errors = rayprobe_command(
            command, "--plugin", "torch:head=linear", "--model", "torch.nn:Flatten"
        )
        assert status == 2 and "head=DIR" in errors


def test_features_are_read_on_the_runs_device(model, tmp_path):
    data = clusters(20)
    with stand_in() as device:
        analyze(model, data, tmp_path / "run", device=device)
    stored = with_options(model, head=tmp_path / "run")
    assert (stored.module(data[0]).argmax(1) == data[1]).float().mean() > 0.7


def test_the_models_accuracy_leaves_out_the_heads_inputs(model, tmp_path):
    assert analyze(model, clusters(20), tmp_path / "run").info["held_out"]["n"] == 10
