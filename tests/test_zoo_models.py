import json
import os
import pickle
import re

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file, save_model

from rayprobe import RayprobeError
from rayprobe.zoo.stages import choose_taps
from rayprobe_standard.readers import folders
from rayprobe_standard.readers.classes import class_indices

timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")
from_timm = pytest.importorskip("rayprobe_timm.models").load
from_torchvision = pytest.importorskip("rayprobe_torchvision.models").load

SMALL = {"timm": (from_timm, "resnet10t"), "torchvision": (from_torchvision, "squeezenet1_1")}
STAGES = "layer1 layer2 layer3 layer4"


@pytest.fixture(scope="module", params=SMALL)
def untrained(request):
    load, name = SMALL[request.param]
    return load(name, None, pretrained=False)


@pytest.mark.parametrize(
    ("zoo", "name", "included"),
    [
        ("timm", "resnet18", f"maxpool {STAGES} global_pool fc"),
        ("timm", "seresnet18", f"maxpool {STAGES} global_pool fc"),
        ("timm", "vgg11", "features.2 features.10 features.20 head"),
        ("timm", "densenet121", "features.pool0 features.denseblock4 classifier"),
        ("timm", "mobilenetv2_100", "bn1 blocks.0 blocks.6 classifier"),
        ("timm", "efficientnet_b0", "bn1 blocks.0 blocks.6 classifier"),
        ("timm", "mobilenetv3_small_100", "bn1 blocks.0 blocks.5 classifier"),
        ("timm", "convnext_atto", "stem stages.0 stages.3 head"),
        ("timm", "vit_tiny_patch16_224", "patch_embed blocks.5 blocks.11 head"),
        ("torchvision", "resnet18", f"maxpool {STAGES} avgpool fc"),
        ("torchvision", "vgg11", "features.2 features.20 classifier"),
        ("torchvision", "mobilenet_v2", "features.0 features.18 classifier"),
        ("torchvision", "vit_b_32", "encoder.layers.encoder_layer_11 heads"),
    ],
)
def test_taps_follow_the_architecture(zoo, name, included):
    build = timm.create_model if zoo == "timm" else torchvision.models.get_model
    with torch.device("meta"):
        module = build(name).eval()
        taps, channels_last = choose_taps(module, (3, 224, 224))
    assert 6 <= len(taps) <= 10
    assert [tap for tap in taps if tap in included.split()] == included.split()
    assert channels_last == name.startswith("vit")


def test_a_second_call_has_its_own_name():
    def block():
        return torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1))

    shared = block()
    module = torch.nn.Sequential(block(), shared, shared, block())
    assert choose_taps(module, (3, 4, 4)) == (["0", "1", "1#2", "3"], False)


def test_taps_fire_in_order_after_pickling(untrained):
    module, fired = pickle.loads(pickle.dumps(untrained.module)), []
    for tap in untrained.taps:
        module.get_submodule(tap).register_forward_hook(lambda *_, tap=tap: fired.append(tap))
    x = untrained.prepare_image(Image.new("L", (300, 250), 51))
    assert torch.equal(x, torch.full(untrained.input_shape, 0.2))
    assert torch.equal(module(x[None]), untrained.module(x[None]))
    assert fired == untrained.taps
    assert untrained.doubts[0].kind == "no-weights"


def test_imagenet_classes_go_by_synset_name_or_index(untrained, tmp_path):
    labels = ["n01440764", "N03888257", "English_springer", "golf ball", "482", "n02012849"]
    assert class_indices(labels, untrained, tmp_path).tolist() == [0, 701, 217, 574, 482, 134]
    assert untrained.class_names[0] == "tench"


def test_tokens_are_pooled_along_their_last_axis():
    model = from_timm("test_vit", None, pretrained=False)
    assert model.defaults == {"features": "pool:channel_axis=-1"}
    again = from_timm("test_vit", None, pretrained=False)
    assert torch.equal(model.module.head.weight, again.module.head.weight)


def test_local_weights_predict_as_plain_torchvision(tmp_path):
    plain = torchvision.models.squeezenet1_1(num_classes=3).eval()
    save_model(plain, str(tmp_path / "w.safetensors"))
    with pytest.raises(RayprobeError, match="set num_classes"):
        from_torchvision("squeezenet1_1", tmp_path / "w.safetensors")
    model = from_torchvision("squeezenet1_1", tmp_path / "w.safetensors", num_classes=3)
    picture = Image.radial_gradient("L").resize((400, 300)).convert("RGB")
    expected = plain(torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()(picture)[None])
    torch.testing.assert_close(model.module(model.prepare_image(picture)[None]), expected)
    assert model.class_names is None and not model.notes


def test_predictions_equal_plain_timms(test_data):
    model = from_timm("resnet18.a1_in1k", None)
    plain = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    split = folders.read(test_data / "imagenette", model).analysed
    assert split.labels.unique().tolist() == [0, 217, 482, 491, 497, 566, 569, 571, 574, 701]
    chosen = range(0, split.size, split.size // 4)
    pictures = [
        Image.open(test_data / "imagenette" / split.paths[i]).convert("RGB") for i in chosen
    ]
    with torch.no_grad():
        logits = model.module(torch.stack([split.read(i) for i in chosen]))
        torch.testing.assert_close(logits, plain(torch.stack(list(map(transform, pictures)))))


@pytest.mark.parametrize(
    ("load", "name", "message"),
    [
        (from_timm, None, 'name="resnet18"'),
        (from_timm, "resnet18.a1_in1", "nearest names are: resnet18.a1_in1k"),
        (from_torchvision, None, 'name="resnet18"'),
        (from_torchvision, "mobilenetv2", "nearest names are: mobilenet_v2"),
        (from_torchvision, "resnet18.V9", "IMAGENET1K_V1"),
    ],
)
def test_misspelt_names_get_the_nearest(load, name, message):
    with pytest.raises(RayprobeError, match=message):
        load(name, None)


@pytest.mark.parametrize("load", [from_timm, from_torchvision])
def test_a_failed_download_offers_local_weights(load, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    monkeypatch.setattr(torchvision.models, "get_model", offline)
    with pytest.raises(RayprobeError, match=r"no route.*weights="):
        load("resnet18", None)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), "u1"))


@pytest.mark.parametrize("zoo", SMALL)
def test_a_picture_at_the_models_size_can_reach_it_unchanged(zoo):
    load, name = SMALL[zoo]
    model = load(name, None, pretrained=False, crop_pct=1)
    picture = noise(*model.input_shape[1:])
    expected = torch.tensor(np.array(picture)).permute(2, 0, 1) / 255
    assert torch.equal(model.prepare_image(picture), expected)
    with pytest.raises(RayprobeError, match="crop_pct"):
        load(name, None, pretrained=False, crop_pct=87.5)


def test_densenets_published_names_load(tmp_path):
    plain = torchvision.models.densenet121().eval()
    old = {
        re.sub(r"(denselayer\d+\.(norm|conv))([12])", r"\1.\3", name): value
        for name, value in plain.state_dict().items()
        if "num_batches" not in name
    }
    assert "features.denseblock1.denselayer1.norm.1.weight" in old
    torch.save(old, tmp_path / "w.pth", _use_new_zipfile_serialization=False)
    loaded = from_torchvision("densenet121", tmp_path / "w.pth").module.state_dict()
    assert all(torch.equal(value, loaded[name]) for name, value in plain.state_dict().items())


@pytest.mark.parametrize("auxiliary", [False, True])
def test_a_tuned_googlenet_loads_whatever_became_of_its_auxiliary_heads(tmp_path, auxiliary):
    settings = {"transform_input": True, "init_weights": False}
    plain = torchvision.models.googlenet(aux_logits=auxiliary, **settings).eval()
    plain.fc = torch.nn.Linear(1024, 3)
    save_model(plain, str(tmp_path / "w.safetensors"))
    model = from_torchvision("googlenet", tmp_path / "w.safetensors", num_classes=3)
    picture = noise(256, 256)
    expected = plain(torchvision.models.GoogLeNet_Weights.DEFAULT.transforms()(picture)[None])
    torch.testing.assert_close(model.module(model.prepare_image(picture)[None]), expected)


@pytest.fixture
def timm_folder(tmp_path):
    """Writes a folder as timm pushes it to the Hub, and gives its name and its network."""

    def write(classes=3, pickled=False, preprocessing=(), **config):
        plain = timm.create_model("test_resnet", num_classes=classes).eval()
        settings = {"input_size": [3, 32, 32], "mean": [0.5, 0.4, 0.3], **dict(preprocessing)}
        config = {"architecture": "test_resnet", "num_classes": classes, **config}
        (tmp_path / "config.json").write_text(json.dumps({**config, "pretrained_cfg": settings}))
        if pickled:
            torch.save(plain.state_dict(), tmp_path / "pytorch_model.bin")
        else:
            save_file(plain.state_dict(), tmp_path / "model.safetensors")
        return f"local-dir:{tmp_path}", plain

    return write


def test_label_names_may_be_a_dictionary(timm_folder):
    birds = {str(index): f"bird {index}" for index in reversed(range(1000))}
    name, _ = timm_folder(1000, label_names=birds, label_descriptions={"bird 7": "wren"})
    model = from_timm(name, None)
    assert model.class_names[:2] == ["bird 0", "bird 1"] and model.class_aliases == {"wren": 7}


def test_a_border_has_timms_colour(timm_folder):
    name, plain = timm_folder(preprocessing={"crop_mode": "border", "crop_pct": 1.0})
    model = from_timm(name, None)
    config = timm.data.resolve_model_data_config(timm.create_model(name))
    transform = timm.data.create_transform(**config)
    picture = noise(64, 20)
    assert (255 * model.prepare_image(picture)[:, 0, 0]).round().tolist() == [128, 102, 76]
    logits = model.module(model.prepare_image(picture)[None])
    torch.testing.assert_close(logits, plain(transform(picture)[None]))


@pytest.fixture
def without_torchs_unpickler(monkeypatch):
    def load(*_, **__):
        pytest.fail("torch.load was called")

    monkeypatch.setattr(torch, "load", load)
    yield
    assert torch.load is load


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.usefixtures("without_torchs_unpickler")
@pytest.mark.filterwarnings("error::rayprobe.RayprobeWarning")
def test_timms_fallback_to_a_pickle_runs_no_code(timm_folder, tmp_path):
    name, plain = timm_folder(pickled=True)
    assert torch.equal(from_timm(name, None).module.fc.weight, plain.fc.weight)
    torch.save({"weight": MakesFolder(tmp_path / "ran")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(RayprobeError, match=r"never run.*safetensors"):
        from_timm(name, None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("without_torchs_unpickler")
@pytest.mark.parametrize("zipped", [True, False])
def test_torchvisions_download_runs_no_code(tmp_path, monkeypatch, zipped):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    url = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url
    cached = tmp_path / "checkpoints" / url.rpartition("/")[2]
    cached.parent.mkdir()
    plain = torchvision.models.squeezenet1_1()
    torch.save(plain.state_dict(), cached, _use_new_zipfile_serialization=zipped)
    module = from_torchvision("squeezenet1_1", None).module
    assert torch.equal(module.features[0].weight, plain.features[0].weight)
    hostile = {"weight": MakesFolder(tmp_path / "ran")}
    torch.save(hostile, cached, _use_new_zipfile_serialization=zipped)
    with pytest.raises(RayprobeError, match=r"never run.*safetensors"):
        from_torchvision("squeezenet1_1", None)
    assert not (tmp_path / "ran").exists()


def test_a_transformers_model_is_sent_to_its_plugin(timm_folder, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    for name in (f"local-dir:{tmp_path}", "microsoft/resnet-50"):
        with pytest.raises(RayprobeError, match='plugin="huggingface"'):
            from_timm(name, None)


@pytest.mark.parametrize("name", ["resnet50_clip.openai", "vit_small_patch14_dinov2.lvd142m"])
@pytest.mark.parametrize("pretrained", [True, False])
def test_an_embedding_model_is_refused(name, pretrained):
    with pytest.raises(RayprobeError, match=r"embedding.*head=linear"):
        from_timm(name, None, pretrained=pretrained)


def test_a_round_number_of_classes_is_no_embedding(timm_folder):
    assert from_timm(timm_folder(256)[0], None).module.num_classes == 256
    with pytest.raises(RayprobeError, match="256 classes, so a head with 5"):
        from_timm(timm_folder(256)[0], None, num_classes=5)


def test_a_grey_checkpoint_loads_with_the_option_that_its_refusal_names(tmp_path):
    plain = timm.create_model("test_resnet", in_chans=1, num_classes=3).eval()
    save_file(plain.state_dict(), tmp_path / "grey.safetensors")
    with pytest.raises(RayprobeError, match="set in_chans=1"):
        from_timm("test_resnet", tmp_path / "grey.safetensors", num_classes=3)
    model = from_timm(
        "test_resnet", tmp_path / "grey.safetensors", num_classes=3, in_chans=1, mean=0.1, std=0.3
    )
    x = model.prepare_image(noise(200, 180))[None]
    assert x.shape == (1, 1, 160, 160)
    torch.testing.assert_close(model.module(x), plain((x - 0.1) / 0.3))


def test_a_cut_off_file_in_a_timm_folder_is_named(timm_folder, tmp_path):
    name, _ = timm_folder()
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RayprobeError, match=r"model\.safetensors is damaged or cut short"):
        from_timm(name, None)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_a_linear_head_reads_what_timms_own_head_read(tmp_path, architecture):
    plain = timm.create_model(architecture, num_classes=3).eval()
    save_file(plain.state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(RayprobeError, match="set num_classes"):
        from_timm(architecture, tmp_path / "w.safetensors", head="linear")
    model = from_timm(architecture, tmp_path / "w.safetensors", head="linear", num_classes=3)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    picture = noise(200, 180)
    expected = plain.forward_head(plain.forward_features(transform(picture)[None]), pre_logits=True)
    torch.testing.assert_close(model.module(model.prepare_image(picture)[None]), expected)
    assert model.needs_head and model.class_names is None and len(model.taps) > 4
