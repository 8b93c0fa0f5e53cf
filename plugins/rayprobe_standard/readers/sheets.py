"""Streams the lines of a CSV or TSV file, as spreadsheets and scripts save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rayprobe import RayprobeError

MAX_BYTES = 2 * 2**30
LINES_BEFORE_HEADER = 20

_HEAD_LINES = 200
# By preference: decimal commas split evenly too, but a semicolon is seldom there by chance.
_DELIMITERS = "\t;,"
_REMARK = re.compile(r"# |```|sep=")


class Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """A CSV or TSV file. `head` holds its first lines, by which the layout is judged."""

    path: Path
    delimiter: str
    head: list[Line]

    def lines_after(self, number: int) -> Iterator[Line]:
        for line in _lines(self.path, self.delimiter):
            if line.number > number:
                yield line

    def fitted(self, line: Line, width: int, least: int) -> list[str]:
        """A line's cells, padded or cut to `width`. The line itself must have at least `least`."""
        count = len(line.cells)
        if count < least or any(line.cells[width:]):
            raise RayprobeError(
                f"Line {line.number} of {self.path} has {count} cells, and does not split into the "
                f"table's {width}. It begins {line.cells[0][:40]!r}. Remove it if it is a remark. "
                f"A name or number that contains {self.delimiter!r} needs a pair of quotes."
            )
        return line.cells if count == width else (line.cells + [""] * width)[:width]


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def open_sheet(path: Path) -> Sheet:
    def evenness(sheet: Sheet) -> int:
        widths = Counter(len(line.cells) for line in sheet.head if len(line.cells) > 1)
        return max(widths.values(), default=0)

    sheets = []
    failures = []
    for delimiter in _DELIMITERS:
        try:
            sheets.append(Sheet(path, delimiter, [*islice(_lines(path, delimiter), _HEAD_LINES)]))
        except RayprobeError as error:  # A wide line is one overlong cell to a wrong delimiter.
            failures.append(error)
    if failures and not any(map(evenness, sheets)):
        raise failures[-1]
    sheet = max(sheets, key=evenness)
    if not sheet.head:
        raise RayprobeError(f"{path} is empty.")
    return sheet


def _lines(path: Path, delimiter: str) -> Iterator[Line]:
    end = 0
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RayprobeError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB.")
        with path.open(encoding="utf-8-sig") as text:
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            for raw in reader:
                line = Line(end + 1, [cell.strip() for cell in raw])
                end = reader.line_num
                if end > line.number:
                    _require_closed_quotes(line, delimiter, path)
                if any(line.cells[1:]) or (any(line.cells) and not _REMARK.match(line.cells[0])):
                    yield line
    except UnicodeDecodeError as error:
        raise RayprobeError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise RayprobeError(
            f"Cannot read line {end + 1} of {path}: {error}. Check its quotes."
        ) from error
    except OSError as error:
        raise RayprobeError(f"Cannot read {path}: {error.strerror}.") from error


def _require_closed_quotes(line: Line, delimiter: str, path: Path) -> None:
    """Refuses a line with a stray quote, which makes one cell of the rows below it."""
    continued = (part for cell in line.cells for part in cell.split("\n")[1:])
    if any(part.count(delimiter) >= max(len(line.cells) - 1, 1) for part in continued):
        raise RayprobeError(f"Line {line.number} of {path} opens a quote that it does not close.")
