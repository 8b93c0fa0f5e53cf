"""Reads a classifier's labels, and decides what its outputs mean."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from rayprobe import RayprobeError
from rayprobe.zoo import folded
from rayprobe_huggingface.sources import Source

_NOT_ONE_CLASS = {
    "multi_label_classification": "has a multi-label head",
    "regression": "was trained for regression",
}
_LABELS_LISTED = 10


@dataclass(frozen=True)
class Reading:
    """Which of a classifier's outputs are analysed. As a forward hook, it gives those logits.

    Attributes:
        column: The one label that is analysed, if it is only one.
    """

    synonyms: list[list[str]]
    notes: list[str]
    column: int | None = None

    def __call__(self, _module: nn.Module, _inputs: object, output: Any) -> Tensor:
        logits = output[0]
        return logits if self.column is None else logits[:, self.column, None]


def reading_of(source: Source, config: Any, label: str | int | None, argmax: bool) -> Reading:
    labels = [str(config.id2label.get(index, index)) for index in range(config.num_labels)]
    oddity = _NOT_ONE_CLASS.get(config.problem_type)
    if label is not None:
        if argmax:
            raise RayprobeError("Give either the option 'label' or 'argmax', not both.")
        if oddity is None:
            raise RayprobeError(
                f"Option 'label' is for a multi-label head, and the config of {source} declares "
                "none. To aim at one class, use --target."
            )
        column = _column(label, labels)
        name = labels[column]
        note = f"Only the label {name!r} is analysed: it is present where its logit is above zero."
        return Reading([[f"not {name}"], [name]], [note], column)

    # One output is two classes, split at zero, and transformers calls any such head a regression.
    if oddity is None or len(labels) == 1:
        return Reading(_synonyms(labels), [])
    if not argmax:
        raise RayprobeError(
            f"{source} {oddity}, so its largest output need not be its answer. Analyse whether one "
            f"label is present with --plugin huggingface:label=NAME, or take the largest output "
            f"all the same with argmax=true. {_listing(labels)}"
        )
    note = f"The model {oddity}, but its largest output is taken as its answer (argmax=true)."
    return Reading(_synonyms(labels), [note])


def _column(label: str | int, labels: list[str]) -> int:
    names = [folded(name) for name in labels]
    if folded(str(label)) in names:
        return names.index(folded(str(label)))
    if isinstance(label, int) and 0 <= label < len(labels):
        return label
    raise RayprobeError(f"The model has no label {label!r}. {_listing(labels)}")


def _listing(labels: list[str]) -> str:
    more = ", …" if len(labels) > _LABELS_LISTED else "."
    return f"Its labels are: {', '.join(labels[:_LABELS_LISTED])}{more}"


def _synonyms(labels: list[str]) -> list[list[str]]:
    if len(labels) < 2 or all(label == f"LABEL_{index}" for index, label in enumerate(labels)):
        return []
    # Only ImageNet's labels are lists of synonyms. Elsewhere a comma is part of the name.
    listed = "tench, Tinca tinca" in labels[:2]
    return [[*label.split(", "), label] if listed else [label] for label in labels]
