"""Makes splits of a table of features, whose numbers wait in a temporary file."""

import hashlib
import math
import re
import sys
import tempfile
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers.arrays import Array, array_reader
from rayprobe_standard.readers.classes import listed_class_indices, some
from rayprobe_standard.readers.columns import CHOOSE, quoted
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.places import Places
from rayprobe_standard.readers.reading import Reading
from rayprobe_standard.readers.splits import gathered, partition

MAX_ROWS = 20_000_000
CELLS_AT_ONCE = 50_000
ROWS_JUDGED = 200  # By these first rows, a column's role is told.

# Fewer rows may count up, or add up, by chance.
_ROWS_FOR_A_PATTERN = 4
_ROUNDING = 1e-4  # Of a total that a spreadsheet shows with five digits.
# Measurements in whole numbers seldom go this many rows without one coming again.
_ROWS_FOR_A_CODE = 30
_CODE_NAME = re.compile(r".*(id|no|nr|num|number|code|key)\W*", re.IGNORECASE)


class Block(NamedTuple):
    """Some rows of a table. `numbers` are what `Table.place` takes."""

    values: Array
    labels: Sequence[str | None]
    splits: Sequence[str]
    numbers: Iterable[int]


@dataclass(frozen=True)
class Table:
    """A table, in blocks of rows. `classes` names its numbered labels, if the file lists them."""

    path: Path
    names: Sequence[str]
    blocks: Iterable[Block]
    place: Callable[[int], str]
    label_column: str | None
    has_header: bool = True
    classes: Sequence[str] = ()


class _Rows(NamedTuple):
    """A whole table. Its values are mapped and not loaded, and `content` is their hash."""

    x: Array
    content: str
    labels: Sequence[str | None]
    splits: Sequence[str]
    numbers: Array


def table_data(table: Table, model: Model, reading: Reading) -> Data:
    title = table.path.name
    _require_width(table, model, reading)
    rows = _spool(table)
    _inspect(table, rows, model, reading)
    shape = model.input_shape or ()
    images = len(shape) == 3 and min(shape[1:]) > 1
    items = array_reader(rows.x, images, model, title, reading)
    names = list(table.names) if table.has_header and not images else None
    parts = [np.array(part) for part in partition(rows.splits, reading.split, title, reading)]
    texts_by_part = [[rows.labels[row] for row in part] for part in parts]
    model = with_own_classes(model, [table.classes] if table.classes else texts_by_part, reading)

    def split(part: Array, texts: Sequence[str | None]) -> Split:
        def read(index: int) -> Tensor:
            if missing := list(compress(table.names, ~np.isfinite(rows.x[part[index]]))):
                raise RayprobeError(f"It has no finite value for {quoted(missing)}.")
            return items(int(part[index]))

        def cell(index: int) -> str:
            return f"{places[index]}, column {table.label_column!r}"

        places = Places(rows.numbers[part], table.place)
        labels = listed_class_indices(texts, table.classes, model, table.path, reading, cell)
        stored = digest(rows.content, hashlib.sha256(part.data).digest(), labels, names)
        return Split(len(part), read, items.fingerprint(stored), labels, places, names)

    return gathered(list(map(split, parts, texts_by_part)), model, reading)


def _require_width(table: Table, model: Model, reading: Reading) -> None:
    shape = model.input_shape or ()
    count = len(table.names)
    wanted = math.prod(shape) if shape and model.prepare_array is None else count
    if count and count == wanted:
        return
    problem = f"{table.path} has no column of features."
    if count:
        problem = (
            f"{table.path} has {count:,} features ({quoted(table.names, 12)}), but the model takes "
            f"{wanted:,}, in shape {shape}."
        )
    listing = "A table that lists pictures needs the columns 'file' and 'label'."
    advice = listing if count < wanted and len(shape) == 3 else CHOOSE
    raise RayprobeError(" ".join([problem, *reading.notes, advice]))


def _spool(table: Table) -> _Rows:
    content = hashlib.sha256()
    labels: list[str | None] = []
    splits: list[str] = []
    numbers = array("q")
    try:
        with tempfile.TemporaryFile() as spool, np.errstate(over="ignore"):
            for block in table.blocks:
                values = np.ascontiguousarray(block.values, np.float32)
                content.update(values.data)
                spool.write(values.data)
                labels += [sys.intern(label) if label else None for label in block.labels]
                splits += map(sys.intern, block.splits)
                numbers.extend(block.numbers)
                require_few_rows(len(labels), table.path)
            if not labels:
                raise RayprobeError(f"{table.path} has no rows of data.")
            spool.flush()
            x = np.memmap(spool, np.float32, "r", shape=(len(labels), len(table.names)))
    except OSError as error:
        raise RayprobeError(
            f"Cannot keep the numbers of {table.path} in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder with room."
        ) from error
    return _Rows(x, content.hexdigest(), labels, splits, np.array(numbers))


def require_few_rows(count: int, path: Path) -> None:
    if count > MAX_ROWS:
        raise RayprobeError(f"{path} has more than {MAX_ROWS:,} rows. Give a part of it.")


@np.errstate(invalid="ignore")
def _inspect(table: Table, rows: _Rows, model: Model, reading: Reading) -> None:
    title = table.path.name
    x = rows.x
    # Only reductions, which make no copy of the table.
    if empty := list(compress(table.names, np.isnan(np.fmax.reduce(x)))):
        raise RayprobeError(
            f"These columns of {table.path} have no values: {quoted(empty)}. To leave them out, "
            f"add :drop={empty[0]} to the path."
        )
    incomplete = np.flatnonzero(~np.isfinite(x.sum(1, np.float64)))
    if len(incomplete):
        first = [table.place(rows.numbers[row]) for row in incomplete[:3]]
        # The run counts those that it meets as unreadable, and judges by their share.
        reading.doubt(
            "skipped-rows",
            f"{len(incomplete):,} of {len(rows.labels):,} rows of {title} lack a finite value "
            f"for some feature, and are skipped. The first: {some(first)}.",
            "Fill them in, or add :drop=NAME to the path if the model does not take the column.",
            may_flatter=False,
        )
    if len(x) < _ROWS_FOR_A_PATTERN:
        return
    if np.count_nonzero(x[-1]) > 1 and np.allclose(x[:-1].sum(0, np.float64), x[-1], _ROUNDING, 0):
        text = f"The last row, {table.place(rows.numbers[-1])}, is the sum of the others."
        reading.doubt("totals", text, "Delete it if it holds totals.", may_flatter=False)
    columns = zip(table.names, x[:ROWS_JUDGED].T, strict=True)
    codes = [name for name, values in columns if _may_identify_rows(name, values)]
    if codes and reading.features == () and not model.feature_names:
        text = f"These features of {title} may only count or identify rows: {quoted(codes)}."
        reading.doubt("features", text, CHOOSE, may_flatter=False)


def _may_identify_rows(name: str, values: Array) -> bool:
    if not np.isfinite(values).all() or (values != values.round()).any():
        return False
    if (np.diff(values) == 1).all():
        return True
    never_repeat = len(np.unique(values)) == len(values) >= _ROWS_FOR_A_CODE
    return never_repeat and bool(_CODE_NAME.fullmatch(name))
