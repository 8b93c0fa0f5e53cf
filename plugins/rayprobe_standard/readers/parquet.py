"""Offers the Parquet reader without importing pyarrow, which is an extra."""

from importlib.util import find_spec
from pathlib import Path

from rayprobe import Data, Model, RayprobeError
from rayprobe_standard.readers.files import cifar_files, idx_files, parquet_files
from rayprobe_standard.readers.reading import AUTO, Name, Names, Reading


def read(
    path: Path,
    model: Model,
    *,
    label: Name | None = AUTO,
    image: Name = AUTO,
    drop: Names = (),
    features: Names = (),
    split: Name | None = None,
    incomplete: bool = False,
    white: float | None = None,
) -> Data | None:
    """Pictures or features in a Parquet file, or in a folder of shards."""
    files = parquet_files(path)
    if not files or idx_files(path) or cifar_files(path):
        return None
    if find_spec("pyarrow") is None:
        raise RayprobeError(
            f'Reading {path} needs pyarrow. Install it with: pip install "rayprobe[parquet]"'
        )
    from rayprobe_standard.readers import parquet_features, parquet_pictures, shards

    reading = Reading(label, split, white, drop, features, incomplete=incomplete)
    parts = shards.open_shards(path, files, reading)
    # Where the files' names have chosen the split, a column has nothing left to choose.
    if any(shard.split for part in parts for shard in part):
        reading.split = None
    is_table = features != () or model.feature_names
    column = None if is_table else parquet_pictures.picture_column(parts[0][0], image)
    if column is None:
        return parquet_features.read(path, parts, model, reading)
    return parquet_pictures.read(path, parts, model, column, reading)
