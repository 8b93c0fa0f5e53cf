import pytest
import torch
from PIL import Image

import rayprobe

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.filterwarnings("ignore:The probes were fitted on")


@pytest.mark.slow
def test_pretrained_resnet18_on_imagenette(test_data, tmp_path, rayprobe_command):
    pytest.importorskip("captum")
    folder = tmp_path / "photos"
    for split, count in (("train", 3), ("val", 2)):
        for source in sorted((test_data / "imagenette" / split).iterdir()):
            (folder / split / source.name).mkdir(parents=True)
            for file in sorted(source.iterdir())[:count]:
                (folder / split / source.name / file.name).write_bytes(file.read_bytes())
    status, _, errors = rayprobe_command(
        *("analyze", "--plugin", "timm", "--model", "resnet18.a1_in1k", "--data", folder),
        *("--direction", "mfgm", "--direction", "integrated_gradients:steps=8"),
        *("--indices", "2,3", "--no-augment", "--planes", 0, "--out", tmp_path / "run"),
    )
    assert status == 0, errors
    run = rayprobe.load(tmp_path / "run")

    plain = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    files = sorted((folder / "val").glob("*/*"))
    with torch.no_grad():
        predictions = plain(
            torch.stack([transform(Image.open(f).convert("RGB")) for f in files])
        ).argmax(1)
    labels = torch.tensor([0, 217, 482, 491, 497, 566, 569, 571, 574, 701]).repeat_interleave(2)
    assert run.info["held_out"] == {"accuracy": (predictions == labels).double().mean(), "n": 20}
    assert run.rays.drop_duplicates("sample").prediction.tolist() == predictions[2:4].tolist()
    assert run.rays.label_name[0] == "English springer"
    assert set(run.rays.guarantee.dropna()) == {"located"}
    depth = run.table("depth").query("direction == 'mfgm' and 0.98 < ratio < 1.02")
    assert depth.side.tolist() == ["before", "after"] and depth.rays.all()


@pytest.mark.slow
def test_a_model_that_fails_verification_is_analysed_to_the_end(tmp_path):
    model = rayprobe.load_model("timm", "mobilenetv3_small_050", pretrained=False, num_classes=4)
    model = rayprobe.Model(model.module, model.name, taps=model.taps)
    x = torch.rand(30, 3, 32, 32)
    # Untrained, it gives nearly the same logits to every input; its head is rescaled to differ.
    with torch.no_grad():
        head, logits = model.module.classifier, model.module(x)
        head.bias.sub_(logits.mean(0)).div_(logits.std(0))
        head.weight.div_(logits.std(0)[:, None])
    run = rayprobe.analyze(model, x, samples=3, planes=0, out=tmp_path)
    assert set(run.rays.guarantee) == {"bracketed"} and "crossed" in set(run.rays.status)
    assert "not verified" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("brief_checks")
def test_all_nine_attributions_are_ranked_on_lenet():
    names = list(pytest.importorskip("rayprobe_captum").rayprobe_directions())
    pytest.importorskip("captum")
    model = rayprobe.load_model("lenet_mnist")
    run = rayprobe.analyze(model, directions=[*names, "mfgm"], samples=4, probe=None)
    assert set(run.rays.status) <= {"crossed", "censored"}
    margins = run.rays.pivot(index="sample", columns="direction", values="margin")
    assert margins.saliency.tolist() == pytest.approx(margins.mfgm.tolist(), abs=2e-4)
    assert len(run.figures()["ranking"].data[1].y) == 10
    assert run.report().read_text(encoding="utf-8").count('"kind":"map"') >= 9
