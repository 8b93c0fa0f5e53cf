"""Reads torch's Datasets and DataLoaders, and labels in any form, as splits."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, IterableDataset

from rayprobe.common.errors import RayprobeError, describe, suggest
from rayprobe.plugging.interfaces import Model, Split, digest
from rayprobe.rays.inputs import as_batch
from rayprobe.rays.vectors import as_tensor

_MAX_ITERATED_BYTES = 2 * 2**30
_INPUT_KEYS = ("pixel_values", "image", "img", "x", "input", "inputs", "features")
_LABEL_KEYS = ("label", "labels", "y", "target")
_HOW_TO_SAY = "Give a Dataset, or a `collate_fn`, that returns just (input, label)."


class _Ambiguous(RayprobeError):
    """It holds for every item, so none is merely skipped."""


def as_labels(values: Any, model: Model) -> Tensor:
    """Class indices, from those or from the model's names for its classes."""
    if not isinstance(values, Tensor) and any(isinstance(one, str) for one in np.ravel(values)):
        values = [_class_called(name, model) for name in np.ravel(values).tolist()]
    labels = as_tensor(values, "The labels").cpu()
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.is_floating_point() and not (labels == labels.round()).all():
        raise RayprobeError("Labels must be whole class indices, with -1 for none.")
    return labels.long()


def _class_called(name: Any, model: Model) -> int:
    known = {str(own): k for k, own in enumerate(model.class_names or ())} | {**model.class_aliases}
    if str(name) not in known:
        raise RayprobeError(
            f"The label {name!r} is no class of the model. Give class indices, or a `class_map` "
            f"from each label to its index. {suggest(str(name), known) if known else ''}".strip()
        )
    return known[str(name)]


def split_of(source: Any, model: Model) -> Split:
    if isinstance(source, DataLoader):
        source = _loaded_by(source, model)
    if isinstance(source, IterableDataset):
        source = _collected(source, model)
    if not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise RayprobeError(
            "Data must be a path, a tensor, (inputs, labels) or a Dataset, not "
            f"{type(source).__name__}."
        )
    return _indexed(source, model)


def _loaded_by(loader: DataLoader[Any], model: Model) -> Any:
    """The inputs that iterating the loader gives, in the order of its Dataset."""
    is_plain = loader.collate_fn in (torch_data.default_collate, torch_data.default_convert)
    has_own_iteration = type(loader).__iter__ is not DataLoader.__iter__
    if has_own_iteration or (isinstance(loader.dataset, IterableDataset) and not is_plain):
        return _collected(_items_of(loader, model), model)
    dataset = _covered_by(loader)
    if is_plain:
        return dataset  # It is read an item at a time, and need not fit in memory.
    size = getattr(loader.batch_sampler, "batch_size", None)
    in_order = DataLoader(dataset, size, collate_fn=loader.collate_fn)
    return _collected(_items_of(in_order, model), model)


def _covered_by(loader: DataLoader[Any]) -> Any:
    if isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    sampler = getattr(loader.batch_sampler or loader, "sampler", None)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return torch_data.Subset(loader.dataset, sorted(map(int, sampler.indices)))
    if not isinstance(sampler, torch_data.SequentialSampler | torch_data.RandomSampler):
        raise RayprobeError("The DataLoader has a sampler of its own. Give a Dataset or a Subset.")
    return loader.dataset


def _items_of(loader: DataLoader[Any], model: Model) -> Iterator[tuple[Any, Any]]:
    for batch in loader:
        x, labels = _input_and_label(batch)
        if loader.batch_sampler is None:
            yield x, labels
        elif labels is None:
            yield from ((one, None) for one in x)
        else:
            yield from zip(x, as_labels(labels, model), strict=True)


def _input_and_label(item: Any) -> tuple[Any, Any]:
    """Of one item, or of a batch."""
    if isinstance(item, Mapping):
        inputs = [key for key in _INPUT_KEYS if key in item]
        labels = [key for key in _LABEL_KEYS if key in item]
        if not inputs or len(labels) > 1 or (not labels and len(item) > 1):
            keys = ", ".join(map(repr, item))
            raise _Ambiguous(f"Cannot tell the input and the label among {keys}. {_HOW_TO_SAY}")
        return item[inputs[0]], item[labels[0]] if labels else None
    if not isinstance(item, tuple | list):
        return item, None
    if len(item) > 2:
        raise _Ambiguous(
            f"Each item has {len(item)} parts, and any may be the label. {_HOW_TO_SAY}"
        )
    return item[0], item[1] if len(item) == 2 else None


def _parts(item: Any, model: Model) -> tuple[Tensor, int]:
    x, label = _input_and_label(item)
    if isinstance(x, Image):
        if model.prepare_image is None:
            raise RayprobeError("The Dataset gives PIL images. Give it a transform to tensors.")
        x = model.prepare_image(x if x.mode == "L" else x.convert("RGB"))
    x = as_batch(as_tensor(x, "Each input of a Dataset")[None], "x")[0]
    return x, -1 if label is None else int(as_labels(label, model))


def _collected(source: Iterable[Any], model: Model) -> list[tuple[Tensor, int]]:
    items = []
    size = 0
    for item in source:
        items.append(_parts(item, model))
        size += items[-1][0].nbytes
        if size > _MAX_ITERATED_BYTES:
            raise RayprobeError(
                "An IterableDataset, or a loader with a `collate_fn`, is held in memory, up to "
                f"{_MAX_ITERATED_BYTES >> 30} GiB. Give a Dataset that can be indexed, or a Subset."
            )
    return items


def _indexed(source: Any, model: Model) -> Split:
    """One pass finds the labels and the fingerprint; no input is kept."""
    labels = []
    fingerprint = ""
    errors = []
    for index in range(len(source)):
        try:
            x, label = _parts(source[index], model)
        except _Ambiguous:
            raise
        except Exception as error:  # It fails again when it is analysed, and is named then.
            x = torch.empty(0)
            label = -1
            errors.append(describe(error))
        labels.append(label)
        fingerprint = digest(fingerprint, x, label)
    if errors and len(errors) == len(labels):
        raise RayprobeError(f"No item of the Dataset can be read: {errors[0]}")
    known = torch.tensor(labels) if max(labels, default=-1) >= 0 else None
    return Split(len(labels), lambda index: _parts(source[index], model)[0], fingerprint, known)
