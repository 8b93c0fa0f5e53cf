"""The `timm` model plugin."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform

from rayprobe import Model, RayprobeError
from rayprobe.zoo import Preprocessing, classifier, downloading, require_known, seeded


def load(
    name: str | None,
    weights: Path | None,
    *,
    pretrained: bool = True,
    num_classes: int | None = None,
    class_names: str | Path | None = None,
) -> Model:
    """A timm classifier, such as `resnet18.a1_in1k`.

    Args:
        name: An architecture, with or without the tag of its weights, or `hf-hub:owner/name`.
        weights: A checkpoint to use instead of the download. `name` still sets the preprocessing.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own.
        class_names: A text file with one name per line, in the order of the logits.
    """
    # A name with a colon carries its source, which holds its configuration.
    remote = name is not None and ":" in name
    if name is None or not remote:
        known = [*timm.list_models(), *timm.list_models(include_tags=True)]
        name = require_known("timm", name and name.removeprefix("timm/"), known)
    download = pretrained and weights is None
    if download and not remote and not timm.is_model_pretrained(name):
        raise RayprobeError(f"timm has no weights for {name}. Give --weights, or pretrained=false.")
    if num_classes is not None and num_classes < 1:
        raise RayprobeError(f"Option 'num_classes' must be positive, not {num_classes}.")
    head = None if download else num_classes
    with seeded(), downloading(name) if download or remote else nullcontext():
        module: Any = timm.create_model(name, pretrained=download, num_classes=head)

    config = resolve_model_data_config(module)
    resize = create_transform(**{**config, "mean": (0.0,), "std": (1.0,)})
    return classifier(
        name,
        module,
        Preprocessing(tuple(config["input_size"]), resize, config["mean"], config["std"]),
        _synonyms(module),
        classes=module.num_classes,
        num_classes=num_classes,
        weights=weights,
        pretrained=pretrained,
        class_names=class_names,
    )


def _synonyms(module: Any) -> list[list[str]]:
    published = module.pretrained_cfg.get("label_names")
    if isinstance(published, list) and len(published) == module.num_classes:
        return [[str(name)] for name in published]
    subset = infer_imagenet_subset({"num_classes": module.num_classes})
    if subset is None:
        return []
    info = ImageNetInfo(subset)
    lemmas = {synset: info.label_name_to_description(synset) for synset in info.label_names()}
    return [[*text.split(", "), text, synset] for synset, text in lemmas.items()]
