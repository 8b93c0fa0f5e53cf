"""Tells from a config what kind of model it is, and what a user can do with it."""

from typing import Any

import transformers

from rayprobe import RayprobeError
from rayprobe_huggingface.sources import Source

ZERO_SHOT_FAMILIES = ("clip", "siglip")


def has_two_towers(config: Any) -> bool:
    """Whether it pairs an image encoder with a text encoder."""
    is_listed = type(config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING
    return is_listed and hasattr(config, "vision_config")


def require_pictures(source: Source, config: Any) -> None:
    """Refuses a model that no head would turn into an image classifier."""
    if has_two_towers(config) or _can_classify(config):
        return
    takes = _main_input(config)
    if takes == "pixel_values":
        return
    if takes == "input_ids" and not hasattr(config, "vision_config"):
        raise RayprobeError(
            f"{source} is a text model ({_kind(config)}). It takes token ids, and a point between "
            "two ids is no input. To analyse a text classifier on its embeddings, give those as "
            "the data, and to --plugin torch a module that calls it with `inputs_embeds`."
        )
    raise RayprobeError(
        f"{source} is a {_kind(config)}, which is neither an image classifier nor an image "
        "encoder. Wrap it in a module that maps one float tensor to logits, for --plugin torch."
    )


def require_classifier(source: Source, config: Any, needs_trained_head: bool) -> None:
    classes = config.architectures or []
    is_headless = classes and not any("ForImageClassification" in name for name in classes)
    if _can_classify(config) and config.num_labels and not (needs_trained_head and is_headless):
        return
    message = (
        f"{source} is a {_kind(config)}, not an image classifier: it gives features. Fit a head on "
        "your labelled data with --plugin huggingface:head=linear"
    )
    if config.model_type in ZERO_SHOT_FAMILIES:
        message += ", or make one from class names with head=zero-shot"
    raise RayprobeError(f"{message}.")


def require_zero_shot(source: Source, config: Any) -> None:
    if config.model_type not in ZERO_SHOT_FAMILIES:
        raise RayprobeError(
            f"head=zero-shot needs both towers of CLIP or SigLIP, and {source} is a "
            f"{_kind(config)}. Give head=linear."
        )


def _can_classify(config: Any) -> bool:
    return type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING


def _main_input(config: Any) -> str | None:
    classes = transformers.MODEL_MAPPING.get(type(config), None)
    first = classes[0] if isinstance(classes, tuple | list) else classes
    return getattr(first, "main_input_name", None)


def _kind(config: Any) -> str:
    return ", ".join(config.architectures or ()) or config.model_type
