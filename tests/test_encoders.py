"""Image encoders of transformers under a linear or a zero-shot head."""

import pickle
import re

import numpy as np
import pytest
import torch
from PIL import Image

import rayprobe
from rayprobe import RayprobeError

if torch.__version__ < (2, 6):
    pytest.skip("transformers needs torch 2.6", allow_module_level=True)
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")
pytestmark = pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")

TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
VISION = {**TOWER, "num_hidden_layers": 4, "image_size": 16, "patch_size": 8}
WORDS = ["[unknown]", "[pad]", "a", "photo", "of", ".", "cat", "dog", "red", "fox", "[end]"]
TEXT = {
    **TOWER,
    "num_hidden_layers": 1,
    "max_position_embeddings": 12,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": len(WORDS) - 1,
}
CLASSES = ["cat", "dog", "red fox"]
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 60, 3), "u1"))


def save_processor(folder, side=16):
    processor = transformers.ViTImageProcessor(size={"height": side, "width": side})
    processor.save_pretrained(folder)
    return processor(PICTURE, return_tensors="pt")


def save_two_towers(folder, family, more_words=()):
    """Gives the library's output for the picture, as a function of the texts."""
    known = dict.fromkeys([*WORDS, *more_words])
    text = TEXT | {"vocab_size": len(known)}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=VISION)
    plain = transformers.AutoModel.from_config(config).eval()
    plain.logit_scale.data.fill_(2.5)
    if family == "siglip":
        plain.logit_bias.data.fill_(-3)
    plain.save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(known)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[unknown]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.post_processor = tokenizers.processors.TemplateProcessing(
        "$A [end]", special_tokens=[("[end]", vocabulary["[end]"])]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[pad]")
    tokenizer.save_pretrained(folder)
    pixels = save_processor(folder)

    def library(texts):
        tokens = tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt")
        return plain(**tokens, **pixels)

    return library


def load(folder, **options):
    return rayprobe.load_model("huggingface", str(folder), **options)


def output(model):
    return model.module(model.prepare_image(PICTURE)[None])


@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_a_zero_shot_head_gives_the_librarys_logits(tmp_path, family):
    library = save_two_towers(tmp_path, family)
    with pytest.raises(RayprobeError, match=r"head=linear.*head=zero-shot"):
        load(tmp_path)
    expected = library([f"a photo of a {name}." for name in CLASSES])
    assert expected.logits_per_image.std() > 0.01
    model = load(tmp_path, head="zero-shot", classes=CLASSES)
    torch.testing.assert_close(output(model), expected.logits_per_image, atol=1e-4, rtol=1e-4)
    assert model.class_names == CLASSES and "“a photo of a {}.”" in model.notes[0]
    assert "encoder.layers.3" in model.taps and model.taps[-1] == "linear_head"
    features = output(load(tmp_path, head="linear"))
    torch.testing.assert_close(features, expected.image_embeds, atol=1e-4, rtol=1e-4)


def test_templates_are_averaged_and_a_run_stores_the_head(tmp_path):
    library = save_two_towers(tmp_path / "clip", "clip")
    (tmp_path / "names.txt").write_text("\n".join(CLASSES))
    plugin = (
        f"huggingface:head=zero-shot,classes={tmp_path / 'names.txt'},templates=['{{}}','a {{}}']"
    )
    model = rayprobe.load_model(plugin, str(tmp_path / "clip"))
    bare, framed = library(CLASSES), library([f"a {name}" for name in CLASSES])
    texts = bare.text_embeds + framed.text_embeds
    expected = np.exp(2.5) * torch.cosine_similarity(bare.image_embeds, texts)
    torch.testing.assert_close(output(model)[0], expected, atol=1e-4, rtol=1e-4)

    quick = {"attack": None, "probe": None, "directions": "gaussian", "planes": 0}
    rayprobe.analyze(model, torch.rand(1, 3, 16, 16), out=tmp_path / "run", **quick)
    stored = load(tmp_path / "clip", head=tmp_path / "run")
    assert torch.equal(output(pickle.loads(pickle.dumps(stored))), output(model))
    assert (stored.class_names, stored.notes) == (CLASSES, model.notes)


def test_the_default_classes_are_imagenets_and_none_tie(tmp_path):
    from torchvision.models import ResNet18_Weights

    categories = " ".join(ResNet18_Weights.DEFAULT.meta["categories"])
    save_two_towers(tmp_path, "siglip", re.findall(r"\w+", categories.lower()))
    model = load(tmp_path, head="zero-shot")
    assert model.class_names[0] == "tench" and model.class_aliases["n03888257"] == 701
    assert len({re.sub(r"\W", "", name.lower()) for name in model.class_names}) == 1000
    assert len(model.module.get_submodule("linear_head").weight.unique(dim=0)) == 1000
    given = load(tmp_path, head="zero-shot", classes=model.class_names)
    assert torch.equal(output(given), output(model))


def test_names_with_the_same_tokens_are_refused(tmp_path):
    save_two_towers(tmp_path, "clip")
    with pytest.raises(RayprobeError, match="'emu' and 'yak' have the same tokens"):
        load(tmp_path, head="zero-shot", classes=["cat", "emu", "yak"])
    with pytest.raises(RayprobeError, match="'cat' and 'dog' have the same tokens"):
        load(tmp_path, head="zero-shot", classes=CLASSES, templates="a " * 12 + "{}")


def test_siglips_prompts_are_in_lower_case(tmp_path):
    library = save_two_towers(tmp_path, "siglip")
    model = load(tmp_path, head="zero-shot", classes=["Cat", "DOG"], templates="A Photo of {}")
    expected = library(["a photo of cat", "a photo of dog"]).logits_per_image
    torch.testing.assert_close(output(model), expected, atol=1e-4, rtol=1e-4)
    assert model.class_names == ["Cat", "DOG"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "zero-shot", "classes": "cat,Cat"}, "would tie"),
        ({"head": "zero-shot", "templates": "a photo"}, "needs {}"),
        ({"head": "zero-shot"}, "Give head=linear"),
        ({"head": "linear", "classes": CLASSES}, "only for head=zero-shot"),
    ],
)
def test_a_head_that_cannot_be_made_is_refused(tmp_path, options, message):
    transformers.Dinov2Config().save_pretrained(tmp_path)
    with pytest.raises(RayprobeError, match=message):
        load(tmp_path, **options)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("dinov2", VISION),
        ("resnet", {"embedding_size": 4, "hidden_sizes": [8] * 4, "depths": [1] * 4}),
    ],
)
def test_an_encoder_gives_its_pooled_features(tmp_path, family, settings):
    config = transformers.AutoConfig.for_model(family, **settings)
    plain = transformers.AutoModel.from_config(config).eval()
    plain.save_pretrained(tmp_path)
    expected = plain(**save_processor(tmp_path, 64)).pooler_output.flatten(1)
    model = load(tmp_path, head="linear")
    torch.testing.assert_close(output(model), expected, atol=1e-4, rtol=1e-4)
    assert model.needs_head and len(model.taps) == 6


def test_a_classifiers_encoder_gives_what_its_own_head_read(tmp_path):
    config = transformers.ViTConfig(**VISION)
    plain = transformers.AutoModelForImageClassification.from_config(config).eval()
    plain.save_pretrained(tmp_path)
    expected = plain(**save_processor(tmp_path)).logits
    logits = plain.classifier(output(load(tmp_path, head="linear")))
    torch.testing.assert_close(logits, expected, atol=1e-5, rtol=1e-4)


def test_a_masked_autoencoder_reads_all_patches_in_order(tmp_path):
    decoder = {f"decoder_{key}": value for key, value in TOWER.items()}
    config = transformers.ViTMAEConfig(**VISION, **decoder, decoder_num_hidden_layers=1)
    plain = transformers.ViTMAEForPreTraining(config).eval()
    plain.save_pretrained(tmp_path)
    torch.save(plain.vit.state_dict(), tmp_path / "encoder.pt")
    plain.vit.config.mask_ratio = 0.0
    in_order = torch.arange(4.0)[None]
    expected = plain.vit(**save_processor(tmp_path), noise=in_order).last_hidden_state[:, 0]

    published = load(tmp_path, head="linear")
    from_file = load(tmp_path, weights=tmp_path / "encoder.pt", head="linear")
    trained = [published, from_file, pickle.loads(pickle.dumps(published))]
    untrained = load(tmp_path, head="linear", pretrained=False)
    state = torch.get_rng_state()
    for model in trained:
        torch.testing.assert_close(output(model), expected, atol=1e-5, rtol=1e-4)
    assert torch.equal(output(untrained), output(untrained))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("pools_the_mean", [True, False])
def test_a_beit_from_pretraining_is_a_backbone(tmp_path, pools_the_mean):
    config = transformers.BeitConfig(
        **VISION,
        vocab_size=8,
        use_mask_token=True,
        use_shared_relative_position_bias=True,
        use_mean_pooling=pools_the_mean,
    )
    plain = transformers.BeitForMaskedImageModeling(config).eval()
    plain.save_pretrained(tmp_path)
    hidden = plain.beit(**save_processor(tmp_path)).last_hidden_state
    expected = hidden[:, 0]
    if pools_the_mean:
        expected = torch.layer_norm(hidden[:, 1:].mean(1), [16], eps=config.layer_norm_eps)
    features = output(load(tmp_path, head="linear"))
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-4)
