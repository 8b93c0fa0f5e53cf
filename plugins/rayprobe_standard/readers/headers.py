"""Finds the line of a table of features that names its columns."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

from rayprobe import RayprobeError
from rayprobe_standard.readers.columns import LABEL_HEADERS, Name, key
from rayprobe_standard.readers.numbers import looks_numeric, number
from rayprobe_standard.readers.sheets import LINES_BEFORE_HEADER, Line, Sheet

# With fewer columns, or fewer rows to compare with, a row of data may look like a scale by chance.
_LEAST_COLUMNS = 3
_LEAST_EVEN_COLUMNS = 5
_LEAST_ROWS = 4


def find_header(sheet: Sheet, named: Sequence[Name], notes: list[str]) -> Line | None:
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
    notes.append(
        f"Line {below[0].number} of {sheet.path.name} holds numbers, but is unlike the rows below "
        "it, and is taken as the header. If it is an input, add :header=false to the path."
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
    values = _values(line)
    rows = [_values(other) for other in below]
    steps = [after - before for before, after in pairwise(values.values())]
    if len(values) < _LEAST_COLUMNS or len(rows) < _LEAST_ROWS:
        return False
    if not (min(steps) > 0 or max(steps) < 0):
        return False
    if _has_even_steps(values) and not any(map(_has_even_steps, rows)):
        return True
    return all(
        _is_far(value, [row[column] for row in rows if column in row])
        for column, value in values.items()
    )


def _values(line: Line) -> dict[int, float]:
    """The finite numbers of a line, by their column."""
    found = {}
    for column, cell in enumerate(line.cells):
        value = number(cell.replace(",", "."), "point")
        if value is not None and math.isfinite(value):
            found[column] = value
    return found


def _has_even_steps(values: dict[int, float]) -> bool:
    steps = [after - before for before, after in pairwise(values.values())]
    if len(values) < _LEAST_EVEN_COLUMNS or not steps[0]:
        return False
    return all(math.isclose(step, steps[0]) for step in steps)


def _is_far(value: float, others: Sequence[float]) -> bool:
    """Whether a value is farther from the others than they are from each other."""
    if not others:
        return False
    span = max(others) - min(others)
    return not min(others) - span <= value <= max(others) + span


def column_names(top: Line | None, body: Sequence[Line]) -> list[str]:
    """The columns' names, without the empty columns that a spreadsheet adds on the right."""
    lines = [top, *body] if top else body[:1]
    width = max(i + 1 for line in lines for i, cell in enumerate(line.cells) if cell)
    if top is None:
        return [str(i + 1) for i in range(width)]
    # NumPy writes its header as a comment.
    return [top.cells[0].removeprefix("# "), *top.cells[1:width]]
