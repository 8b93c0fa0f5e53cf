"""Reads a table in a text file, with one input in each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from rayprobe import Data, Model, RayprobeError
from rayprobe.zoo import folded
from rayprobe_standard.readers import columns, numbers
from rayprobe_standard.readers.columns import Columns
from rayprobe_standard.readers.features import CELLS_AT_ONCE, ROWS_JUDGED, Block, Table, table_data
from rayprobe_standard.readers.headers import column_names, find_header
from rayprobe_standard.readers.label_table import lists_pictures
from rayprobe_standard.readers.numbers import Mark, looks_numeric
from rayprobe_standard.readers.reading import AUTO, Name, Names, Reading
from rayprobe_standard.readers.sheets import Line, Sheet, is_table, open_sheet, refuse_workbook

_TOTALS = ("total", "totals", "grand total", "sum")


def read(
    path: Path,
    model: Model,
    *,
    label: Name | None = AUTO,
    drop: Names = (),
    features: Names = (),
    split: Name | None = None,
    header: bool | None = None,
    decimal: Mark | None = None,
    white: float | None = None,
) -> Data | None:
    """A CSV or TSV table of features, with or without a label column."""
    refuse_workbook(path)
    if not (is_table(path.name) and path.is_file()):
        return None
    sheet = open_sheet(path)
    reading = Reading(label, split, white, drop, features)
    if drop == features == () and lists_pictures(sheet, model, label):
        return None
    named = [name for option in (label or (), drop, features) for name in columns.listed(option)]
    if header is None and model.feature_names and {*model.feature_names} <= {*sheet.head[0].cells}:
        header = True  # Even if the names are numbers.
    top = None
    if header is None:
        top = find_header(sheet, named, reading)
    elif header:
        top = find_header(sheet, named, Reading()) or sheet.head[0]
    body = [line for line in sheet.head if top is None or line.number > top.number]
    if not body:
        raise RayprobeError(f"{path} has a header but no rows of data.")
    if not any(looks_numeric(cell) for line in body for cell in line.cells):
        raise RayprobeError(
            f"{path} has no numbers in cells that a comma, semicolon or tab separates. Line "
            f"{body[0].number} begins {body[0].cells[0][:60]!r}. A table that lists pictures "
            "needs the columns 'file' and 'label'."
        )
    names = column_names(top, body)
    if top and features == () and names.count("") > max(len(names) / 2, 1):
        raise RayprobeError(
            f"Line {top.number} of {path} names few of the {len(names)} columns. If it is a "
            "title, delete it or put a header below it."
        )
    # Whoever gives the label's column by its number knows that there is no header.
    if top is None and header is None and label in (AUTO, None):
        reading.note(
            f"{path.name} has no header, so its columns are called 1 to {len(names)}. If line "
            f"{body[0].number} names them, add :header=true to the path."
        )
    rows = _Rows(sheet, names, top.number if top else 0, reading)
    by_column = list(zip(*(sheet.fitted(line, len(names), 0) for line in body), strict=True))
    text = {i for i, cells in enumerate(by_column) if _is_text(cells)}
    if top is None:  # There are no names to match.
        model = replace(model, feature_names=None)
    chosen = columns.assign(names, by_column, text, model, path.name, reading)
    table = Table(
        path,
        list(chosen.features.values()),
        rows.blocks(chosen, decimal),
        lambda number: f"{path.name} line {number}",
        label_column=None if chosen.label is None else names[chosen.label],
        has_header=top is not None,
    )
    return table_data(table, model, reading)


def _is_text(cells: Sequence[str]) -> bool:
    return not any(map(looks_numeric, cells)) and not all(map(numbers.is_missing, cells))


@dataclass(frozen=True)
class _Rows:
    sheet: Sheet
    header: Sequence[str]
    header_line: int
    reading: Reading

    def blocks(self, chosen: Columns, decimal: Mark | None) -> Iterator[Block]:
        picked = ((number, [cells[i] for i in chosen.features]) for number, cells in self._lines())
        mark = decimal or numbers.find_mark(picked, self.sheet.delimiter, str(self.sheet.path))
        if decimal is None:
            self._doubt_thousands(chosen, mark)
        lines = self._lines()
        while some := list(islice(lines, max(CELLS_AT_ONCE // len(self.header), 1))):
            values = []
            for line in some:
                cells = [line.cells[i] for i in chosen.features]
                values.append(numbers.numbers(cells, mark))
                if None in values[-1]:
                    raise self._no_number(line, [*chosen.features][values[-1].index(None)], mark)
            labels = [None if chosen.label is None else row[chosen.label] for _, row in some]
            splits = ["" if chosen.split is None else row[chosen.split] for _, row in some]
            yield Block(np.array(values), labels, splits, [line.number for line in some])

    def _lines(self) -> Iterator[Line]:
        """The table's rows, without a last row of totals.

        Each row is held back until the next is read, since only the last can hold totals.
        """
        width = len(self.header)
        held = None
        for line in self.sheet.lines_after(self.header_line):
            if held:
                yield held
            held = Line(line.number, self.sheet.fitted(line, width, width))
        if held and self._holds_totals(held):
            self.reading.note(
                f"Line {held.number} of {self.sheet.path.name} holds totals, and is left out."
            )
        elif held:
            yield held

    def _holds_totals(self, last: Line) -> bool:
        """A class may be called "total" too, but then it has other rows."""
        above = [line for line in self.sheet.head if self.header_line < line.number < last.number]
        marks = {cell for cell in last.cells if folded(cell).rstrip(":") in _TOTALS}
        return bool(marks.difference(*(line.cells for line in above)))

    def _doubt_thousands(self, chosen: Columns, mark: Mark) -> None:
        for line in islice(self._lines(), ROWS_JUDGED):
            for cell in (line.cells[i] for i in chosen.features):
                if numbers.has_doubtful_thousands(cell, mark):
                    text = f"{cell!r} in line {line.number} is read as thousands, not decimals."
                    remedy = f"If the table has a decimal {mark}, add :decimal={mark} to the path."
                    self.reading.doubt("decimal", text, remedy)
                    return

    def _no_number(self, line: Line, column: int, mark: Mark) -> RayprobeError:
        cell = line.cells[column]
        name = self.header[column]
        if numbers.number(cell, "comma" if mark == "point" else "point") is not None:
            advice = f"The table is read with a decimal {mark}. Write all its numbers in one way."
        elif not any(map(looks_numeric, line.cells)):
            advice = "Delete the line if it holds units, a remark or a second header."
        else:
            advice = (
                "Write it as a plain number such as -1234.5, empty the cell to skip the row, or "
                f"add :drop={name} to the path."
            )
        return RayprobeError(
            f"Line {line.number} of {self.sheet.path} has {cell[:40]!r} in column {name!r}, which "
            f"is not read as a number. {advice}"
        )
