"""Maps the names that data gives its classes to the model's class indices."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path

import torch
from torch import Tensor

from rayprobe import Model, RayprobeError
from rayprobe.zoo import folded
from rayprobe_standard.readers.reading import Reading

NO_LABEL = -1
# Spreadsheets and pandas write 3.0 in a column of integers that has gaps, and NumPy 3.0e+00.
_INDEX = re.compile(r"(-1|[0-9]{1,9})(?:[.,]0+)?")
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?e\+?0?[0-8]", re.IGNORECASE)
TRUTH = {"false": 0, "true": 1}
# Lists of the same classes differ in a few spellings, such as ImageNet's two cranes.
_AGREEMENT = 0.9


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few of a list, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def as_index(label: str) -> int | None:
    """The whole number that a label spells, if it is -1 or more."""
    text = unicodedata.normalize("NFKC", label).strip()
    if _EXPONENT.fullmatch(text):
        text = str(float(text))
    number = _INDEX.fullmatch(text)
    return int(number[1]) if number else None


def class_indices(
    labels: Sequence[str | None],
    model: Model,
    source: Path,
    place: Callable[[int], str] | None = None,
) -> Tensor | None:
    """The class of each label: by alias, else by name, else as an index. None if all are empty.

    `place` says where in the data the label at some position stands.
    """
    candidates = _matcher(model)
    found = {label: candidates(label) for label in sorted({x for x in labels if x is not None})}
    if unmatched := {label: found[label] for label in found if len(found[label]) != 1}:
        first = next(iter(unmatched))
        where = "" if place is None else f" {first!r} first occurs at {place(labels.index(first))}."
        raise RayprobeError(_ask_for_map(unmatched, list(model.class_names or ()), source, where))
    return _as_tensor([NO_LABEL if x is None else found[x][0] for x in labels])


def listed_class_indices(
    labels: Sequence[str | None],
    listed: Sequence[str],
    model: Model,
    source: Path,
    reading: Reading,
    place: Callable[[int], str] | None = None,
) -> Tensor | None:
    """The class of each label, for data that numbers its classes and may list their names.

    The listed names decide. Where they do not single out a class each, the data's numbers are
    used instead, if the model has no names or nearly the same ones in the same order.
    """
    if not listed:
        return class_indices(labels, model, source, place)
    used = {label for label in labels if label not in (None, str(NO_LABEL))}
    if unlisted := sorted(map(str, used - set(map(str, range(len(listed)))))):
        raise RayprobeError(
            f"{source} names {len(listed)} classes, but has labels {some(unlisted)}."
        )
    candidates = _matcher(model)
    # The Hub gives an ImageNet class all its names at once: "tench, Tinca tinca".
    found = [next(filter(None, map(candidates, [name, *name.split(", ")])), []) for name in listed]
    distinct = len({classes[0] for classes in found if len(classes) == 1}) == len(listed)
    if not distinct and _has_same_order(found, model):
        doubtful = [name for i, name in enumerate(listed) if i not in found[i]]
        if doubtful := [name for name in doubtful if name not in model.class_aliases]:
            reading.note(
                f"The model does not know these classes of {source.name} by name, so their numbers "
                f"are taken as its class indices: {some(list(map(repr, doubtful)))}."
            )
        found = [[model.class_aliases.get(name, index)] for index, name in enumerate(listed)]
    numbers = sorted(int(label) for label in used if label)
    if unmatched := {listed[i]: found[i] for i in numbers if len(found[i]) != 1}:
        raise RayprobeError(_ask_for_map(unmatched, list(model.class_names or ()), source))
    classes: dict[str | None, int] = {str(number): found[number][0] for number in numbers}
    return _as_tensor([classes.get(label, NO_LABEL) for label in labels])


def _as_tensor(classes: list[int]) -> Tensor | None:
    return torch.tensor(classes) if any(one != NO_LABEL for one in classes) else None


def _has_same_order(found: Sequence[Sequence[int]], model: Model) -> bool:
    if model.class_names is None:
        return True
    agree = [index in classes for index, classes in enumerate(found) if classes]
    return len(found) == len(model.class_names) and sum(agree) >= _AGREEMENT * len(agree)


def _matcher(model: Model) -> Callable[[str], list[int]]:
    names = list(model.class_names or ())
    aliases = {folded(alias): index for alias, index in model.class_aliases.items()}
    named = defaultdict(list)
    for index, name in enumerate(names):
        named[folded(name)].append(index)
    # Where classes are called "1", "2" and "3", reading "0" as an index would shift the rest.
    takes_indices = all(
        int(number[1]) == index
        for index, name in enumerate(names)
        if (number := _INDEX.fullmatch(name))
    )

    def candidates(label: str) -> list[int]:
        number = as_index(label)
        keys = [label] if number is None else [label, str(number)]
        for key in keys:
            if key in model.class_aliases:
                return [model.class_aliases[key]]
            if key == str(NO_LABEL):
                return [NO_LABEL]
            if folded(key) in aliases:
                return [aliases[folded(key)]]
        for key in keys:
            if found := named.get(folded(key)):
                return [index for index in found if names[index] == key] or found
        if not names and folded(label) in TRUTH:
            return [TRUTH[folded(label)]]
        return [number] if number is not None and takes_indices else []

    return candidates


def _ask_for_map(
    unmatched: dict[str, list[int]], names: list[str], source: Path, where: str = ""
) -> str:
    def explained(label: str) -> str:
        if unmatched[label]:
            return f"{label!r} is ambiguous (classes {some(unmatched[label])})"
        nearest = get_close_matches(label, names, 1)
        return f"{label!r} is unknown" + (f" (nearest: {nearest[0]!r})" if nearest else "")

    labels = list(unmatched)
    problems = some([*map(explained, labels[:5]), *labels[5:]])
    nameless = ""
    if not names:
        nameless = (
            " The model has no class names, so only indices are understood; its option "
            "class_names gives it some."
        )
    return (
        f"Some class names in {source} match no single class of the model: {problems}.{where}"
        f"{nameless} Give --class-map FILE, a JSON object from each name to a class index or class "
        f"name, such as {json.dumps({labels[0]: 0}, ensure_ascii=False)}."
    )
