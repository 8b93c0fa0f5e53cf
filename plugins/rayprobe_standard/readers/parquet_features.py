"""Reads Parquet files with one input in each row, and a feature in each column."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rayprobe import Data, Model, RayprobeError
from rayprobe_standard.readers import columns
from rayprobe_standard.readers.arrays import Array
from rayprobe_standard.readers.columns import Name, Names
from rayprobe_standard.readers.features import CELLS_AT_ONCE, Block, Table, table_data
from rayprobe_standard.readers.shards import Shard, shared_class_names, texts
from rayprobe_standard.readers.splits import TRAINING

_LEAST_ROWS_AT_ONCE = 512  # Each batch costs a call for every column.


def read(
    path: Path,
    parts: Sequence[Sequence[Shard]],
    model: Model,
    label: Name | None,
    drop: Names,
    features: Names,
    split: Name | None,
    white: float | None,
    notes: list[str],
) -> Data:
    shards = [shard for part in parts for shard in part]
    schema, indexes = shards[0].schema, shards[0].index_columns()
    header: list[str] = schema.names
    others = {i for i, field in enumerate(schema) if not _is_number(field.type)}
    chosen = columns.assign(header, others, label, drop, features, path.name, notes, indexes)
    names = [header[i] for i in chosen.features]
    label_name, split_name = (
        None if i is None else header[i] for i in (chosen.label, chosen.split)
    )
    starts = [0, *accumulate(shard.metadata.num_rows for shard in shards)]

    def blocks() -> Iterator[Block]:
        wanted = [name for name in (*names, label_name, split_name) if name is not None]
        size, done = max(CELLS_AT_ONCE // len(wanted), _LEAST_ROWS_AT_ONCE), 0
        for part, role in zip(parts, ("test", TRAINING), strict=False):
            for shard in part:
                for batch in shard.batches(list(dict.fromkeys(wanted)), size):
                    values = np.stack([_numbers(batch, name, shard) for name in names], axis=1)
                    splits = [role if shard.split else s or "" for s in texts(batch, split_name)]
                    numbers = range(done, done := done + batch.num_rows)
                    yield Block(values, texts(batch, label_name), splits, numbers)

    def place(number: int) -> str:
        shard = bisect_right(starts, number) - 1
        return f"{shards[shard].name} row {number - starts[shard]}"

    classes = shared_class_names(parts, label_name)
    table = Table(path, names, blocks(), place, label_name is not None, classes=classes)
    return table_data(table, model, split, white, notes)


def _is_number(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _numbers(batch: Any, name: str, shard: Shard) -> Array:
    column = batch.column(name)
    if not _is_number(column.type):
        raise RayprobeError(
            f"Column {name!r} of {shard.file} holds {column.type}, and not numbers."
        )
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
