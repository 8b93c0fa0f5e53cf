"""Streams the lines of a table in a text file, as spreadsheets and scripts save it."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from rayprobe import RayprobeError

MAX_BYTES = 2 * 2**30
LINES_BEFORE_HEADER = 20

_HEAD_LINES = 200
_LONGEST_LINE = 64 * 2**20  # A small packed file may hold gigabytes without a line end.
# By preference: decimal commas split evenly too, but a semicolon is seldom there by chance.
_DELIMITERS = "\t;,|"
_SPACE = " "
_CSV_SUFFIXES = (".csv", ".tsv")
_TEXT_SUFFIXES = (".txt", ".data", ".dat", ".tab")
_PACKED = re.compile(r"\.(gz|bz2|xz|zip)$", re.IGNORECASE)
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_REMARK = re.compile(r"# |```|sep=")


class Line(NamedTuple):
    number: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """A table in a text file. `head` holds its first lines, by which the layout is judged."""

    path: Path
    delimiter: str
    head: list[Line]

    def lines_after(self, number: int, most_bytes: int | None = None) -> Iterator[Line]:
        for line in _lines(self.path, self.delimiter, most_bytes):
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
    return _suffix(name) in (*_CSV_SUFFIXES, *_TEXT_SUFFIXES)


def is_csv(name: str) -> bool:
    """Whether a file that the user did not name is a table. A README.txt is not."""
    return _suffix(name) in _CSV_SUFFIXES


def table_stem(path: Path) -> str:
    """`labels`, for `labels.csv` and for `labels.csv.gz`."""
    return Path(_PACKED.sub("", path.name)).stem


def _suffix(name: str) -> str:
    return os.path.splitext(_PACKED.sub("", name))[1].lower()


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES and path.is_file():
        raise RayprobeError(
            f"{path} is a workbook, which rayprobe does not read. Save the sheet as 'CSV UTF-8', "
            "and give that file."
        )


def open_sheet(path: Path) -> Sheet:
    sheets = []
    failures = []
    for delimiter in _DELIMITERS if is_csv(path.name) else _DELIMITERS + _SPACE:
        try:
            sheets.append(Sheet(path, delimiter, [*islice(_lines(path, delimiter), _HEAD_LINES)]))
        except RayprobeError as error:  # A wide line is one overlong cell to a wrong delimiter.
            failures.append(error)
    if failures and not any(map(_evenness, sheets)):
        raise failures[-1]
    sheet = max(sheets, key=_evenness)
    if not sheet.head:
        raise RayprobeError(f"{path} is empty.")
    return sheet


def _evenness(sheet: Sheet) -> float:
    """How many lines split into the same number of cells."""
    widths = Counter(len(line.cells) for line in sheet.head if len(line.cells) > 1)
    most = max(widths.values(), default=0)
    # Titles and dates hold spaces too, so a space has to win clearly.
    return most / 2 if sheet.delimiter == _SPACE else most


def _lines(path: Path, delimiter: str, most_bytes: int | None = None) -> Iterator[Line]:
    end = 0
    text = _text_lines(path, most_bytes or MAX_BYTES)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            line = Line(end + 1, [cell.strip() for cell in raw])
            end = reader.line_num
            if end > line.number:
                _require_closed_quotes(line, delimiter, path)
            if delimiter == _SPACE and line.cells[:1] == ["#"]:  # NumPy's header is a comment.
                del line.cells[0]
            if any(line.cells[1:]) or (any(line.cells) and not _REMARK.match(line.cells[0])):
                yield line
    except csv.Error as error:
        raise RayprobeError(
            f"Cannot read line {end + 1} of {path}: {error}. Check its quotes."
        ) from error


def _unzip(path: Path, _mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.match("__MACOSX|.*/$", name)]
        if len(names) != 1:
            raise ValueError(f"it holds {names}")
        return archive.open(names[0])  # This keeps the file open until it is closed itself.


def _text_lines(path: Path, most_bytes: int) -> Iterator[str]:
    too_large = f"{path} is larger than the limit of {most_bytes >> 20:,} MiB."
    unpackers: dict[str, Callable[..., Any]]
    unpackers = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzip}
    size = 0
    try:
        if path.stat().st_size > most_bytes:
            raise RayprobeError(too_large)
        unpack = unpackers.get(path.suffix.lower(), open)
        with io.TextIOWrapper(unpack(path, "rb"), "utf-8-sig", newline="") as text:
            while line := text.readline(_LONGEST_LINE):
                size += len(line)
                if size > most_bytes:
                    raise RayprobeError(too_large)
                if len(line) == _LONGEST_LINE:
                    raise RayprobeError(
                        f"{path} has a line of more than {_LONGEST_LINE >> 20} MiB."
                    )
                yield line
    except RayprobeError:
        raise
    except UnicodeDecodeError as error:
        raise RayprobeError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except Exception as error:  # Each kind of compression has errors of its own.
        cause = getattr(error, "strerror", None) or f"{error}. Unpack it, and give the table itself"
        raise RayprobeError(f"Cannot read {path}: {cause}.") from error


def _require_closed_quotes(line: Line, delimiter: str, path: Path) -> None:
    """Refuses a line with a stray quote, which makes one cell of the rows below it."""
    continued = (part for cell in line.cells for part in cell.splitlines()[1:])
    if any(part.count(delimiter) >= max(len(line.cells) - 1, 1) for part in continued):
        raise RayprobeError(f"Line {line.number} of {path} opens a quote that it does not close.")
