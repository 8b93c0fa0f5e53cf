"""The `torchvision` model plugin."""

from pathlib import Path
from typing import Any

import torchvision

from rayprobe import Model, RayprobeError
from rayprobe.zoo import Preprocessing, classifier, downloading, require_known, seeded
from rayprobe_torchvision.checkpoints import drop_auxiliary_heads, translating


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
    """A torchvision classifier, such as `resnet50` or `resnet50.IMAGENET1K_V1`.

    Args:
        name: An architecture, with or without the name of its weights.
        weights: A checkpoint to use instead of the download. `name` still sets the preprocessing.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own.
        class_names: A text file with one name per line, in the order of the logits.
        crop_pct: The share of the picture's side that the crop keeps, from 0.1 to 1.
    """
    if crop_pct is not None and not 0.1 <= crop_pct <= 1:
        raise RayprobeError(f"Option 'crop_pct' must be from 0.1 to 1, not {crop_pct}.")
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
    drop_auxiliary_heads(module)

    crop = {} if crop_pct is None else {"resize_size": int(side / crop_pct)}
    resize = published.transforms(mean=(0.0,), std=(1.0,), **crop)
    with translating(module):
        return classifier(
            title,
            module,
            Preprocessing((3, side, side), resize, preset.mean, preset.std),
            [[category] for category in categories] if classes == len(categories) else [],
            classes=classes,
            weights=weights,
            weights_key=weights_key,
            pretrained=pretrained,
            num_classes=num_classes,
            class_names=class_names,
        )


def _published_settings(architecture: str, side: int) -> dict[str, Any]:
    """What torchvision changes in a network only when it downloads the weights itself."""
    if architecture in ("googlenet", "inception_v3"):
        return {"transform_input": True, "init_weights": False}
    return {"image_size": side} if architecture.startswith("vit_") else {}
