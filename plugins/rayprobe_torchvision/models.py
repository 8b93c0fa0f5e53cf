"""The `torchvision` model plugin."""

import gzip
from pathlib import Path
from typing import Any

import torchvision

from rayprobe import Model, RayprobeError
from rayprobe.zoo import Preprocessing, classifier, downloading, require_known, seeded

# The WordNet identifiers of ImageNet-1k, one per line, in the order of the logits.
_SYNSETS = Path(__file__).with_name("imagenet_synsets.txt.gz")


def load(
    name: str | None,
    weights: Path | None,
    *,
    pretrained: bool = True,
    num_classes: int | None = None,
    class_names: str | Path | None = None,
) -> Model:
    """A torchvision classifier, such as `resnet50` or `resnet50.IMAGENET1K_V1`.

    Args:
        name: An architecture, with or without the name of its weights.
        weights: A checkpoint to use instead of the download. `name` still sets the preprocessing.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own.
        class_names: A text file with one name per line, in the order of the logits.
    """
    architecture, _, tag = (name or "").lower().partition(".")
    require_known("torchvision", architecture, torchvision.models.list_models(torchvision.models))
    versions = torchvision.models.get_model_weights(architecture).__members__
    published = versions.get(tag.upper() or "DEFAULT")
    if published is None:
        raise RayprobeError(f"{architecture} has no weights {tag!r}. It has {', '.join(versions)}.")
    title = f"{architecture}.{published.name}" if pretrained and not weights else str(name)
    categories = published.meta["categories"]
    classes = len(categories) if num_classes is None else num_classes
    if classes < 1:
        raise RayprobeError(f"Option 'num_classes' must be positive, not {num_classes}.")

    preset = published.transforms()
    side = preset.crop_size[0]
    with seeded():
        if pretrained and weights is None:
            classes = len(categories)
            with downloading(title):
                module = torchvision.models.get_model(architecture, weights=published)
        else:
            settings = _published_settings(architecture, side)
            module = torchvision.models.get_model(architecture, num_classes=classes, **settings)

    resize = published.transforms(mean=(0.0,), std=(1.0,))
    synsets = gzip.decompress(_SYNSETS.read_bytes()).decode().split()
    return classifier(
        title,
        module,
        Preprocessing((3, side, side), resize, preset.mean, preset.std),
        list(zip(categories, synsets, strict=True)) if classes == len(synsets) else [],
        classes=classes,
        num_classes=num_classes,
        weights=weights,
        pretrained=pretrained,
        class_names=class_names,
    )


def _published_settings(architecture: str, side: int) -> dict[str, Any]:
    """What torchvision changes in a network only when it downloads the weights itself."""
    if architecture in ("googlenet", "inception_v3"):
        return {"transform_input": True, "init_weights": False}
    return {"image_size": side} if architecture.startswith("vit_") else {}
