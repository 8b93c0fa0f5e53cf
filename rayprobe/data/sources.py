"""Turns whatever the user gives as data into splits."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, IterableDataset

from rayprobe import registry
from rayprobe.errors import RayprobeError, describe, suggest
from rayprobe.interfaces import Data, Model, Split, digest
from rayprobe.rays.inputs import as_batch, as_tensor

_Table = Tensor | np.ndarray | pd.DataFrame

_MAX_ITERATED_BYTES = 2 * 2**30
_MAX_CLASS_MAP_BYTES = 16 * 2**20


def with_class_map(
    model: Model, class_map: str | os.PathLike[str] | Mapping[str, int | str] | None
) -> Model:
    if class_map is None:
        return model
    entries = class_map if isinstance(class_map, Mapping) else _read_class_map(Path(class_map))
    names = {name: index for index, name in enumerate(model.class_names or ())}
    known = {**model.class_aliases, **names}
    aliases = dict(model.class_aliases)
    for key, value in entries.items():
        index = known.get(value, value) if isinstance(value, str) else value
        if isinstance(index, bool) or not str(index).isdecimal():
            nearest = suggest(str(value), known).partition(" Choose from")[0] if known else ""
            raise RayprobeError(
                f"The class map sends {key!r} to {value!r}, which is neither an index nor a class "
                f"name of the model. {nearest if nearest.startswith('Did') else ''}".strip()
            )
        aliases[str(key)] = int(index)
    return replace(model, class_aliases=aliases)


def _read_class_map(path: Path) -> Mapping[str, Any]:
    try:
        if path.stat().st_size > _MAX_CLASS_MAP_BYTES:
            raise ValueError(f"it is larger than {_MAX_CLASS_MAP_BYTES >> 20} MiB")
        entries = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RayprobeError(f"The class map {path} is not readable as JSON: {error}") from error
    if not isinstance(entries, dict):
        raise RayprobeError(f'The class map {path} must be a JSON object, such as {{"cat": 3}}.')
    return entries


def as_data(source: Any, model: Model) -> Data:
    if source is None:
        if model.data is None:
            raise RayprobeError(f"{model.name} has no data of its own. Give some with --data.")
        source = model.data()
    if isinstance(source, str | os.PathLike):
        source = _read_path(Path(source).expanduser(), model)
    data = source if isinstance(source, Data) else Data(_as_split(source, model))
    if not data.analysed.size:
        raise RayprobeError("The data holds no inputs.")
    return data


def _read_path(path: Path, model: Model) -> Data:
    if not path.exists():
        raise RayprobeError(f"There is no file or folder {path}.")
    # A third party's reader is asked first: it may know more about a folder that holds pictures.
    readers = sorted(
        registry.names("reader"),
        key=lambda name: registry.provider("reader", name).distribution == "rayprobe",
    )
    for name in readers:
        if (data := registry.load("reader", name)(path, model)) is not None:
            return data
    raise RayprobeError(f"No reader finds data in {path}. The readers are: {', '.join(readers)}.")


def _as_split(source: Any, model: Model) -> Split:
    if isinstance(source, Split):
        return source
    if isinstance(source, _Table):
        return Split.of(as_batch(source, "x"))
    if isinstance(source, tuple | list) and len(source) == 2 and _is_inputs_and_labels(*source):
        return Split.of(as_batch(source[0], "x"), None if source[1] is None else _labels(source[1]))
    if isinstance(source, DataLoader):
        source = _loaded_by(source)
    if isinstance(source, IterableDataset):
        source = _collected(source, model)
    if not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise RayprobeError(
            "Data must be a path, a tensor, (inputs, labels) or a Dataset, not "
            f"{type(source).__name__}."
        )
    return _dataset_split(source, model)


def _loaded_by(loader: DataLoader[Any]) -> Any:
    """The inputs that a loader covers, in the order of its Dataset."""
    if isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    sampler = getattr(loader.batch_sampler or loader, "sampler", None)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        return torch_data.Subset(loader.dataset, sorted(map(int, sampler.indices)))
    if not isinstance(sampler, torch_data.SequentialSampler | torch_data.RandomSampler):
        raise RayprobeError("The DataLoader has a sampler of its own. Give a Dataset or a Subset.")
    return loader.dataset


def _is_inputs_and_labels(x: Any, y: Any) -> bool:
    return isinstance(x, _Table) and getattr(y, "shape", None) != x.shape


def _labels(values: Any) -> Tensor:
    labels = as_tensor(values, "The labels").cpu()
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.is_floating_point() and not (labels == labels.round()).all():
        raise RayprobeError("Labels must be whole class indices, with -1 for none.")
    return labels.long()


def _parts(item: Any, model: Model) -> tuple[Tensor, int]:
    x, label = (*item, None)[:2] if isinstance(item, tuple | list) else (item, None)
    if isinstance(x, Image):
        if model.prepare_image is None:
            raise RayprobeError("The Dataset gives PIL images. Give it a transform to tensors.")
        x = model.prepare_image(x if x.mode == "L" else x.convert("RGB"))
    x = as_batch(as_tensor(x, "Each input of a Dataset")[None], "x")[0]
    return x, -1 if label is None else int(_labels(label))


def _collected(source: IterableDataset[Any], model: Model) -> list[tuple[Tensor, int]]:
    items, size = [], 0
    for item in source:
        items.append(_parts(item, model))
        size += items[-1][0].nbytes
        if size > _MAX_ITERATED_BYTES:
            raise RayprobeError(
                f"An IterableDataset is held in memory, up to {_MAX_ITERATED_BYTES >> 30} GiB. "
                "Give a Dataset that can be indexed."
            )
    return items


def _dataset_split(source: Any, model: Model) -> Split:
    """One pass finds the labels and the fingerprint; no input is kept."""
    labels, fingerprint, errors = [], "", []
    for index in range(len(source)):
        try:
            x, label = _parts(source[index], model)
        except Exception as error:  # It fails again when it is analysed, and is named then.
            x, label = torch.empty(0), -1
            errors.append(describe(error))
        labels.append(label)
        fingerprint = digest(fingerprint, x, label)
    if errors and len(errors) == len(labels):
        raise RayprobeError(f"No item of the Dataset can be read: {errors[0]}")
    known = torch.tensor(labels) if max(labels, default=-1) >= 0 else None
    return Split(len(labels), lambda index: _parts(source[index], model)[0], fingerprint, known)
