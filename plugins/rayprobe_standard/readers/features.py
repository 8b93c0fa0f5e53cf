"""Makes splits of a table of features, whose numbers wait in a temporary file."""

import hashlib
import math
import sys
import tempfile
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import pixels
from rayprobe_standard.readers.arrays import Array, array_reader
from rayprobe_standard.readers.classes import listed_class_indices, note_unlabelled, some
from rayprobe_standard.readers.columns import Name, quoted
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.places import Places
from rayprobe_standard.readers.splits import gathered, partition

MAX_ROWS = 20_000_000
CELLS_AT_ONCE = 50_000

# Fewer rows may count up, or add up, by chance.
_ROWS_FOR_A_PATTERN = 4
_PIXELS_OF_A_PICTURE = 64


class Block(NamedTuple):
    """Some rows of a table. `numbers` are what `Table.place` takes."""

    values: Array
    labels: Sequence[str | None]
    splits: Sequence[str]
    numbers: Iterable[int]


@dataclass(frozen=True)
class Table:
    """A table of features, whose rows come in blocks.

    `classes` has a name for each label that is a number, if the file lists them.
    """

    path: Path
    names: Sequence[str]
    blocks: Iterable[Block]
    place: Callable[[int], str]
    labelled: bool
    has_header: bool = True
    classes: Sequence[str] = ()


@dataclass
class _Rows:
    """What is learnt in the one pass over a table."""

    filled: Array  # Per feature: whether any row has a value.
    sums: Array
    counts_rows: Array  # Per feature: whether it has gone up by one in every row.
    last: Array
    labels: list[str | None] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)
    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    incomplete: "array[int]" = field(default_factory=lambda: array("q"))

    def add(self, block: Block, values: Array) -> None:
        known = np.isfinite(values)
        self.incomplete.extend((np.flatnonzero(~known.all(1)) + len(self.labels)).tolist())
        self.filled |= known.any(0)
        self.sums += np.where(known, values, 0).sum(0, dtype=np.float64)
        self.counts_rows &= (np.diff(np.vstack([self.last, values]), axis=0) == 1).all(0)
        self.last = values[-1:]
        self.labels += [label and sys.intern(label) for label in block.labels]
        self.splits += map(sys.intern, block.splits)
        self.numbers.extend(block.numbers)


def table_data(
    table: Table, model: Model, split: Name | None, white: float | None, notes: list[str]
) -> Data:
    title = table.path.name
    _require_width(table, model, notes)
    x, rows, content = _spool(table)
    _inspect(table, rows, notes)
    shape = model.input_shape or ()
    images = len(shape) == 3 and min(shape[1:]) > 1
    if not images and white is None:
        _note_pixels(x, model, title, notes)
    items = array_reader(x, images, model, title, white, notes)
    names = list(table.names) if table.has_header and not images else None
    parts = [np.array(part) for part in partition(rows.splits, split, title, notes)]
    texts_by_part = [[rows.labels[row] for row in part] for part in parts]
    model = with_own_classes(model, [table.classes] if table.classes else texts_by_part, notes)
    splits = []
    for part, texts in zip(parts, texts_by_part, strict=True):
        labels = None
        if table.labelled:
            labels = listed_class_indices(texts, table.classes, model, table.path, notes)
            labels = note_unlabelled(labels, title, notes)
        read = partial(_read_row, items, x, table.names, part)
        places = Places(len(part), partial(_place, table.place, np.array(rows.numbers)[part]))
        stored = digest(content, hashlib.sha256(part.data).digest(), labels, names)
        splits.append(Split(len(part), read, items.fingerprint(stored), labels, places, names))
    return gathered(splits, model, notes)


def _place(place: Callable[[int], str], numbers: Array, index: int) -> str:
    return place(int(numbers[index]))


def _read_row(
    items: Callable[[int], Tensor], x: Array, names: Sequence[str], part: Array, index: int
) -> Tensor:
    row = int(part[index])
    if missing := list(compress(names, ~np.isfinite(x[row]))):
        raise RayprobeError(f"It has no finite value for {quoted(missing)}.")
    return items(row)


def _require_width(table: Table, model: Model, notes: Sequence[str]) -> None:
    shape = model.input_shape
    count = len(table.names)
    if not count:
        problem = f"{table.path} has no column of features."
    elif shape and model.prepare_array is None and count != math.prod(shape):
        problem = (
            f"{table.path} has {count:,} features ({quoted(table.names, 12)}), but the model takes "
            f"{math.prod(shape):,}, in shape {shape}."
        )
        if count > math.prod(shape):
            problem += " To leave columns out, add :drop=A,B to the path."
        elif len(shape) == 3:
            problem += " A table that lists pictures needs the columns 'file' and 'label'."
    else:
        return
    raise RayprobeError(" ".join([problem, *notes]))


def _spool(table: Table) -> tuple[Array, _Rows, str]:
    """The values, mapped and not loaded, with what was learnt of them and their hash."""
    width = len(table.names)
    content = hashlib.sha256()
    rows = _Rows(np.zeros(width, bool), np.zeros(width), np.ones(width, bool), np.empty((0, width)))
    try:
        with tempfile.TemporaryFile() as spool, np.errstate(over="ignore", invalid="ignore"):
            for block in table.blocks:
                values = np.ascontiguousarray(block.values, np.float32)
                rows.add(block, values)
                require_few_rows(len(rows.labels), table.path)
                content.update(values.data)
                spool.write(values.data)
            if not rows.labels:
                raise RayprobeError(f"{table.path} has no rows of data.")
            spool.flush()
            x = np.memmap(spool, np.float32, "r", shape=(len(rows.labels), width))
    except OSError as error:
        raise RayprobeError(
            f"Cannot keep the numbers of {table.path} in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder with room."
        ) from error
    return x, rows, content.hexdigest()


def require_few_rows(count: int, path: Path) -> None:
    if count > MAX_ROWS:
        raise RayprobeError(f"{path} has more than {MAX_ROWS:,} rows. Give a part of it.")


def _inspect(table: Table, rows: _Rows, notes: list[str]) -> None:
    title = table.path.name
    if empty := list(compress(table.names, ~rows.filled)):
        raise RayprobeError(
            f"These columns of {table.path} have no values: {quoted(empty)}. To leave them out, "
            f"add :drop={empty[0]} to the path."
        )
    if rows.incomplete:
        first = [table.place(rows.numbers[row]) for row in rows.incomplete[:3]]
        notes.append(
            f"{len(rows.incomplete):,} of {len(rows.labels):,} rows of {title} lack a finite value "
            f"for some feature, and are skipped. The first: {some(first)}."
        )
    if len(rows.labels) < _ROWS_FOR_A_PATTERN:
        return
    if counters := list(compress(table.names, rows.counts_rows)):
        notes.append(
            f"These features of {title} just count the rows: {quoted(counters)}. To leave them "
            f"out, add :drop={counters[0]} to the path."
        )
    last = rows.last[0]
    if np.count_nonzero(last) > 1 and np.allclose(rows.sums - last, last, rtol=1e-4, atol=0):
        notes.append(
            f"The last row, {table.place(rows.numbers[-1])}, is the sum of the others, but is "
            "taken as an input. Delete it if it holds totals."
        )


def _note_pixels(x: Array, model: Model, title: str, notes: list[str]) -> None:
    if x.shape[1] < _PIXELS_OF_A_PICTURE or pixels.extremes(model) == (0, 255):
        return
    sample = x[:: pixels.spread(len(x)).step]
    if sample.min() >= 0 and 250 <= sample.max() <= 255 and (sample == sample.round()).all():
        notes.append(
            f"{title} holds whole numbers from 0 to 255, which are used as they are. If they are "
            "pixels, add :white=255 to the path."
        )
