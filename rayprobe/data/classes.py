"""Translates between the model's classes and the columns of a possibly restricted network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Model, Split

NO_LABEL = -1


@dataclass(frozen=True)
class Classes:
    """The classes that a run keeps. `kept[column]` is the model's own index of one."""

    kept: Sequence[int]

    @cached_property
    def _columns(self) -> dict[int, int]:
        return {k: column for column, k in enumerate(self.kept)}

    def column(self, label: int) -> int:
        """-1 for no label, or for a class that the restriction leaves out."""
        return self._columns.get(label, NO_LABEL)


def classes_of(split: Split) -> list[int]:
    """What `restrict_classes` keeps."""
    labels = torch.empty(0) if split.labels is None else split.labels
    present = labels[labels >= 0].unique().tolist()
    if len(present) < 2:
        raise RayprobeError("--restrict-classes needs data with labels from at least two classes.")
    return present


def check_classes(model: Model, count: int, splits: Sequence[Split | None]) -> None:
    if model.class_names is not None and len(model.class_names) != count:
        raise RayprobeError(
            f"The model has {count} classes, but {len(model.class_names)} class names."
        )
    for split in splits:
        if split is not None and split.labels is not None and len(split.labels):
            _check_labels(split.labels.unique().tolist(), count)


def _check_labels(present: list[int], count: int) -> None:
    if present[0] < NO_LABEL or present[-1] >= count:
        raise RayprobeError(
            f"The labels run from {present[0]} to {present[-1]}, but the model's classes run from "
            f"0 to {count - 1}."
        )
    if count == 2 and present == [-1, 1]:
        raise RayprobeError(
            "The labels are -1 and 1, but the model's classes are 0 and 1, and -1 stands for no "
            "label. If -1 is a class, write it as 0; for a table in a file, a --class-map that "
            'holds {"-1": 0} does that. If those inputs have no label, leave them out.'
        )
