"""Makes a linear head for CLIP or SigLIP from the names of classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from rayprobe import Model, RayprobeError
from rayprobe.zoo import folded, with_options
from rayprobe_huggingface.sources import Source

_USUAL_TEMPLATE = "a photo of a {}."  # The default prompt of CLIP's paper.
_TEXTS_AT_ONCE = 64
_TEMPLATES_SHOWN = 3
# torchvision tells these two of ImageNet's classes apart only by case, which the tokenizers drop.
_CLEARER_NAMES = {"Cardigan": "Cardigan Welsh corgi", "cardigan": "cardigan sweater"}


@dataclass(frozen=True)
class Prompts:
    """The classes' names, and the sentences in which each stands for `{}`."""

    names: list[str]
    templates: list[str]

    @classmethod
    def of(
        cls, classes: Sequence[str] | str | Path | None, templates: Sequence[str] | str | None
    ) -> "Prompts":
        return cls(_names(classes), _templates(templates))

    @property
    def note(self) -> str:
        shown = ", ".join(f"“{template}”" for template in self.templates[:_TEMPLATES_SHOWN])
        if len(self.templates) > _TEMPLATES_SHOWN:
            shown += f" and {len(self.templates) - _TEMPLATES_SHOWN} more"
        return f"The zero-shot head was made from {len(self.names):,} class names, in {shown}"


def _names(classes: Sequence[str] | str | Path | None) -> list[str]:
    if classes is None:
        from torchvision.models import ResNet18_Weights

        categories = ResNet18_Weights.DEFAULT.meta["categories"]
        return [_CLEARER_NAMES.get(name, name) for name in categories]
    if isinstance(classes, str) and "," in classes and not Path(classes).expanduser().is_file():
        classes = classes.split(",")
    if isinstance(classes, str | Path):
        classes = with_options(Model(nn.Identity()), class_names=classes).class_names or []
    names = [str(name).strip() for name in classes]
    if len(names) < 2 or not all(names):
        raise RayprobeError(f"Option 'classes' must name at least two classes, not {names}.")
    name, count = Counter(map(folded, names)).most_common(1)[0]
    if count > 1:
        raise RayprobeError(f"Option 'classes' has {name!r} {count} times, and those would tie.")
    return names


def _templates(templates: Sequence[str] | str | None) -> list[str]:
    if templates is None:
        return [_USUAL_TEMPLATE]
    listed = [templates] if isinstance(templates, str) else list(templates)
    if not listed or not all(isinstance(each, str) and "{}" in each for each in listed):
        raise RayprobeError(
            f"Each of 'templates' needs {{}} for the class's name, as in {_USUAL_TEMPLATE!r}; got "
            f"{templates!r}."
        )
    return listed


def tokenizer_of(source: Source) -> Any:
    folder = Path(source.place)
    if source.is_folder and not any(folder.glob("tokenizer*.json")):
        raise RayprobeError(
            f"{source} has no tokenizer. Save the processor there too, or give the folder as "
            "--weights, and the model that it was tuned from as --model."
        )
    try:
        return source.read(transformers.AutoTokenizer)
    except ImportError as error:
        raise RayprobeError(
            f"The tokenizer of {source} needs more packages: pip install sentencepiece protobuf"
        ) from error


@torch.no_grad()
def zero_shot_head(whole: Any, tokenizer: Any, prompts: Prompts) -> nn.Linear:
    """Maps a picture's embedding of unit length to the library's `logits_per_image`.

    With several templates, a class has the mean of their embeddings, at unit length again.
    """
    whole.eval()
    each = []
    for template in prompts.templates:
        texts = [template.replace("{}", name.replace("_", " ")) for name in prompts.names]
        if whole.config.model_type == "siglip":
            # SigLIP 2 was trained on lower case too, but its tokenizer leaves the case as it is.
            texts = [text.lower() for text in texts]
        _require_distinct(whole, tokenizer, texts, prompts.names)
        each.append(functional.normalize(_embedded(whole, tokenizer, texts), dim=1))
    embeddings = functional.normalize(torch.stack(each).mean(0), dim=1)

    head = nn.Linear(embeddings.shape[1], len(embeddings))
    head.weight.copy_(whole.logit_scale.exp() * embeddings)
    head.bias.fill_(float(getattr(whole, "logit_bias", 0)))
    return head


def _require_distinct(whole: Any, tokenizer: Any, texts: list[str], names: list[str]) -> None:
    """A tokenizer may drop punctuation, words that it lacks, and the end of a long text."""
    length = whole.config.text_config.max_position_embeddings
    rows = tokenizer(texts, max_length=length, truncation=True)["input_ids"]
    owners: dict[tuple[int, ...], str] = {}
    for name, row in zip(names, rows, strict=True):
        owner = owners.setdefault(tuple(row), name)
        if owner != name:
            raise RayprobeError(
                f"The prompts of the classes {owner!r} and {name!r} have the same tokens, so "
                "those would tie. Give other names in 'classes', or shorter 'templates'."
            )


def _embedded(whole: Any, tokenizer: Any, texts: list[str]) -> Tensor:
    length = whole.config.text_config.max_position_embeddings
    # SigLIP reads the last position, and was trained on texts that are padded to its full length.
    padding = "max_length" if whole.config.model_type == "siglip" else "longest"
    rows = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[start : start + _TEXTS_AT_ONCE]
        tokens = tokenizer(
            some, padding=padding, max_length=length, truncation=True, return_tensors="pt"
        )
        output = whole.get_text_features(tokens["input_ids"], tokens.get("attention_mask"))
        rows.append(output.pooler_output)
    return torch.cat(rows)
