"""Turns whatever the user gives as data into splits."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from rayprobe.common.doubts import Doubt
from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.data.datasets import as_labels, split_of
from rayprobe.plugging import choices, registry
from rayprobe.plugging.interfaces import Data, Model, Split
from rayprobe.rays.inputs import as_batch

_Table = Tensor | np.ndarray | pd.DataFrame

_MAX_CLASS_MAP_BYTES = 16 * 2**20
_NO_FEATURE = re.compile(
    r"unnamed: \d+|index|level_0|label|class|target|split|(.*[ _.])?id|(?-i:.*[a-z]I[Dd])"
    r"|(client|customer|patient|sample|subject|user)id|(row|s|sl|sr|serial)[ _.]*(no|number)\.?",
    re.IGNORECASE,
)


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
            nearest = get_close_matches(str(value), known, 1)
            raise RayprobeError(
                f"The class map sends {key!r} to {value!r}, which is neither an index nor a class "
                "name of the model." + (f" Did you mean {nearest[0]!r}?" if nearest else "")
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
        source = _read_path(*_path_and_options(os.fspath(source)), model)
    data = source if isinstance(source, Data) else _from_python(source, model)
    if not data.analysed.size:
        raise RayprobeError("The data holds no inputs.")
    return data


def name_of_source(source: str | os.PathLike[str]) -> str:
    path, _ = _path_and_options(os.fspath(source))
    return path.resolve().name


def _path_and_options(text: str) -> tuple[Path, dict[str, Any]]:
    """Reads `path:key=value,…`. A name may hold colons, so the longest path that exists wins."""
    text = os.path.expanduser(text)
    ends = [len(text), *(found.start() for found in reversed([*re.finditer(":", text)]))]
    for end in ends:
        if os.path.exists(text[:end] or text or "."):
            return Path(text[:end]), choices.parse(text[end + 1 :])
    missing = re.sub(r":[\w-]+=.*", "", text) or text
    raise RayprobeError(f"There is no file or folder {missing}.")


def _read_path(path: Path, given: Mapping[str, Any], model: Model) -> Data:
    # A third party's reader is asked first: it may know more about a folder that holds pictures.
    names = sorted(
        registry.names("reader"),
        key=lambda name: registry.provider("reader", name).distribution == "rayprobe",
    )
    refusals = []
    offered = {}
    for name in names:
        reader = registry.load("reader", name)
        offered[name] = choices.accepted_options(reader)
        if not given.keys() <= offered[name].keys():
            continue
        try:
            reader = choices.configure(f"reader {name!r}", reader, given) if given else reader
        except RayprobeError as error:  # Another reader may mean something else by the option.
            refusals.append(error)
            continue
        if (data := reader(path, model)) is not None:
            return data
    if refusals:
        raise refusals[-1]
    if not given:
        raise RayprobeError(
            f"No reader finds data in {path}. Unpack it if it is an archive, and save a table as "
            f"CSV or Parquet and arrays as .npz. The readers are: {', '.join(names)}."
        )
    known = {key for keys in offered.values() for key in keys}
    if unknown := [key for key in given if key not in known]:
        raise RayprobeError(f"Data has no option {unknown[0]!r}. {suggest(unknown[0], known)}")
    listing = "; ".join(f"{name}: {', '.join(keys) or 'none'}" for name, keys in offered.items())
    raise RayprobeError(
        f"No reader that takes {' and '.join(map(repr, given))} finds data in {path}. "
        f"The options of each reader are: {listing}."
    )


def _from_python(source: Any, model: Model) -> Data:
    paired = isinstance(source, tuple | list) and len(source) == 2
    frame = source[0] if paired else source
    if not isinstance(frame, pd.DataFrame) or (paired and not _is_inputs_and_labels(*source)):
        return Data(_as_split(source, model))
    split = _as_split((_frame_values(frame), source[1] if paired else None), model)
    if isinstance(frame.columns, pd.RangeIndex):
        return Data(split)
    names = [str(name) for name in frame.columns]
    doubts = []
    doubtful = ", ".join(repr(name) for name in names if _NO_FEATURE.fullmatch(name))
    if doubtful and model.feature_names is None:
        doubts.append(
            Doubt(
                "features",
                f"Every column of the DataFrame is taken as a feature, including {doubtful}.",
                "Drop those that are not, and give labels as (features, labels). If all are, say "
                'so with accept="features".',
            )
        )
    return Data(replace(split, feature_names=names), doubts=doubts)


def _frame_values(frame: pd.DataFrame) -> np.ndarray:
    kinds = frame.dtypes.items()
    if others := [repr(name) for name, kind in kinds if not _holds_numbers(kind)]:
        raise RayprobeError(
            f"These columns of the DataFrame are not numbers: {', '.join(others)}. Drop or encode "
            "them, and give labels as (features, labels)."
        )
    values = frame.to_numpy()
    # Booleans beside numbers, and pandas' nullable types, come as objects.
    return frame.to_numpy(np.float64, na_value=np.nan) if values.dtype == object else values


def _holds_numbers(kind: Any) -> bool:
    stored = kind.categories.dtype if isinstance(kind, pd.CategoricalDtype) else kind
    return pd.api.types.is_numeric_dtype(stored)


def _as_split(source: Any, model: Model) -> Split:
    if isinstance(source, Split):
        return source
    if isinstance(source, _Table):
        return Split.of(as_batch(source, "x"))
    if isinstance(source, tuple | list) and len(source) == 2 and _is_inputs_and_labels(*source):
        labels = None if source[1] is None else as_labels(source[1], model)
        return Split.of(as_batch(source[0], "x"), labels)
    return split_of(source, model)


def _is_inputs_and_labels(x: Any, y: Any) -> bool:
    return isinstance(x, _Table) and getattr(y, "shape", None) != x.shape
