"""Reads numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

from rayprobe import RayprobeError

Mark = Literal["point", "comma"]

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_WORDS = {"true": 1.0, "false": 0.0, **dict.fromkeys(_MISSING, math.nan)}
_SIGNS: dict[Mark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\1\d{{3}})*([{own}]\d*)?")
    for mark, (own, other) in _SIGNS.items()
}
# Wider than what is read, so that a column of "12%" or "(3.5)" is refused and not left out.
_NUMERIC = re.compile(r"\W*\d[\d.,'’\s]*(e[-+]?\d+)?\W*|true|false", re.IGNORECASE)
_DOTTED_DATE = re.compile(r"\d+\.\d\d?\.\d+.*")


def looks_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell)) and not _DOTTED_DATE.fullmatch(cell)


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def number(cell: str, mark: Mark) -> float | None:
    """The number in a cell, read with the decimal mark `mark`.

    It is NaN for a missing value, and None for anything that is not such a number.
    """
    own, other = _SIGNS[mark]
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if other not in text and "_" not in text:
        with suppress(ValueError):
            return float(text.replace(own, "."))
    return _WORDS.get(text.lower())


def numbers(cells: Sequence[str], mark: Mark) -> list[float | None]:
    own, other = _SIGNS[mark]
    joined = "\0".join(cells)
    if other not in joined and "_" not in joined:  # Nearly every row, at ten times the speed.
        with suppress(ValueError):
            plain = cells if mark == "point" else joined.replace(own, ".").split("\0")
            return [float(text) for _, text in zip(cells, plain, strict=True)]
    return [number(cell, mark) for cell in cells]


def has_doubtful_thousands(cell: str, mark: Mark) -> bool:
    """Whether what `mark` makes a separator could be the decimal mark, as in 1,234 and 1.234."""
    return _SIGNS[mark][1] in cell and all(number(cell, one) is not None for one in _SIGNS)


def find_mark(rows: Iterable[tuple[int, Sequence[str]]], delimiter: str, title: str) -> Mark:
    """The table's decimal mark, as told by the first number that can be read in only one way."""
    doubt = None
    for line, cells in rows:
        for cell in cells:
            if "." not in cell and "," not in cell:
                continue
            fitting = [mark for mark in _SIGNS if number(cell, mark) is not None]
            if len(fitting) == 1:
                return fitting[0]
            # Where commas separate the cells, a point is the format's own decimal mark.
            if fitting and doubt is None and (delimiter != "," or "," in cell):
                doubt = f"Line {line} of {title} has {cell!r}"
    if doubt:
        raise RayprobeError(
            f"{doubt}, and no number in the table shows whether that marks decimals or thousands. "
            "Add :decimal=point or :decimal=comma to the path."
        )
    return "point"
