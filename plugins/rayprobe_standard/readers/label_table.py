"""Reads a CSV file of pictures and their labels."""

import math
from typing import NamedTuple

from torch import nn

from rayprobe import Model, RayprobeError
from rayprobe_standard.readers import columns
from rayprobe_standard.readers.columns import LABEL_HEADERS, WEAK_LABEL_HEADERS, key
from rayprobe_standard.readers.numbers import looks_numeric
from rayprobe_standard.readers.pictures import is_picture, takes_pictures
from rayprobe_standard.readers.reading import AUTO, Name
from rayprobe_standard.readers.sheets import LINES_BEFORE_HEADER, Sheet

MAX_BYTES = 256 * 2**20
# By preference, for a table that has several.
_FILE_HEADERS = (
    *("path", "filepath", "imagepath", "file", "filename", "fname", "imagefile", "imagename"),
    *("image", "img", "imageid", "name", "id"),
)


class Row(NamedTuple):
    line: int
    file: str
    label: str | None
    split: str


class _Layout(NamedTuple):
    header_line: int  # 0 if there is no header.
    width: int
    file: int
    label: int | None
    split: int | None


def lists_pictures(sheet: Sheet, model: Model, label: Name | None) -> bool:
    """Tells a labels table from a table of features, which may have ids and labels too."""
    names_pictures = any(is_picture(cell) for line in sheet.head for cell in line.cells)
    numbers = max(sum(map(looks_numeric, line.cells)) for line in sheet.head)
    if model.feature_names or (model.input_shape and numbers >= math.prod(model.input_shape)):
        return False
    if names_pictures or not takes_pictures(model):
        return names_pictures
    layout = _find_layout(sheet, AUTO, label)
    if layout is None:
        return False
    convolves = any(isinstance(layer, nn.Conv2d) for layer in model.module.modules())
    if model.input_shape or model.prepare_image or convolves:
        return True
    return sheet.head[-1].number > layout.header_line and not any(
        looks_numeric(cell) and column not in (layout.file, layout.label, layout.split)
        for line in sheet.head
        if line.number > layout.header_line
        for column, cell in enumerate(line.cells)
    )


def read_rows(sheet: Sheet, model: Model, file: Name, label: Name | None) -> list[Row]:
    layout = _find_layout(sheet, file, label)
    if layout is None and label == AUTO and (layout := _find_layout(sheet, file, None)):
        header = next(line.cells for line in sheet.head if line.number == layout.header_line)
        lines = sheet.lines_after(layout.header_line, MAX_BYTES)
        body = [sheet.fitted(line, layout.width, 0) for line in lines]
        by_column = [[cells[i] for cells in body] for i in range(layout.width)]
        columns.require_no_labels(header, by_column, [layout.file], model, sheet.path.name)
    if layout is None:
        wanted = ["file" if file == AUTO else file, "label" if label == AUTO else label]
        raise RayprobeError(
            f"{sheet.path} needs a header with the columns "
            f"{' and '.join(repr(name) for name in wanted if name is not None)}, separated by a "
            f"comma, semicolon or tab. It begins {sheet.delimiter.join(sheet.head[0].cells)[:60]!r}"
            ". For other names, add :file=NAME,label=NAME to the path."
        )
    rows = []
    for line in sheet.lines_after(layout.header_line, MAX_BYTES):
        cells = sheet.fitted(line, layout.width, 0)
        name, text, split = ("" if column is None else cells[column] for column in layout[2:])
        if name:
            rows.append(Row(line.number, name, text or None, split))
    if rows and layout.label is not None and not any(row.label for row in rows):
        raise RayprobeError(f"The label column of {sheet.path} is empty.")
    return rows


def _find_layout(sheet: Sheet, file: Name, label: Name | None) -> _Layout | None:
    file_keys = _FILE_HEADERS if file == AUTO else [key(file)]
    label_keys = (*LABEL_HEADERS, *WEAK_LABEL_HEADERS) if label == AUTO else [key(str(label))]
    for number, cells in sheet.head[: LINES_BEFORE_HEADER + 1]:
        keys = [key(cell) for cell in cells]
        files = [keys.index(name) for name in file_keys if name in keys]
        labels = [keys.index(name) for name in label_keys if name in keys]
        if files and (labels or label is None):
            label_at = None if label is None else labels[0]
            return _Layout(number, len(cells), files[0], label_at, columns.split_column(cells))
    cells = sheet.head[0].cells
    if len(cells) == 2 and is_picture(cells[0]) and file == AUTO and label in (AUTO, None):
        return _Layout(0, 2, 0, None if label is None else 1, None)
    return None
