"""The `huggingface` model plugin."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from rayprobe import Model, RayprobeError
from rayprobe.zoo import classifier, downloading, seeded
from rayprobe_huggingface.pictures import preprocessing

# Naming the attention also overrules a config that would fetch a kernel from the Hub.
_PLAIN: Any = {"trust_remote_code": False, "attn_implementation": "eager", "dtype": torch.float32}
# In the order in which transformers looks for them.
_SAVED_AS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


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
    """An image classifier of transformers, such as `microsoft/resnet-50`.

    Args:
        name: A name on the Hub, or a folder that `save_pretrained` wrote.
        weights: Another such folder, or a checkpoint. `name` still sets the preprocessing.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own and no config.
        class_names: A text file with one name per line, in the order of the logits.
        crop_pct: The share of the picture's side that the crop keeps, from 0.1 to 1.
    """
    if not transformers.is_torch_available():
        raise RayprobeError(
            f"transformers {transformers.__version__} does not work with torch "
            f"{torch.__version__}. Upgrade torch."
        )
    if crop_pct is not None and not 0.1 <= crop_pct <= 1:
        raise RayprobeError(f"Option 'crop_pct' must be from 0.1 to 1, not {crop_pct}.")
    if num_classes is not None and num_classes < 1:
        raise RayprobeError(f"Option 'num_classes' must be positive, not {num_classes}.")
    folder = _pretrained_folder(weights)
    if not (name := name or folder):
        raise RayprobeError("Name a model or its folder, for example --model microsoft/resnet-50.")
    home = _located(name)
    checkpoint = None if folder else weights
    source = folder or home
    published = bool(folder) or (pretrained and weights is None)

    with _quiet(), seeded(), downloading(source):
        config = _config(source, needs_head=published)
        if num_classes is not None and not published:
            config.num_labels = num_classes
        processor = _processor(home)
        module = _pretrained(source, config) if published else _untrained(config)
    prepare, reverse = preprocessing(processor, config, crop_pct)
    module.register_forward_hook(_logits)
    if reverse:
        module.register_forward_pre_hook(_reverse_channels)
    model = classifier(
        Path(home).resolve().name if Path(home).is_dir() else name,
        module,
        prepare,
        _synonyms(config),
        classes=config.num_labels,
        weights=checkpoint,
        weights_key=weights_key,
        pretrained=published,
        num_classes=num_classes,
        class_names=class_names,
    )
    # `classifier` sets the features only where the channels come last, as those of tokens do.
    return replace(model, defaults={"features": "tokens"}) if model.defaults else model


def _pretrained_folder(weights: Path | None) -> str | None:
    """The folder of `save_pretrained` that `weights` stands for, if any.

    transformers renames weights as it saves and loads them, so it must read its own files.
    """
    if weights and weights.is_file():
        present = [name for name in _SAVED_AS if weights.with_name(name).is_file()]
        weights = weights.parent if present[:1] == [weights.name] else None
    return str(weights) if weights and (weights / "config.json").is_file() else None


def _located(name: str) -> str:
    path = Path(name).expanduser()
    if (path / "config.json").is_file():
        return str(path)
    if path.is_file() or path.is_absolute() or name.startswith(".") or name.count("/") > 1:
        raise RayprobeError(f"{name} is not a folder with a config.json, nor a name on the Hub.")
    return name


def _config(source: str, needs_head: bool) -> Any:
    settings, _ = transformers.PretrainedConfig.get_config_dict(source)
    if not settings:
        raise RayprobeError(f"{source} has no config.json, so it is no model of transformers.")
    if "auto_map" in settings and settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise RayprobeError(
            f"{source} needs code of its own, which is never run. If you trust it, build the model "
            "in a factory for --plugin torch."
        )
    if "quantization_config" in settings:
        raise RayprobeError(f"{source} is quantised. Give its floating-point version.")
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    classes = config.architectures or []
    headless = classes and not any("ForImageClassification" in name for name in classes)
    known = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if not known or (needs_head and headless):
        raise RayprobeError(
            f"{source} is a {', '.join(classes) or config.model_type}, not an image classifier."
        )
    return config


def _processor(source: str) -> Any:
    if Path(source).is_dir() and not any(Path(source).glob("*processor_config.json")):
        raise RayprobeError(
            f"{source} has no preprocessor_config.json. Save the image processor there too, or "
            "give the folder as --weights, and the model that it was tuned from as --model."
        )
    return transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)


def _pretrained(source: str, config: Any) -> nn.Module:
    module, report = transformers.AutoModelForImageClassification.from_pretrained(
        source,
        config=config,
        weights_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # So that they are reported below, by name.
        **_PLAIN,
    )
    # transformers fills a gap with random weights, and carries on.
    gaps = sorted([*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])])
    if gaps:
        raise RayprobeError(
            f"{source} is not a trained image classifier of the kind that its config describes. "
            f"{len(gaps)} weights are missing or of another shape, such as {', '.join(gaps[:3])}."
        )
    return module


def _untrained(config: Any) -> nn.Module:
    return transformers.AutoModelForImageClassification.from_config(config, **_PLAIN)


def _synonyms(config: Any) -> list[list[str]]:
    labels = [str(config.id2label.get(index, index)) for index in range(config.num_labels)]
    if len(labels) < 2 or all(label == f"LABEL_{index}" for index, label in enumerate(labels)):
        return []
    # Only ImageNet's labels are lists of synonyms. Elsewhere a comma is part of the name.
    listed = "tench, Tinca tinca" in labels[:2]
    return [[*label.split(", "), label] if listed else [label] for label in labels]


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides transformers' log and progress bars while a model loads.

    What matters in its report on loading becomes an error in `_pretrained`.
    """
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    # Downloads keep their bars, which are the Hub client's.
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **{**options, "disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(hook)


def _logits(_module: nn.Module, _inputs: object, output: Any) -> Tensor:
    return output[0]


def _reverse_channels(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return inputs[0].flip(1), *inputs[1:]
