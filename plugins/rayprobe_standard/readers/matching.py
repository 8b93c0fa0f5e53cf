"""Finds the picture that each row of a labels table means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from rayprobe import RayprobeError
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.label_table import Row
from rayprobe_standard.readers.reading import Reading
from rayprobe_standard.readers.sheets import table_stem
from rayprobe_standard.readers.splits import TRAINING, last_split, split_named

Parts = tuple[str, ...]


def match_rows(
    rows: Sequence[Row], pictures: Sequence[str], table: Path, reading: Reading
) -> dict[str, Row]:
    """The row of each picture that one names, by its path, its file name or its stem.

    A row's split tells apart pictures of one name in `train/` and `test/`. A row for another folder
    or split labels nothing here. Held-out rows may name pictures in `train/`, with a note, unless
    training rows name the same ones.
    """
    finder = _Finder(pictures, table, reading)
    matched: dict[str, Row] = {}
    carved: dict[str, Row] = {}
    absent = []
    for row in rows:
        found = finder.candidates(row.file)
        into = matched
        # Splits often number their pictures alike, so a bare name is looked up in its own.
        own = None if last_split(_parts(row.file)[:-1]) else _split_of(row, table)
        if own and found:
            fitting = [name for name in found if _may_be_of(finder.place(name), own)]
            if not fitting:  # A held-out split is often a share of the training folder.
                fitting = [name for name in found if finder.place(name) == TRAINING]
                into = carved
            found = fitting
        if len(found) > 1:
            raise RayprobeError(
                f"Line {row.line} of {table}: {row.file!r} could be {some(found)}. Give its path."
            )
        if not found:
            absent.append(row)
        elif into is matched:
            _require_agreement(matched.setdefault(found[0], row), row, found[0], table)
        else:
            carved.setdefault(found[0], row)
    if carved.keys() & matched.keys():  # Then they are namesakes, and not a share.
        absent += carved.values()
    elif carved:
        matched |= carved
        reading.note(f"Held-out rows of {table.name} label training pictures: {some([*carved])}.")
    listing = some([_describe(row) for row in absent])
    if not matched:
        listing = f"It lists {listing}." if absent else "It has no rows."
        raise RayprobeError(f"{table} names no picture in or below its folder. {listing}")
    # Rows of another split, or of the one for probes, take nothing from the figures.
    splits = {_split_of(row, table) for row in matched.values()}
    analysed = splits - {TRAINING} or splits
    left_out = f"Rows of {table.name} that name no picture here are left out: {listing}."
    if any(_split_of(row, table) in analysed for row in absent):
        reading.doubt_incomplete(left_out)
    elif absent:
        reading.note(left_out)
    return matched


def _may_be_of(place: str | None, split: str) -> bool:
    """`eval` is also what people call any held-out data."""
    both = (place, split)
    return place in (split, None) or ("eval" in both and TRAINING not in both)


def _split_of(row: Row, table: Path) -> str | None:
    return last_split(_parts(row.file)[:-1]) or split_named(row.split or table_stem(table))


def _describe(row: Row) -> str:
    return f"{row.file!r} (line {row.line}{f', split {row.split!r}' if row.split else ''})"


def _require_agreement(earlier: Row, row: Row, picture: str, table: Path) -> None:
    if earlier.label != row.label:
        raise RayprobeError(
            f"Line {row.line} of {table} labels {picture} {row.label!r}, but line {earlier.line} "
            f"labels it {earlier.label!r}."
        )
    if earlier.split != row.split and split_named(earlier.split) != split_named(row.split):
        raise RayprobeError(
            f"Line {row.line} of {table} puts {picture} in the split {row.split!r}, but line "
            f"{earlier.line} puts it in {earlier.split!r}."
        )


class _Finder:
    def __init__(self, pictures: Sequence[str], table: Path, reading: Reading) -> None:
        self.table = table
        self.reading = reading
        self.exact = set(pictures)
        self.folder = table.absolute().parent
        self.by_path: dict[Parts, list[str]] = defaultdict(list)
        self.by_ending: dict[Parts, list[str]] = defaultdict(list)
        for picture in pictures:
            parts = _parts(picture)
            self.by_path[parts].append(picture)
            for start in range(len(parts)):
                self.by_ending[parts[start:]].append(picture)
                self.by_ending[(*parts[start:-1], parts[-1].rpartition(".")[0])].append(picture)
        self.leads_here = cache(self._leads_here)

    def place(self, picture: str) -> str | None:
        """The split that a picture's folders put it in."""
        return last_split([self.folder.name, *picture.split("/")[:-1]])

    def candidates(self, name: str) -> list[str]:
        if name in self.exact:
            return [name]
        parts = _parts(name)
        if found := self.by_path.get(parts) or self.by_ending.get(parts):
            return found
        if whole := re.fullmatch(r"(\d+)[.,]0+", name):  # An id, from a column of floats.
            return self.candidates(whole[1])
        # A table written elsewhere may have folders in front that are above the data here.
        for start in range(1, len(parts)):
            if found := self.by_path.get(parts[start:]):
                return found if self.leads_here(parts[:start]) else []
        return []

    def _leads_here(self, front: Parts) -> bool:
        """Whether the folders in front of a row's file name can mean the table's folder."""
        here = _parts(str(self.folder))[-len(front) :]
        if front == here:
            return True
        # Only the innermost two, since a whole project may lie in a folder called test.
        theirs = last_split(front[-2:])
        ours = last_split(here[-2:])
        if theirs and ours:
            return theirs == ours
        beside = self.folder.parent / front[-1]
        if front[:-1] == here[:-1] and beside.is_dir():
            return False
        if theirs:
            self.reading.note(
                f"Rows of {self.table.name} for {'/'.join(front)}/ are taken to mean the pictures "
                f"in {self.folder.name}/."
            )
        return True


def _parts(path: str) -> Parts:
    folded = unicodedata.normalize("NFKC", path).casefold()
    return tuple(part for part in re.split(r"[\\/]", folded) if part not in ("", "."))
