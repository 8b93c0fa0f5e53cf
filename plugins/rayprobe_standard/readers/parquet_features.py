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
from rayprobe_standard.readers.features import CELLS_AT_ONCE, ROWS_JUDGED, Block, Table, table_data
from rayprobe_standard.readers.reading import Reading
from rayprobe_standard.readers.shards import Shard, row_splits, shared_class_names

_LEAST_ROWS_AT_ONCE = 256  # Each block costs a read for every column.


def read(path: Path, parts: Sequence[Sequence[Shard]], model: Model, reading: Reading) -> Data:
    shards = [shard for part in parts for shard in part]
    schema = shards[0].schema
    indexes = shards[0].index_columns()
    header: list[str] = schema.names
    others = {i for i, field in enumerate(schema) if not _is_number(field.type)}
    head = next(shard for shard in shards if shard.metadata.num_rows).head(ROWS_JUDGED)
    cells = [head.get(name, []) for name in header]
    chosen = columns.assign(header, cells, others, model, path.name, reading, indexes)
    names = [header[i] for i in chosen.features]
    label_name, split_name = (
        None if i is None else header[i] for i in (chosen.label, chosen.split)
    )
    starts = [0, *accumulate(shard.metadata.num_rows for shard in shards)]

    def blocks() -> Iterator[Block]:
        labels = [text for shard in shards for text in shard.texts(label_name)]
        splits = row_splits(parts, split_name)
        done = 0
        for shard in shards:
            for values in _by_rows(shard, names):
                end = done + len(values)
                yield Block(values, labels[done:end], splits[done:end], range(done, end))
                done = end

    def place(number: int) -> str:
        shard = bisect_right(starts, number) - 1
        return f"{shards[shard].name} row {number - starts[shard]}"

    classes = shared_class_names(parts, label_name)
    table = Table(path, [*chosen.features.values()], blocks(), place, label_name, classes=classes)
    return table_data(table, model, reading)


def _is_number(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _by_rows(shard: Shard, names: Sequence[str]) -> Iterator[Array]:
    """Blocks of rows. The columns go to disk one after another, and come back side by side."""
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
            yield values.T
