"""The `huggingface` model plugin."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from rayprobe import Model, RayprobeError, load_weights
from rayprobe.zoo import Preprocessing, backbone, classifier, downloading, seeded
from rayprobe_huggingface import encoders, kinds
from rayprobe_huggingface.labels import reading_of
from rayprobe_huggingface.pictures import preprocessing
from rayprobe_huggingface.sources import Source, pretrained_folder, quiet, untrained
from rayprobe_huggingface.zero_shot import Prompts, tokenizer_of, zero_shot_head

_ZERO_SHOT = "zero-shot"


@dataclass(frozen=True)
class _Request:
    """Where a model's parts come from.

    Attributes:
        home: Has the image processor and any tokenizer.
        source: Has the config, and the weights if `is_published`.
        checkpoint: Has the weights otherwise, unless they are random.
    """

    home: Source
    source: Source
    is_published: bool
    checkpoint: Path | None
    weights_key: str | int | None
    crop_pct: float | None


def load(
    name: str | None,
    weights: Path | None,
    *,
    weights_key: str | int | None = None,
    pretrained: bool = True,
    num_classes: int | None = None,
    class_names: str | Path | None = None,
    crop_pct: float | None = None,
    revision: str | int | None = None,
    head: str | Path | None = None,
    classes: list[str] | str | Path | None = None,
    templates: list[str] | str | None = None,
    label: str | int | None = None,
    argmax: bool = False,
) -> Model:
    """An image classifier of transformers, such as `microsoft/resnet-50`, or an image encoder.

    Args:
        name: A name on the Hub, or a folder that `save_pretrained` wrote.
        weights: Another such folder, or a checkpoint. `name` still sets the preprocessing.
        weights_key: Which weights in that checkpoint, if several sets fit, such as `model_ema`.
        pretrained: False gives seeded random weights.
        num_classes: The size of the head, if `weights` has its own and no config.
        class_names: A text file with one name per line, in the order of the logits.
        crop_pct: The share of the picture's side that the crop keeps, from 0.1 to 1.
        revision: A branch, tag or commit of `name` on the Hub.
        head: `linear` puts a head that a run fits on the pooled features. `zero-shot` makes one
            for CLIP or SigLIP. A run's folder, or its `head.safetensors`, loads that run's head.
        classes: For `zero-shot`, the names, or a text file with one per line. Default: ImageNet's.
        templates: For `zero-shot`, one or several sentences in which `{}` stands for a name.
        label: Of a multi-label head, the one label whose presence is analysed, by name or index.
        argmax: True takes the largest output of a multi-label head as its answer.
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
    if head != _ZERO_SHOT:
        _refuse_any("is only for head=zero-shot", classes=classes, templates=templates)
    folder = pretrained_folder(weights)
    if not (name := name or folder):
        raise RayprobeError("Name a model or its folder, for example --model microsoft/resnet-50.")
    home = Source.named(name, revision)
    request = _Request(
        home,
        source=Source(folder) if folder else home,
        is_published=bool(folder) or (pretrained and weights is None),
        checkpoint=None if folder else weights,
        weights_key=weights_key,
        crop_pct=crop_pct,
    )

    if head is None:
        model = _classifier(request, num_classes, class_names, label, argmax)
    else:
        _refuse_any(
            "is for a model's own head, so leave it out with 'head'",
            num_classes=num_classes,
            class_names=class_names,
            label=label,
            argmax=argmax or None,
        )
        prompts = Prompts.of(classes, templates) if head == _ZERO_SHOT else None
        model = _backbone(request, head, prompts)
    # The zoo's helpers set the features only where the channels come last, as those of tokens do.
    return replace(model, defaults={"features": "tokens"}) if model.defaults else model


def _refuse_any(reason: str, **options: object) -> None:
    for option, value in options.items():
        if value is not None:
            raise RayprobeError(f"Option {option!r} {reason}.")


def _classifier(
    request: _Request,
    num_classes: int | None,
    class_names: str | Path | None,
    label: str | int | None,
    argmax: bool,
) -> Model:
    source = request.source
    auto = transformers.AutoModelForImageClassification
    with quiet(), seeded(), downloading(str(source)):
        config = source.config()
        kinds.require_pictures(source, config)
        if num_classes is not None and not request.is_published:
            config.num_labels = num_classes
        kinds.require_classifier(source, config, needs_trained_head=request.is_published)
        reading = reading_of(source, config, label, argmax)
        processor = _processor(request.home)
        if request.is_published:
            module, gaps = source.module(auto, config)
            source.require_no_gaps(gaps, "image classifier")
        else:
            module = untrained(auto, config)
    module.register_forward_hook(reading)
    reads_all = reading.column is None
    model = classifier(
        request.home.title,
        module,
        _prepared(module, processor, config, request.crop_pct),
        reading.synonyms,
        classes=config.num_labels if reads_all else 1,
        weights=request.checkpoint,
        weights_key=request.weights_key,
        pretrained=request.is_published,
        num_classes=num_classes if reads_all else None,
        class_names=class_names,
    )
    return replace(model, notes=[*model.notes, *reading.notes])


def _backbone(request: _Request, head: str | Path, prompts: Prompts | None) -> Model:
    source = request.source
    with quiet(), seeded(), downloading(str(source)):
        config = source.config()
        kinds.require_pictures(source, config)
        if prompts is not None:
            kinds.require_zero_shot(source, config)
            tokenizer = tokenizer_of(request.home)
        processor = _processor(request.home)
        if request.is_published:
            whole, gaps = source.module(transformers.AutoModel, config)
            encoders.mend_gaps(source, whole, gaps, needs_text=prompts is not None)
        else:
            whole = untrained(transformers.AutoModel, config)
    notes = []
    if request.checkpoint is not None:
        notes = load_weights(whole, request.checkpoint, key=request.weights_key)

    made: str | Path | nn.Linear = head
    synonyms = []
    if prompts is not None:
        with seeded():
            made = zero_shot_head(whole, tokenizer, prompts)
        synonyms = [[name] for name in prompts.names]
        notes.append(prompts.note)
    encoder = encoders.image_encoder(source, whole)
    prepare = _prepared(encoder, processor, config, request.crop_pct)
    trained = request.is_published or request.checkpoint is not None
    title = request.home.title
    return backbone(title, encoder, prepare, made, synonyms, trained=trained, notes=notes)


def _processor(home: Source) -> Any:
    with downloading(str(home)):
        return home.processor()


def _prepared(
    module: nn.Module, processor: Any, config: Any, crop_pct: float | None
) -> Preprocessing:
    """The preprocessing of RGB pixels. If `module` wants them reversed, it now does that itself."""
    prepare, reverse = preprocessing(processor, getattr(config, "vision_config", config), crop_pct)
    if reverse:
        module.register_forward_pre_hook(_reverse_channels)
    return prepare


def _reverse_channels(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return inputs[0].flip(1), *inputs[1:]
