"""The `timm` model plugin."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from torchvision.transforms import Compose

from rayprobe import Model, RayprobeError, load_weights
from rayprobe.zoo import Preprocessing, backbone, classifier, seeded
from rayprobe_timm.sources import checked_name, create

PerChannel = float | tuple[float, ...] | None

_CITATION = """@misc{wightman2019timm,
  author = {Wightman, Ross},
  title = {{PyTorch} Image Models},
  doi = {10.5281/zenodo.4414861},
  year = {2019}
}"""


def load(
    name: str | None,
    weights: Path | None,
    *,
    weights_key: str | int | None = None,
    pretrained: bool = True,
    num_classes: int | None = None,
    class_names: str | Path | None = None,
    crop_pct: float | None = None,
    head: str | Path | None = None,
    revision: str | int | None = None,
    in_chans: int | None = None,
    mean: PerChannel = None,
    std: PerChannel = None,
) -> Model:
    """A timm classifier, such as `resnet18.a1_in1k`, or any timm model under a linear head.

    Args:
        name: An architecture, with or without the tag of its weights, `hf-hub:owner/name`, or
            `local-dir:folder`.
        weights: A checkpoint to use instead of the download. `name` still sets the preprocessing.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own.
        class_names: A text file with one name per line, in the order of the logits.
        crop_pct: The share of the picture's side that the crop keeps, from 0.1 to 1.
        head: `linear` puts a head that a run fits on the pooled features, in place of any that the
            model has. The folder of such a run, or its `head.safetensors`, loads that head.
        revision: A branch, tag or commit of the model on the Hub.
        in_chans: The channels that the model takes, such as 1 for grey pictures.
        mean: The normalisation that it was trained with, if that is not the published one.
        std: Likewise.
    """
    if crop_pct is not None and not 0.1 <= crop_pct <= 1:
        raise RayprobeError(f"Option 'crop_pct' must be from 0.1 to 1, not {crop_pct}.")
    for option, count in (("num_classes", num_classes), ("in_chans", in_chans)):
        if count is not None and count < 1:
            raise RayprobeError(f"Option {option!r} must be positive, not {count}.")
    download = pretrained and weights is None
    name = checked_name(name, revision, download)

    if head is not None:
        if class_names is not None or (num_classes is not None and weights is None):
            raise RayprobeError(
                "A head brings its own classes. Leave out 'class_names' and 'num_classes'."
            )
        with seeded():
            module = create(name, download, num_classes or 0, in_chans)
        notes = [] if weights is None else _load_backbone(module, weights, weights_key, num_classes)
        preprocessing = _preprocessing(module, crop_pct, in_chans, mean, std)
        trained = download or weights is not None
        model = backbone(name, module, preprocessing, head, trained=trained, notes=notes)
        return replace(model, citation=_CITATION)

    has_source = ":" in name  # Its configuration is then known only once it is built.
    own_head = num_classes is not None and not download
    if not has_source and not own_head and (published := timm.get_pretrained_cfg(name)):
        _require_classes(name, published.to_dict())
    with seeded():
        module = create(name, download, num_classes if own_head else None, in_chans)
    if has_source and not own_head:
        _require_classes(name, module.pretrained_cfg)
    model = classifier(
        name,
        module,
        _preprocessing(module, crop_pct, in_chans, mean, std),
        _synonyms(module),
        classes=module.num_classes,
        num_classes=num_classes,
        weights=weights,
        weights_key=weights_key,
        pretrained=pretrained,
        class_names=class_names,
    )
    return replace(model, citation=_CITATION)


def _load_backbone(
    module: Any, weights: Path, key: str | int | None, num_classes: int | None
) -> list[str]:
    """Loads a checkpoint strictly, and then removes the head of `num_classes` that it holds."""
    try:
        notes = load_weights(module, weights, key=key)
    except RayprobeError as error:
        if "do not fit" not in str(error):
            raise
        raise RayprobeError(
            f"{error}\nIf the file has a head of its own, set num_classes to its size. If its "
            "model takes other channels, set in_chans."
        ) from error
    if num_classes is not None:
        module.reset_classifier(0)
    return notes


def _preprocessing(
    module: Any, crop_pct: float | None, in_chans: int | None, mean: PerChannel, std: PerChannel
) -> Preprocessing:
    config = resolve_model_data_config(module)
    config["crop_pct"] = crop_pct or config["crop_pct"]
    published_channels, height, width = config["input_size"]
    # A saved model may take other channels than the configuration that it inherited.
    channels = in_chans or getattr(module, "in_chans", published_channels)
    config["input_size"] = (channels, height, width)
    config["mean"] = _per_channel("mean", mean, config["mean"], channels)
    config["std"] = _per_channel("std", std, config["std"], channels)
    if min(config["std"]) <= 0:
        raise RayprobeError(f"Option 'std' must be positive, not {std!r}.")
    # The last step normalises. The mean is still needed before it, as the colour of a border.
    resize = Compose(create_transform(**config).transforms[:-1])
    return Preprocessing(config["input_size"], resize, config["mean"], config["std"])


def _per_channel(
    option: str, given: PerChannel, published: Sequence[float], channels: int
) -> tuple[float, ...]:
    if given is None:
        if len(published) == channels:
            return tuple(published)
        return (fmean(published),) * channels  # As timm's own loader does.
    if isinstance(given, int | float):
        return (given,) * channels
    if len(given) not in (1, channels):
        raise RayprobeError(
            f"Option {option!r} has {len(given)} values. Give one, or one for each of the model's "
            f"{channels} channels."
        )
    return tuple(given) * (channels // len(given))


def _require_classes(name: str, published: Mapping[str, Any]) -> None:
    """Refuses a model that returns an embedding.

    timm gives a projection to an embedding the same place as a classifier's head.
    """
    width = published.get("num_classes", 0)
    # No set of classes in timm's own list has such a round size. A stranger's may.
    listed = ":" not in name or ":timm/" in name
    contrastive = re.search("clip|_pe_", f"{published.get('architecture')}.{published.get('tag')}")
    embeds = width % 128 == 0 and (listed or contrastive) and not published.get("label_names")
    if not width or embeds:
        raise RayprobeError(
            f"{name} has no classification head: it returns an embedding, not the logits of "
            "classes. Fit a head on your labelled data with --plugin timm:head=linear, or give "
            "your own --weights and num_classes."
        )


def _synonyms(module: Any) -> list[list[str]]:
    config = module.pretrained_cfg
    classes = module.num_classes
    if (published := config.get("label_names")) and classes == config["num_classes"]:
        # A dictionary may leave classes out, and JSON has made its indices text.
        entries = published.items() if isinstance(published, Mapping) else enumerate(published)
        by_index = {str(index): str(label) for index, label in entries}
        labels = [by_index.get(str(index), str(index)) for index in range(classes)]
        described = config.get("label_descriptions")
        described = described if isinstance(described, Mapping) else {}
        synonyms = []
        for label in labels:
            names = [label]
            if label in described:
                names.append(str(described[label]))
            synonyms.append(names)
        return synonyms
    subset = infer_imagenet_subset({"num_classes": classes})
    if subset is None:
        return []
    info = ImageNetInfo(subset)
    lemmas = {synset: info.label_name_to_description(synset) for synset in info.label_names()}
    return [[*text.split(", "), text, synset] for synset, text in lemmas.items()]
