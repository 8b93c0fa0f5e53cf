import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_model

import rayprobe
from rayprobe import RayprobeError

if torch.__version__ < (2, 6):
    pytest.skip("transformers needs torch 2.6", allow_module_level=True)
transformers = pytest.importorskip("transformers")

SQUARE = {"height": 32, "width": 32}
TINY = {
    "resnet": (
        {"embedding_size": 4, "hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]},
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}}),
    ),
    "vit": (
        {
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_attention_heads": 2,
            "num_hidden_layers": 4,
            "image_size": 32,
            "patch_size": 8,
            "initializer_range": 0.3,
        },
        ("ViTImageProcessor", {"size": SQUARE}),
    ),
}
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 60, 3), "u1"))


def save(folder, kind="resnet", labels=("cat", "dog", "fox, red"), processor=None):
    settings, usual = TINY[kind]
    config = transformers.AutoConfig.for_model(kind, id2label=dict(enumerate(labels)), **settings)
    plain = transformers.AutoModelForImageClassification.from_config(config).eval()
    plain.save_pretrained(folder)
    name, options = processor or usual
    getattr(transformers, name)(**options).save_pretrained(folder)
    return plain


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def load(folder, weights=None, **options):
    return rayprobe.load_model("huggingface", str(folder), weights, **options)


def logits(model):
    return model.module(model.prepare_image(PICTURE)[None])[0]


def pipeline_logits(folder):
    pipeline = transformers.pipeline("image-classification", str(folder), device="cpu")
    scores = {row["label"]: row["score"] for row in pipeline(PICTURE, function_to_apply="none")}
    return torch.tensor([scores[label] for label in pipeline.model.config.id2label.values()])


@pytest.mark.parametrize(
    ("kind", "processor"),
    [
        ("resnet", None),
        ("vit", None),
        ("resnet", ("ViTImageProcessor", {"size": SQUARE, "do_rescale": False})),
        (
            "resnet",
            ("MobileViTImageProcessor", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}),
        ),
        ("resnet", ("EfficientNetImageProcessor", {"size": SQUARE, "rescale_offset": True})),
    ],
)
def test_pixels_give_the_pipelines_logits(tmp_path, kind, processor):
    save(tmp_path, kind, processor=processor)
    model = load(tmp_path)
    torch.testing.assert_close(logits(model), pipeline_logits(tmp_path), atol=1e-4, rtol=1e-4)
    orange = model.prepare_image(Image.new("RGB", (50, 70), (255, 51, 0)))
    assert torch.equal(orange, torch.tensor([1, 0.2, 0]).view(3, 1, 1).expand(3, 32, 32))
    assert model.class_names == ["cat", "dog", "fox, red"]
    assert torch.equal(logits(pickle.loads(pickle.dumps(model))), logits(model))


def test_a_resnet_verifies_and_is_tapped_at_its_stages(tmp_path):
    save(tmp_path)
    model = load(tmp_path)
    assert rayprobe.verify(model.module, torch.rand(1, 3, 32, 32))
    stages = [f"resnet.encoder.stages.{number}" for number in range(4)]
    assert model.taps[:2] == ["resnet.embedder", stages[0]] and model.taps[-1] == "classifier"
    assert not model.defaults


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
def test_a_transformer_is_probed_on_its_tokens(tmp_path):
    save(tmp_path, "vit")
    model = load(tmp_path)
    assert model.defaults == {"features": "tokens"}
    assert [tap[-1] for tap in model.taps[1:5]] == list("0123")
    run = rayprobe.analyze(model, torch.rand(40, 3, 32, 32), samples=2, directions=["mfgm"])
    assert [tap["features"] for tap in run.info["probes"]["taps"]] == [32] * 5 + [None]


@pytest.mark.parametrize("kind", TINY)
def test_it_passes_the_conformance_kit(tmp_path, kind, rayprobe_command):
    save(tmp_path, kind)
    status, output, errors = rayprobe_command(
        "plugins", "check", "huggingface", "--model", tmp_path
    )
    assert status == 0 and "No model was named" not in output, output + errors


def test_a_picture_at_the_models_size_can_reach_it_unchanged(tmp_path):
    save(tmp_path)
    picture = PICTURE.crop((0, 0, 32, 32))
    pixels = torch.tensor(np.array(picture)).permute(2, 0, 1) / 255
    assert torch.equal(load(tmp_path, crop_pct=1).prepare_image(picture), pixels)


def test_a_processor_that_keeps_the_pictures_shape_still_gives_one_shape(tmp_path):
    settings = {"size": {"shortest_edge": 32}, "do_center_crop": False}
    save(tmp_path, processor=("BitImageProcessor", settings))
    assert load(tmp_path).prepare_image(PICTURE).shape == (3, 32, 32)


def test_imagenets_synsets_are_known_by_its_labels(tmp_path):
    labels = [f"class {index}" for index in range(1000)]
    save(tmp_path, labels=labels)
    assert not load(tmp_path).class_aliases
    known = {0: "tench, Tinca tinca", 1: "goldfish", 497: "church", 701: "parachute", 998: "ear"}
    save(tmp_path, labels=["background", *(known.get(i, name) for i, name in enumerate(labels))])
    model = load(tmp_path)
    assert model.class_names[1] == "tench" and model.class_aliases["n03888257"] == 702


def test_weights_may_be_a_trainers_folder_or_a_checkpoint(tmp_path):
    save(tmp_path / "base", "vit")
    tuned = save(tmp_path / "step-5", "vit", labels=("yes", "no"))
    expected = pipeline_logits(tmp_path / "step-5")
    (tmp_path / "step-5" / "preprocessor_config.json").unlink()
    with pytest.raises(RayprobeError, match="give the folder as weights="):
        load(tmp_path / "step-5")
    save_model(tuned, str(tmp_path / "w.safetensors"))
    for weights in ("step-5", "step-5/model.safetensors", "w.safetensors"):
        model = load(tmp_path / "base", tmp_path / weights, num_classes=2)
        torch.testing.assert_close(logits(model), expected, atol=1e-4, rtol=1e-4)


def test_code_in_a_folder_is_never_run(tmp_path):
    save(tmp_path)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    automatic = ("AutoConfig", "AutoModelForImageClassification")
    edit_config(tmp_path, auto_map=dict.fromkeys(automatic, "own.Net"))
    assert type(load(tmp_path).module).__name__ == "ResNetForImageClassification"
    edit_config(tmp_path, model_type="own")
    with pytest.raises(RayprobeError, match="never run"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("error::rayprobe.RayprobeWarning")
def test_a_pickle_in_a_folder_runs_no_code(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("torch.load was called"))

    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    plain = save(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": MakesFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(RayprobeError, match="never run"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()
    torch.save(plain.state_dict(), tmp_path / "pytorch_model.bin")
    assert torch.equal(load(tmp_path).module.classifier[1].weight, plain.classifier[1].weight)


def test_what_is_no_trained_image_classifier_is_refused(tmp_path):
    save(tmp_path).resnet.save_pretrained(tmp_path)
    with pytest.raises(RayprobeError, match=r"ResNetModel, not an image classifier.*head=linear"):
        load(tmp_path)
    edit_config(tmp_path, architectures=None)
    with pytest.raises(RayprobeError, match=r"missing.*classifier"):
        load(tmp_path)
    save(tmp_path)
    edit_config(tmp_path, id2label={"0": "a", "1": "b"}, label2id=None)
    with pytest.raises(RayprobeError, match=r"another shape.*classifier"):
        load(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    for options in ({}, {"head": "linear"}):
        with pytest.raises(RayprobeError, match=r"text model \(bert\).*inputs_embeds"):
            load(tmp_path, **options)
    with pytest.raises(RayprobeError, match="not a folder"):
        load(tmp_path / "absent")


def test_a_saved_timm_wrapper_loads_as_saved(tmp_path):
    pytest.importorskip("timm")
    published = {"input_size": [3, 32, 32], "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4]}
    config = transformers.TimmWrapperConfig(
        architecture="test_resnet", pretrained_cfg=published, id2label={0: "a", 1: "b", 2: "c"}
    )
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(tmp_path)
    expected = pipeline_logits(tmp_path)
    model = load(tmp_path)
    torch.testing.assert_close(logits(model), expected, atol=1e-4, rtol=1e-4)
    assert model.class_names == ["a", "b", "c"]
    with pytest.raises(RayprobeError, match='Use plugin="huggingface"'):
        rayprobe.load_model("timm", f"local-dir:{tmp_path}")


def test_a_multi_label_head_is_read_only_as_the_user_chooses(tmp_path):
    save(tmp_path)
    expected = pipeline_logits(tmp_path)
    edit_config(tmp_path, problem_type="multi_label_classification")
    with pytest.raises(RayprobeError, match=r"multi-label.*label=NAME.*argmax=true.*cat, dog"):
        load(tmp_path)
    one = load(tmp_path, label="dog")
    torch.testing.assert_close(logits(one), expected[1:2], atol=1e-4, rtol=1e-4)
    assert one.class_names == ["not dog", "dog"]
    largest = load(tmp_path, argmax=True)
    torch.testing.assert_close(logits(largest), expected, atol=1e-4, rtol=1e-4)
    assert "multi-label" in largest.notes[0]


def test_a_cut_off_local_file_is_named(tmp_path):
    save(tmp_path)
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RayprobeError, match=r"model\.safetensors is damaged or cut short"):
        load(tmp_path)


@pytest.fixture
def hub_revision(tmp_path, monkeypatch):
    """Gives the folder of a revision of `owner/net`, in a Hub cache that is all there is."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--owner--net"
    (repository / "refs").mkdir(parents=True)

    def folder(revision):
        commit = revision.encode().hex().ljust(40, "0")
        (repository / "refs" / revision).write_text(commit)
        return repository / "snapshots" / commit

    return folder


def test_a_revision_chooses_the_config_processor_and_weights(hub_revision):
    save(hub_revision("main"))
    save(hub_revision("old"), "vit", labels=("yes", "no"))
    model = load("owner/net", revision="old")
    expected = pipeline_logits(hub_revision("old"))
    torch.testing.assert_close(logits(model), expected, atol=1e-4, rtol=1e-4)
    assert model.name == "owner/net@old" and len(load("owner/net").class_names) == 3


def test_timm_takes_a_revision_too(hub_revision):
    timm = pytest.importorskip("timm")
    plain = timm.create_model("test_resnet", num_classes=3)
    timm.models._hub.save_for_hf(plain, hub_revision("old"), safe_serialization=True)
    model = rayprobe.load_model("timm:revision=old", "hf-hub:owner/net")
    assert torch.equal(model.module.fc.weight, plain.fc.weight)
