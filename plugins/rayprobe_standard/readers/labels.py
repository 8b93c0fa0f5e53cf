"""Keeps labels under an unknown name from being ignored, which would read as 100% accuracy."""

import re
from collections.abc import Sequence

from rayprobe import Model, RayprobeError
from rayprobe_standard.readers.classes import TRUTH, as_index, some
from rayprobe_standard.readers.numbers import is_missing, looks_numeric
from rayprobe_standard.readers.pictures import is_picture

_FEW_CLASSES = 20  # As in CIFAR-100's coarse labels. In a short table, so few need not repeat.
_WRITTEN_DATE = re.compile(r"\d+([-/.])\w+\1\d+.*")


def could_be_labels(cells: Sequence[str | None], model: Model) -> bool:
    """Whether a column holds few distinct whole numbers or texts."""
    values = {cell for cell in cells if cell and not is_missing(cell)}
    most = len(model.class_names) if model.class_names else len(cells) // 2
    return 0 < len(values) <= max(most, _FEW_CLASSES) and all(map(_could_be_a_class, values))


def _could_be_a_class(cell: str) -> bool:
    if looks_numeric(cell):
        return as_index(cell) is not None or cell.lower() in TRUTH
    return not is_picture(cell) and not _WRITTEN_DATE.fullmatch(cell)


def refuse_unrecognised(candidates: Sequence[str], title: str) -> None:
    if candidates:
        raise RayprobeError(
            f"No labels are recognised for {title}, but {some([*map(repr, candidates)], 12)} could "
            "hold them. Add :label=NAME to the path, or :label=none if it has none."
        )
