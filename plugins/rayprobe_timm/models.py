"""The `timm` model plugin."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform
from torchvision.transforms import Compose

from rayprobe import Model, RayprobeError
from rayprobe.zoo import Preprocessing, classifier, downloading, require_known, seeded


def load(
    name: str | None,
    weights: Path | None,
    *,
    weights_key: str | int | None = None,
    pretrained: bool = True,
    num_classes: int | None = None,
    class_names: str | Path | None = None,
    crop_pct: float | None = None,
) -> Model:
    """A timm classifier, such as `resnet18.a1_in1k`.

    Args:
        name: An architecture, with or without the tag of its weights, or `hf-hub:owner/name`.
        weights: A checkpoint to use instead of the download. `name` still sets the preprocessing.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own.
        class_names: A text file with one name per line, in the order of the logits.
        crop_pct: The share of the picture's side that the crop keeps, from 0.1 to 1.
    """
    if crop_pct is not None and not 0.1 <= crop_pct <= 1:
        raise RayprobeError(f"Option 'crop_pct' must be from 0.1 to 1, not {crop_pct}.")
    # A name with a colon carries its source, which holds its configuration.
    remote = name is not None and ":" in name
    if name is None or not remote:
        if "/" in (name or "").removeprefix("timm/"):
            raise RayprobeError(
                f"For a timm model, write hf-hub:{name} or local-dir:{name}. For a transformers "
                "model, use --plugin huggingface."
            )
        known = [*timm.list_models(), *timm.list_models(include_tags=True)]
        name = require_known("timm", name and name.removeprefix("timm/"), known)
    download = pretrained and weights is None
    if download and not remote and not timm.is_model_pretrained(name):
        raise RayprobeError(f"timm has no weights for {name}. Give --weights, or pretrained=false.")
    if num_classes is not None and num_classes < 1:
        raise RayprobeError(f"Option 'num_classes' must be positive, not {num_classes}.")
    own_head = num_classes is not None and not download
    if not remote and not own_head and (published := timm.get_pretrained_cfg(name)):
        _require_classes(name, published.to_dict())
    with seeded():
        module = _create(name, download, num_classes if own_head else None)
    if remote and not own_head:
        _require_classes(name, module.pretrained_cfg)

    config = resolve_model_data_config(module)
    config["crop_pct"] = crop_pct or config["crop_pct"]
    # The last step normalises. The mean is still needed before it, as the colour of a border.
    resize = Compose(create_transform(**config).transforms[:-1])
    return classifier(
        name,
        module,
        Preprocessing(tuple(config["input_size"]), resize, config["mean"], config["std"]),
        _synonyms(module),
        classes=module.num_classes,
        num_classes=num_classes,
        weights=weights,
        weights_key=weights_key,
        pretrained=pretrained,
        class_names=class_names,
    )


def _create(name: str, download: bool, num_classes: int | None) -> Any:
    if not download and ":" not in name:
        return timm.create_model(name, num_classes=num_classes)
    with downloading(name):
        try:
            return timm.create_model(name, pretrained=download, num_classes=num_classes)
        except KeyError as error:
            if error.args != ("architecture",):
                raise
            raise RayprobeError(
                f"{name} is not a timm model: its config.json names no architecture. For a "
                f"transformers model, use --plugin huggingface --model {name.partition(':')[2]}."
            ) from error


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
            "classes. Choose a fine-tuned version, or give your own --weights and num_classes."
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
