"""Draws inputs from a split by the seed, and reads them in batches."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.faults import PassingFault, causes, stop_if_of_the_machine
from rayprobe.data.classes import NO_LABEL
from rayprobe.plugging.interfaces import Model, Split, digest

T = TypeVar("T")


def shuffled(split: Split, seed: int) -> list[int]:
    """Every draw is a prefix of this order, so a larger sample contains a smaller one."""
    # Unlike Generator, RandomState promises the same stream in every NumPy release.
    return (
        np.random.RandomState(int(digest(seed)[:15], 16) % 2**32).permutation(split.size).tolist()
    )


def far_half(split: Split, seed: int) -> list[int]:
    """The half of the shuffled order that a run reaches last, from its end."""
    order = shuffled(split, seed)
    return order[len(order) // 2 :][::-1]


def choose_samples(
    split: Split,
    default: int,
    seed: int,
    samples: int | str | None,
    per_class: int | None,
    indices: Sequence[int] | None,
) -> list[int]:
    """The inputs to analyse, in an order of which any first part is a fair sample of them."""
    order = shuffled(split, seed)
    if indices is not None:
        chosen = set(_checked_indices(indices, split.size))
        return [sample for sample in order if sample in chosen]
    if per_class is not None:
        return _of_each_class(split, order, per_class)
    if samples == "all":
        return order
    count = int(samples or default)
    if samples is not None and count > split.size:
        warn(
            f"{count:,} samples were asked for, but the data has {split.size:,}. All are analysed."
        )
    return order[:count]


def _of_each_class(split: Split, order: list[int], count: int) -> list[int]:
    """The first of every class, then the second of every class, and so on."""
    if split.labels is None:
        raise RayprobeError("--per-class needs labels, and the data has none. Use --samples.")
    labels = split.labels.tolist()
    seen: Counter[int] = Counter()
    rank_in_class = {}
    for sample in order:
        label = labels[sample]
        if label != NO_LABEL and seen[label] < count:
            rank_in_class[sample] = seen[label]
            seen[label] += 1
    return sorted(rank_in_class, key=rank_in_class.__getitem__)


def _checked_indices(indices: Sequence[int], size: int) -> list[int]:
    given = np.atleast_1d(indices.cpu() if isinstance(indices, Tensor) else indices)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise RayprobeError("Indices must be a list of whole numbers, and not a mask.")
    chosen = np.unique(given).tolist()
    if not chosen or chosen[0] < 0 or chosen[-1] >= size:
        wrong = [index for index in chosen if not 0 <= index < size][:5] or "none at all"
        raise RayprobeError(f"Indices must run from 0 to {size - 1}; got {wrong}.")
    return chosen


@dataclass
class Batch:
    """Inputs that have been read, with all that a worker needs to know about them.

    Attributes:
        x: One entry for each sample that is not in `unreadable`, in order.
        labels: The model's own class indices, -1 for none.
    """

    samples: list[int]
    x: Tensor
    labels: dict[int, int]
    paths: dict[int, str] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)

    @property
    def readable(self) -> list[int]:
        return [sample for sample in self.samples if sample not in self.unreadable]


class Reader:
    """Reads a split in batches. An input that cannot be read is named; a passing fault is raised.

    Attributes:
        example: An input, whose shape and precision all others get.
    """

    def __init__(self, split: Split, example: Tensor) -> None:
        self.split = split
        self.example = example
        self._once_read: int | None = None

    def read(self, samples: Sequence[int]) -> Batch:
        split = self.split
        inputs = {}
        unreadable = {}
        for sample in sorted(samples):  # Files are quickest to read from front to back.
            try:
                inputs[sample] = self._one(sample)
                self._once_read = sample
            except Exception as error:
                self._stop_unless_its_own(error)
                unreadable[sample] = describe(error)

        x = self.example.new_empty(0, *self.example.shape)
        if inputs:
            x = torch.stack([inputs[sample] for sample in samples if sample in inputs])
        labels = dict.fromkeys(samples, NO_LABEL)
        if split.labels is not None:
            labels = dict(zip(samples, split.labels[list(samples)].tolist(), strict=True))
        paths = {}
        if split.paths:
            paths = {sample: str(split.paths[sample]) for sample in samples}
        return Batch(list(samples), x, labels, paths, unreadable)

    def batches(self, samples: Sequence[int], size: int) -> Iterator[Batch]:
        return map(self.read, groups(samples, size))

    def _one(self, sample: int) -> Tensor:
        x = torch.as_tensor(self.split.read(sample)).detach().cpu()
        if x.shape != self.example.shape:
            raise RayprobeError(
                f"Its shape is {tuple(x.shape)}, but the first input's is "
                f"{tuple(self.example.shape)}."
            )
        return x.to(self.example.dtype)

    def _stop_unless_its_own(self, error: Exception) -> None:
        stop_if_of_the_machine(error)
        files = [
            cause.filename
            for cause in causes(error)
            if isinstance(cause, OSError) and cause.filename
        ]
        if any(not os.access(os.path.dirname(file) or ".", os.X_OK) for file in files):
            raise PassingFault.of(error) from error
        try:
            if self._once_read is not None:
                self._one(self._once_read)
        except Exception as also:
            raise PassingFault.of(also) from also


def groups(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def input_hash(x: Tensor) -> str:
    return digest(x.float())[:16]


def first_input(split: Split, model: Model) -> Tensor:
    """The first input that can be read, preferring a finite one."""
    found = None
    failure = ""
    for index in range(min(split.size, 100)):
        try:
            found = torch.as_tensor(split.read(index)).detach().cpu()
        except Exception as error:
            failure = failure or describe(error)
        if found is not None and found.isfinite().all():
            break
    if found is None:
        raise RayprobeError(f"None of the first inputs can be read: {failure}")
    if model.input_shape is not None and found.shape != tuple(model.input_shape):
        raise RayprobeError(
            f"{model.name} takes inputs of shape {tuple(model.input_shape)}, but the data's have "
            f"shape {tuple(found.shape)}."
        )
    return found if found.is_floating_point() else found.float()


def fixed_sample(split: Split, model: Model, samples: int | str, seed: int) -> Split:
    """Some inputs as they are now, so that a Dataset's augmentation changes them no more."""
    chosen = shuffled(split, seed)[: None if samples == "all" else int(samples)]
    batch = Reader(split, first_input(split, model)).read(sorted(chosen))
    if batch.unreadable:
        sample, reason = next(iter(batch.unreadable.items()))
        raise RayprobeError(f"Input {batch.paths.get(sample, sample)} cannot be read: {reason}")
    labels = None if split.labels is None else split.labels[batch.samples]
    return replace(Split.of(batch.x, labels), feature_names=split.feature_names)
