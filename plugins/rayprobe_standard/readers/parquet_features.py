"""Reads Parquet files with one input in each row, and a feature in each column."""

import tempfile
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
from rayprobe_standard.readers.shards import Shard, shared_class_names
from rayprobe_standard.readers.splits import TRAINING

_LEAST_ROWS_AT_ONCE = 256  # Each block costs a read for every column.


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
    schema = shards[0].schema
    indexes = shards[0].index_columns()
    header: list[str] = schema.names
    others = {i for i, field in enumerate(schema) if not _is_number(field.type)}
    chosen = columns.assign(header, others, label, drop, features, path.name, notes, indexes)
    names = [header[i] for i in chosen.features]
    label_name, split_name = (
        None if i is None else header[i] for i in (chosen.label, chosen.split)
    )
    starts = [0, *accumulate(shard.metadata.num_rows for shard in shards)]

    def blocks() -> Iterator[Block]:
        done = 0
        for part, role in zip(parts, ("test", TRAINING), strict=False):
            for shard in part:
                labels = shard.texts(label_name)
                splits = [role if shard.split else text or "" for text in shard.texts(split_name)]
                for rows, values in _by_rows(shard, names):
                    numbers = range(done, done := done + len(values))
                    yield Block(values, labels[rows], splits[rows], numbers)

    def place(number: int) -> str:
        shard = bisect_right(starts, number) - 1
        return f"{shards[shard].name} row {number - starts[shard]}"

    classes = shared_class_names(parts, label_name)
    table = Table(path, names, blocks(), place, label_name, classes=classes)
    return table_data(table, model, split, white, notes)


def _is_number(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _by_rows(shard: Shard, names: Sequence[str]) -> Iterator[tuple[slice, Array]]:
    """The values of the columns `names`, in blocks of rows.

    The columns are laid out on disk one after another, and read back side by side.
    """
    for name in names:
        if not _is_number(kind := shard.schema.field(name).type):
            raise RayprobeError(f"Column {name!r} of {shard.file} holds {kind}, and not numbers.")
    count = shard.metadata.num_rows
    step = max(CELLS_AT_ONCE // len(names), _LEAST_ROWS_AT_ONCE)
    with tempfile.TemporaryFile() as spool:
        for batch in shard.batches(names, CELLS_AT_ONCE):
            column = batch.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            spool.write(column.astype(np.float32).data)
        for start in range(0, count, step):
            values = np.empty((len(names), min(step, count - start)), np.float32)
            for index, column in enumerate(values):
                spool.seek((index * count + start) * values.itemsize)
                spool.readinto(column.data)
            yield slice(start, start + step), values.T
