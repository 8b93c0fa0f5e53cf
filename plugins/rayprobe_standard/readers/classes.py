"""Maps the names that data gives its classes to the model's class indices."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import torch
from torch import Tensor

from rayprobe import Model, RayprobeError

NO_LABEL = -1
# Spreadsheets and pandas write 3.0 in a column of integers that has gaps.
_INDEX = re.compile(r"(-1|[0-9]{1,9})(?:[.,]0+)?")


def fold(name: str) -> str:
    """A name without the differences of case, accent encoding and word separator."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few of a list, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def class_indices(labels: Sequence[str | None], model: Model, source: Path) -> Tensor:
    """The class of each label: by alias, else by class name, else as an index."""
    names = list(model.class_names or ())
    aliases = {fold(alias): index for alias, index in model.class_aliases.items()}
    named = defaultdict(list)
    for index, name in enumerate(names):
        named[fold(name)].append(index)
    # Where classes are called "1", "2" and "3", reading "0" as an index would shift the rest.
    takes_indices = all(
        int(number[1]) == index
        for index, name in enumerate(names)
        if (number := _INDEX.fullmatch(name))
    )

    def candidates(label: str) -> list[int]:
        number = _INDEX.fullmatch(label.strip())
        keys = [label, str(int(number[1]))] if number else [label]
        for key in keys:
            if key in model.class_aliases:
                return [model.class_aliases[key]]
            if key == str(NO_LABEL):
                return [NO_LABEL]
            if fold(key) in aliases:
                return [aliases[fold(key)]]
        for key in keys:
            if found := named.get(fold(key)):
                return [index for index in found if names[index] == key] or found
        return [int(number[1])] if number and takes_indices else []

    found = {label: candidates(label) for label in sorted({x for x in labels if x is not None})}
    if unmatched := {label: found[label] for label in found if len(found[label]) != 1}:
        raise RayprobeError(_ask_for_map(unmatched, names, source))
    return torch.tensor([NO_LABEL if x is None else found[x][0] for x in labels], dtype=torch.long)


def _ask_for_map(unmatched: dict[str, list[int]], names: list[str], source: Path) -> str:
    def explained(label: str) -> str:
        if unmatched[label]:
            return f"{label!r} is ambiguous (classes {some(unmatched[label])})"
        nearest = get_close_matches(label, names, 1)
        return f"{label!r} is unknown" + (f" (nearest: {nearest[0]!r})" if nearest else "")

    labels = list(unmatched)
    problems = some([*map(explained, labels[:5]), *labels[5:]])
    nameless = "" if names else " The model has no class names, so only indices are understood."
    return (
        f"Some class names in {source} match no single class of the model: {problems}.{nameless} "
        "Give --class-map FILE, a JSON object from each name to a class index or class name, "
        f'such as {{"{labels[0]}": 0}}.'
    )
