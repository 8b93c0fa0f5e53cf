"""Reads a CSV file of pictures and their labels."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rayprobe import RayprobeError
from rayprobe_standard.readers.classes import fold, some
from rayprobe_standard.readers.pictures import is_picture

MAX_BYTES = 256 * 2**20
# Both by preference, for a table that has several.
_FILE_HEADERS = (
    *("path", "filepath", "imagepath", "file", "filename", "fname", "imagefile", "imagename"),
    *("image", "img", "imageid", "name", "id"),
)
_LABEL_HEADERS = (
    *("label", "labels", "class", "classname", "classid", "classindex", "target", "category", "y"),
)
_LINES_BEFORE_HEADER = 20


class Row(NamedTuple):
    line: int
    file: str
    label: str | None


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def read_rows(table: Path) -> list[Row]:
    try:
        if table.stat().st_size > MAX_BYTES:
            raise RayprobeError(f"{table} is larger than the limit of {MAX_BYTES >> 20} MiB.")
        text = table.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            if (rows := _parse(text, delimiter, table)) is not None:
                return rows
    except UnicodeDecodeError as error:
        raise RayprobeError(f"{table} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, csv.Error) as error:
        raise RayprobeError(f"Cannot read {table}: {error}.") from error
    raise RayprobeError(
        f"{table} needs a header with the columns 'file' and 'label', separated by a comma, "
        f"semicolon or tab. It begins {text.lstrip()[:60]!r}."
    )


def _parse(text: str, delimiter: str, table: Path) -> list[Row] | None:
    """The rows, or None if this delimiter does not reveal the two columns."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in reader:
        headers = [fold(cell).replace(" ", "") for cell in cells]
        files = [headers.index(name) for name in _FILE_HEADERS if name in headers]
        labels = [headers.index(name) for name in _LABEL_HEADERS if name in headers]
        if files and labels:
            file_column, label_column = files[0], labels[0]
            break
        if len(cells) == 2 and is_picture(cells[0].strip()) and reader.line_num == 1:
            file_column, label_column = 0, 1
            rows.append(Row(1, cells[0].strip(), cells[1].strip() or None))
            break
        if reader.line_num > _LINES_BEFORE_HEADER:
            return None
    else:
        return None
    width = len(cells)
    for cells in reader:
        cells = [cell.strip() for cell in cells] + [""] * width
        if any(cells[width:]) or "\n" in cells[file_column] + cells[label_column]:
            raise RayprobeError(
                f"Line {reader.line_num} of {table} does not split into {width} cells. "
                f"Check its quotes: a name that contains {delimiter!r} needs a pair."
            )
        if cells[file_column]:
            rows.append(Row(reader.line_num, cells[file_column], cells[label_column] or None))
    return rows


def match_rows(
    rows: Sequence[Row], pictures: Sequence[str], table: Path, notes: list[str]
) -> dict[str, str | None]:
    """The label of each picture that a row names, by its path, its file name or its stem."""
    exact = set(pictures)
    by_path, by_ending = defaultdict(list), defaultdict(list)
    for picture in pictures:
        parts = _parts(picture)
        by_path[parts].append(picture)
        for start in range(len(parts)):
            by_ending[parts[start:]].append(picture)
            by_ending[(*parts[start:-1], parts[-1].rpartition(".")[0])].append(picture)

    def candidates(name: str) -> list[str]:
        if name in exact:
            return [name]
        parts = _parts(name)
        # A table written elsewhere may have folders in front that are above the data here.
        shortened = (by_path.get(parts[start:]) for start in range(1, len(parts)))
        return by_path.get(parts) or by_ending.get(parts) or next(filter(None, shortened), [])

    labels: dict[str, str | None] = {}
    absent = []
    for row in rows:
        found = candidates(row.file)
        if len(found) > 1:
            raise RayprobeError(
                f"Line {row.line} of {table}: {row.file!r} could be {some(found)}. Give its path."
            )
        if not found:
            absent.append(f"{row.file!r} (line {row.line})")
        elif labels.setdefault(found[0], row.label) != row.label:
            raise RayprobeError(
                f"Line {row.line} of {table} labels {found[0]} {row.label!r}, but an earlier line "
                f"labels it {labels[found[0]]!r}."
            )
    if not labels:
        listing = f"It lists {some(absent)}." if absent else "It has no rows."
        raise RayprobeError(f"{table} names no picture in or below its folder. {listing}")
    if not any(labels.values()):
        raise RayprobeError(f"The label column of {table} is empty.")
    if absent:
        notes.append(f"Rows of {table.name} that name no picture are left out: {some(absent)}.")
    return labels


def _parts(path: str) -> tuple[str, ...]:
    folded = unicodedata.normalize("NFKC", path).casefold()
    return tuple(part for part in re.split(r"[\\/]", folded) if part not in ("", "."))
