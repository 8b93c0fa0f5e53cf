"""Reads pictures that are stored in Parquet files, as the Hugging Face Hub stores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import torch

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import columns, pictures
from rayprobe_standard.readers.classes import listed_class_indices
from rayprobe_standard.readers.files import stamp
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.picture_store import PictureStore
from rayprobe_standard.readers.places import Places
from rayprobe_standard.readers.reading import AUTO, Name, Reading
from rayprobe_standard.readers.shards import Shard, row_splits, shared_class_names
from rayprobe_standard.readers.splits import gathered, partition


def picture_column(shard: Shard, image: Name) -> str | None:
    header = shard.schema.names
    found = [field.name for field in shard.schema if _holds_files(field.type)]
    if image != AUTO:
        name = header[columns.position(header, image, shard.name)]
        if name not in found:
            raise RayprobeError(f"Column {name!r} of {shard.file} does not hold pictures' bytes.")
        return name
    # Old writers store any text as plain bytes.
    found = [name for name in found if _starts_with_picture(shard, name)]
    if len(found) > 1:
        raise RayprobeError(
            f"Several columns of {shard.file} hold pictures: {columns.quoted(found)}. Add "
            ":image=NAME to the path."
        )
    return found[0] if found else None


def _starts_with_picture(shard: Shard, name: str) -> bool:
    named = columns.key(name) in ("image", "img", "picture", "jpg", "png", "bytes", "imagebytes")
    if named or pa.types.is_struct(shard.schema.field(name).type):
        return True
    first = next(shard.batches([name], 1), None)
    return bool(first and (first[0].as_py() or b"").startswith((b"\x89PNG", b"\xff\xd8")))


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def read(
    path: Path, parts: Sequence[Sequence[Shard]], model: Model, column: str, reading: Reading
) -> Data:
    pictures.require_picture_model(model, path)
    shards = [shard for part in parts for shard in part]
    header = shards[0].schema.names
    label_at = columns.label_column(header, reading.label, path.name)
    if label_at is None and reading.label == AUTO:
        others = [name for name in shards[0].plain_columns() if name != column]
        columns.require_no_labels(others, list(map(shards[0].texts, others)), (), model, path.name)
    split_at = columns.split_column(header)
    label_name, split_name = (None if i is None else header[i] for i in (label_at, split_at))
    classes = shared_class_names(parts, label_name)
    names = [text for shard in shards for text in shard.texts(label_name)]
    chosen = partition(row_splits(parts, split_name), reading.split, path.name, reading)
    texts_by_part = [[names[row] for row in rows] for rows in chosen]
    model = with_own_classes(model, [classes] if classes else texts_by_part, reading)
    store = PictureStore(shards, column)
    stamps = [(shard.name, stamp(shard.file)) for shard in shards]

    def split(rows: list[int], texts: Sequence[str | None]) -> Split:
        def source(index: int) -> tuple[str, BinaryIO]:
            return store.picture(rows[index])

        places = Places(rows, store.place)
        labels = listed_class_indices(texts, classes, model, path, reading, places.__getitem__)
        read_one = pictures.reader(source, len(rows), model, path.name, reading, cheap=False)
        fingerprint = read_one.fingerprint(digest(stamps, column, torch.tensor(rows), labels))
        return Split(len(rows), read_one, fingerprint, labels, places)

    return gathered(list(map(split, chosen, texts_by_part)), model, reading)
