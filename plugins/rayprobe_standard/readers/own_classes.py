"""Gives a model that needs a head the classes of the data."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rayprobe import Model
from rayprobe.zoo import folded
from rayprobe_standard.readers.classes import NO_LABEL, as_index, some
from rayprobe_standard.readers.reading import Reading

# ImageNet-21k has the most classes of the usual data sets. Larger numbers are codes, not indices.
_MOST_CLASSES = 22_000


def with_own_classes(
    model: Model, labels_by_split: Iterable[Iterable[str | None]], reading: Reading
) -> Model:
    """The model to match labels to. If it needs a head, its classes are the labels, sorted.

    Labels that are all class indices stay as they are. Class names or a class map that the model
    already has still decide, which is how a second file gets the numbers of the first.
    """
    if not model.needs_head or model.class_names is not None or model.class_aliases:
        return model
    splits = [_names(labels) for labels in labels_by_split]
    indices = [as_index(name) for split in splits for name in split]
    if all(index is not None and index < _MOST_CLASSES for index in indices):
        return model
    return replace(model, class_names=sorted(_one_name_per_class(splits, reading)))


def _names(labels: Iterable[str | None]) -> set[str]:
    return {label for label in set(labels) if label is not None and as_index(label) != NO_LABEL}


def _one_name_per_class(splits: Sequence[set[str]], reading: Reading) -> list[str]:
    """`Cat` in one split is `cat` in another. `A` and `a` in the same split are two classes."""
    spellings = defaultdict(set)
    for split in splits:
        for name in split:
            spellings[folded(name)].add(name)
    names = []
    alike: list[str] = []
    for group in spellings.values():
        if any(len(group & split) > 1 for split in splits):
            alike += group
        else:
            names.append(min(group))
    if alike:
        reading.note(
            "These labels are spelt nearly alike, but are taken as different classes: "
            f"{some([repr(name) for name in sorted(alike, key=lambda n: (folded(n), n))])}."
        )
    return names + alike
