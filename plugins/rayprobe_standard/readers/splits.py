"""Decides which rows or shards are analysed, and which the probes are fitted on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rayprobe import Data, Model, RayprobeError, Split
from rayprobe.zoo import folded
from rayprobe_standard.readers.classes import NO_LABEL, some
from rayprobe_standard.readers.files import HELD_OUT_NAMES, TRAINING_NAMES
from rayprobe_standard.readers.reading import Reading

EVERY_ROW = "all"
TRAINING = "train"

_SYNONYMS = {**dict.fromkeys(TRAINING_NAMES, TRAINING), **HELD_OUT_NAMES}
_DECORATED = re.compile(r"(?:labels )?([a-z]+?) ?(?:\d{4}|images|set|data|labels)?")


@lru_cache(1024)
def split_named(name: str) -> str | None:
    """`train`, `val`, `test` or `eval`, if that is what a folder, file or cell is called."""
    found = _DECORATED.fullmatch(folded(name))
    return _SYNONYMS.get(found[1]) if found else None


def split_in_name(name: str) -> str | None:
    """The one split among the words of a folder's name, as in `partial-train` or `split=val`."""
    found = {split_named(word) for word in re.split(r"[\W_]+", name)} - {None}
    return found.pop() if len(found) == 1 else None


def last_split(names: Iterable[str]) -> str | None:
    """The split that the innermost of some folders names."""
    return next(filter(None, map(split_named, reversed(list(names)))), None)


def partition(
    values: Sequence[str], wanted: str | int | None, title: str, reading: Reading
) -> list[list[int]]:
    """The positions to analyse, then those for probes if there are any."""
    kinds = {value: split_named(value) or folded(value) for value in set(values)}
    groups = defaultdict(list)
    for position, value in enumerate(values):
        groups[kinds[value]].append(position)
    listing = some([repr(name) for name in sorted(groups) if name]) or "none"
    if wanted is not None:
        analysed = split_named(str(wanted)) or folded(str(wanted))
        if analysed not in groups and wanted != EVERY_ROW:
            raise RayprobeError(f"{title} has no split {wanted!r}. Its splits are: {listing}.")
    else:
        analysed = next((name for name in HELD_OUT_NAMES.values() if name in groups), "")
    if wanted == EVERY_ROW or len(groups) == 1:
        return [list(range(len(values)))]
    if not analysed:
        raise RayprobeError(
            f"No split of {title} is called val, test or eval; it has {listing}. Add :split=NAME "
            f"to the path to analyse one, or :split={EVERY_ROW}."
        )
    chosen = [name for name in dict.fromkeys([analysed, TRAINING]) if name in groups]
    if unused := sorted(groups.keys() - chosen):
        counted = [
            f"{repr(name) if name else 'no split'} ({len(groups[name]):,})" for name in unused
        ]
        reading.note(f"The split {analysed!r} of {title} is analysed. Not used: {some(counted)}.")
    return [groups[name] for name in chosen]


def gathered(splits: Sequence[Split], model: Model, reading: Reading) -> Data:
    """The data, from the split to analyse and then the one for probes if there is one."""
    analysed = splits[0]
    consequence = "so the model's own class counts as correct."
    if reading.label is None:
        reading.doubt("no-labels", f"The inputs have no labels, {consequence}", may_flatter=False)
    elif analysed.labels is None:
        reading.note(f"No labels were found, {consequence}")
    elif missing := (analysed.labels == NO_LABEL).nonzero().flatten().tolist():
        first = analysed.paths[missing[0]] if analysed.paths else f"row {missing[0]}"
        reading.doubt(
            "unlabelled",
            f"{len(missing):,} of {analysed.size:,} inputs, such as {first}, have no label (it is "
            f"-1 or empty), {consequence}",
            "Label or remove them, or add :label=none to the path to use no labels.",
        )
    training = splits[1] if len(splits) > 1 else None
    class_names = model.class_names if model.needs_head else None
    notes = list(dict.fromkeys(reading.notes))
    return Data(analysed, training, notes, class_names, list(dict.fromkeys(reading.doubts)))
