"""Finds the line of a table of features that names its columns."""

import statistics
from collections.abc import Sequence

import numpy as np

from rayprobe import RayprobeError
from rayprobe_standard.readers.arrays import Array
from rayprobe_standard.readers.columns import LABEL_HEADERS, key
from rayprobe_standard.readers.numbers import looks_numeric, number
from rayprobe_standard.readers.reading import Name, Reading
from rayprobe_standard.readers.sheets import LINES_BEFORE_HEADER, Line, Sheet

# With fewer columns, or fewer rows to compare with, a row of data may look like a scale by chance.
_LEAST_COLUMNS = 3
_LEAST_EVEN_COLUMNS = 5
_LEAST_ROWS = 4


def find_header(sheet: Sheet, named: Sequence[Name], reading: Reading) -> Line | None:
    """The fullest line above the numbers, which passes over titles and names of groups."""
    start = _first_numbers(sheet)
    known = {*LABEL_HEADERS, "id", *(key(name) for name in named if not looks_numeric(str(name)))}

    def names_a_column(line: Line) -> bool:
        """Whether a line holds a known name of a column that does not recur below it.

        Columns may be called by numbers, such as wavelengths. A class's name recurs below.
        """
        below = [other.cells for other in sheet.head if other.number > line.number]
        return any(
            key(cell) in known and not any(cells[i : i + 1] == [cell] for cells in below)
            for i, cell in enumerate(line.cells)
        )

    def fullness(line: Line) -> tuple[int, bool]:
        return len({*line.cells} - {""}), names_a_column(line)

    candidates = [
        line
        for i, line in enumerate(sheet.head[: LINES_BEFORE_HEADER + 1])
        if i < start or names_a_column(line) or (i == 0 and _counts_columns(line.cells))
    ]
    best = max(candidates, key=fullness, default=None)
    below = sheet.head[start:]
    if not below or below[0] in candidates:
        return best
    if best is not None and _filled(best) > _filled(below[0]) / 2:  # It is more than a title.
        return best
    if not _is_a_scale(below[0], below[1:]):
        return best
    reading.doubt(
        "header",
        f"Line {below[0].number} of {sheet.path.name} holds numbers, but is unlike the rows below "
        "it, and is taken as the header.",
        "Add :header=true to the path, or :header=false if it is an input.",
        may_flatter=False,
    )
    return below[0]


def _filled(line: Line) -> int:
    return sum(map(bool, line.cells))


def _first_numbers(sheet: Sheet) -> int:
    """The place in the sheet's head of the first line with about as many numbers as most."""
    counts = [sum(map(looks_numeric, line.cells)) for line in sheet.head]
    usual = max(statistics.median_high(counts) / 2, 1)
    start = next((i for i, count in enumerate(counts) if count >= usual), len(counts))
    if LINES_BEFORE_HEADER + 1 < start < len(counts):
        raise RayprobeError(
            f"The numbers of {sheet.path} begin in line {sheet.head[start].number}, but at most "
            f"{LINES_BEFORE_HEADER} lines may stand above the header. Delete them."
        )
    return start


def _counts_columns(cells: Sequence[str]) -> bool:
    """Whether a line only numbers the columns.

    pandas calls columns without names 0, 1, 2, after an empty cell for the index.
    """
    names = cells[1:] if cells[0] == "" else cells
    return len(cells) > 2 and list(names) == [str(i) for i in range(len(names))]


def _is_a_scale(line: Line, below: Sequence[Line]) -> bool:
    """Whether a line's numbers run one way, as wavelengths and years do, and unlike the rest.

    They are unlike if they alone go in even steps, or if each is far from the values below it.
    """
    values = _values(line, len(line.cells))
    is_number = np.isfinite(values)
    values = values[is_number]
    if len(values) < _LEAST_COLUMNS or len(below) < _LEAST_ROWS:
        return False
    rows = np.array([_values(other, len(line.cells))[is_number] for other in below])
    steps = np.diff(values)
    if not (steps.min() > 0 or steps.max() < 0):
        return False
    if _has_even_steps(values) and not any(map(_has_even_steps, rows)):
        return True
    low = np.fmin.reduce(rows)
    high = np.fmax.reduce(rows)
    span = high - low
    return bool(((values < low - span) | (values > high + span)).all())


def _values(line: Line, width: int) -> Array:
    """The numbers of a line, with NaN for any other cell."""
    cells = (line.cells + [""] * width)[:width]
    values = np.array([number(cell.replace(",", "."), "point") for cell in cells], float)
    return np.where(np.isfinite(values), values, np.nan)


def _has_even_steps(values: Array) -> bool:
    steps = np.diff(values)
    return len(values) >= _LEAST_EVEN_COLUMNS and steps[0] != 0 and np.allclose(steps, steps[0])


def column_names(top: Line | None, body: Sequence[Line]) -> list[str]:
    """The columns' names, without the empty columns that a spreadsheet adds on the right."""
    lines = [top, *body] if top else body[:1]
    width = max(i + 1 for line in lines for i, cell in enumerate(line.cells) if cell)
    if top is None:
        return [str(i + 1) for i in range(width)]
    # NumPy writes its header as a comment.
    return [top.cells[0].removeprefix("# "), *top.cells[1:width]]
