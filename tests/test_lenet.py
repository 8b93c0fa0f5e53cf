import json
import struct

import pandas as pd
import pytest
import torch

import rayprobe
from rayprobe import RayprobeError
from rayprobe_lenet_mnist import essay, train
from rayprobe_lenet_mnist.mnist import read_split

LAYERS = {"conv1": 1, "conv2": 4, "linear1": 8, "linear2": 10}


@pytest.fixture(scope="module")
def essay_weights(test_data):
    return test_data / "lenet-wolfram" / "LeNet.params"


@pytest.mark.parametrize(("name", "least"), [("standard", 0.985), ("robust", 0.98)])
def test_the_bundled_weights_are_accurate(name, least):
    x, labels = read_split("t10k")
    module = rayprobe.load_model("lenet_mnist", name).module
    with torch.no_grad():
        predictions = torch.cat([module(batch).argmax(1) for batch in x.split(250)])
    assert (predictions == labels).float().mean() >= least


@pytest.mark.parametrize("radius", [0, 1.5])
def test_training_is_seeded_and_learns(radius):
    x, labels = (part[:128] for part in read_split("train"))
    first, second = (train.fit(x, labels, 4, radius, seed=3) for _ in range(2))
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    untrained = train.fit(x, labels, 1, 0, seed=3)
    losses = [torch.nn.functional.cross_entropy(net(x), labels) for net in (first, untrained)]
    assert losses[0] < losses[1]


def as_mxnet(state, header):
    arrays, names = b"", b""
    for key, tensor in state.items():
        layer, part = key.split(".")
        name = f"{LAYERS[layer]}.{'Weights' if part == 'weight' else 'Biases'}".encode()
        size = "q" if header else "I"
        arrays += header + struct.pack(
            f"<I{tensor.ndim}{size}3i", tensor.ndim, *tensor.shape, 1, 0, 0
        )
        arrays += tensor.numpy().tobytes()
        names += struct.pack("<Q", len(name)) + name
    count = struct.pack("<Q", len(state))
    return struct.pack("<QQ", 0x112, 0) + count + arrays + count + names


@pytest.mark.parametrize(
    "header",
    [
        b"",
        struct.pack("<I", 0xF993FAC8),
        *(struct.pack("<Ii", v, 0) for v in (0xF993FAC9, 0xF993FACA)),
    ],
)
def test_every_form_of_mxnet_export_loads(tmp_path, header):
    state = rayprobe.load_model("lenet_mnist").module.state_dict()
    (tmp_path / "lenet.params").write_bytes(as_mxnet(state, header))
    loaded = rayprobe.load_model("lenet_mnist", weights=tmp_path / "lenet.params")
    torch.testing.assert_close(loaded.module.state_dict(), state, atol=0, rtol=0)
    assert loaded.facts["network"] == "other"
    (tmp_path / "lenet.params").write_bytes(as_mxnet(state, header)[:9999])
    with pytest.raises(RayprobeError, match="truncated"):
        rayprobe.load_model("lenet_mnist", weights=tmp_path / "lenet.params")


def test_the_main_job_runs_from_start_to_finish(tmp_path, monkeypatch, rayprobe_command):
    monkeypatch.chdir(tmp_path)
    status, output, _ = rayprobe_command("analyze", "--plugin", "lenet_mnist", "--per-class", 5)
    (folder,) = (tmp_path / "rayprobe-runs").iterdir()
    assert status == 0 and (tmp_path / output.split()[-1]).samefile(folder / "report.html")
    assert "per-digit figures will differ" in " ".join(output.split()) and "in band" not in output
    rays = pd.read_csv(folder / "rays.csv")
    assert rays.groupby(["direction", "label"]).size().tolist() == [5] * 20
    assert set(rays.query("status != 'misclassified'").guarantee) == {"proved"}
    assert rays.anisotropy.min() >= 1
    info = json.loads((folder / "run.json").read_text())
    assert max(info["jacobian_error"].values()) < 1e-4
    assert (
        info["probes"]["taps"][-1]["accuracy"] > 0.98 > info["probes"]["taps"][0]["accuracy"] > 0.85
    )


def test_a_run_on_the_essays_network_gives_the_reference_margins(essay_weights):
    reference = pd.read_csv(essay_weights.with_name("mfgm-margins.csv")).set_index("index").margin
    model = rayprobe.load_model("lenet_mnist", weights=essay_weights)
    run = rayprobe.analyze(
        model, indices=reference.index, directions=["mfgm"], probe=None, planes=0
    )
    rays = run.rays.set_index("sample").loc[reference.index]
    assert rays.margin.tolist() == pytest.approx(reference.tolist(), abs=1e-3)
    assert set(rays.guarantee) == {"proved"}


def test_the_essays_figures_lie_in_their_bands(essay_weights):
    model = rayprobe.load_model("lenet_mnist", weights=essay_weights)
    run = rayprobe.analyze(model, probe=None, isotropic=None, planes=0, growth=False)
    assert run.info["held_out"] == {"accuracy": 0.9848, "n": 10_000}
    table = run.sections[0].table
    assert table["in band"].tolist() == ["yes"] * len(essay.FIGURES) == ["yes"] * 11
    ones = run.rays.query("label == 1 and status == 'crossed'").groupby("direction").margin.median()
    assert float(table["this run"][5]) == pytest.approx(ones.gaussian / ones.mfgm, abs=0.006)
