"""Translates between the model's classes and the columns of a possibly restricted network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.interfaces import Model, Split


@dataclass(frozen=True)
class Classes:
    """`kept[column]` is the model's class."""

    kept: Sequence[int]

    @cached_property
    def _columns(self) -> dict[int, int]:
        return {k: column for column, k in enumerate(self.kept)}

    def column(self, label: int) -> int:
        """-1 for no label, or for a class that the restriction leaves out."""
        return self._columns.get(label, -1)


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
    for labels in (split.labels for split in splits if split and split.labels is not None):
        if len(labels) and not -1 <= int(labels.min()) <= int(labels.max()) < count:
            raise RayprobeError(
                f"The labels run from {int(labels.min())} to {int(labels.max())}, but the model's "
                f"classes run from 0 to {count - 1}."
            )
