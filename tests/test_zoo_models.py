import pickle

import pytest
import torch
from PIL import Image
from safetensors.torch import save_model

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
    assert "random" in untrained.notes[0]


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
        (from_timm, None, "--model resnet18"),
        (from_timm, "resnet18.a1_in1", "nearest names are: resnet18.a1_in1k"),
        (from_torchvision, None, "--model resnet18"),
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
    with pytest.raises(RayprobeError, match=r"no route.*--weights"):
        load("resnet18", None)
