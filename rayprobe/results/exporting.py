"""Writes a run's adversarial points as arrays or as pictures."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.common.files import write_atomically
from rayprobe.results import robustness
from rayprobe.results.rows import Results, as_csv

_MOST_BYTES = 4 * 2**30
_OTHER_FILES = (".npy", ".png", ".jpg", ".pt", ".pth", ".csv", ".safetensors")


def export_points(results: Results, eps: float, path: Path, quantise: bool) -> tuple[int, int, int]:
    """How many an attack made, how many were wrong as they were, and how many 8 bits lost."""
    as_arrays = path.suffix.lower() == ".npz"
    if path.suffix.lower() in _OTHER_FILES and not path.is_dir():
        raise RayprobeError(f"Points go to a .npz file or to a folder of pictures, not to {path}.")
    quantise = quantise or not as_arrays
    inputs, lost = robustness.witnessed(results, eps, quantise)
    distance = inputs.quantised_distance if quantise else inputs.witness_distance
    table = pd.DataFrame(
        {"sample": inputs["sample"], "label": inputs.own_class.astype(int), "distance": distance}
    )
    try:
        if as_arrays:
            _write_arrays(results, table, path, quantise)
        else:
            _write_pictures(results, table.assign(source=inputs.path), path)
    except OSError as error:
        raise RayprobeError(f"Cannot write {path}: {error.strerror}.") from error
    unchanged = int((inputs.witness_distance == 0).sum())
    return len(table) - unchanged, unchanged, lost


def stacked_points(results: Results, samples: list[int], quantise: bool) -> np.ndarray:
    shape = (len(samples), *results.info["model"]["input_shape"])
    if 4 * np.prod(shape, dtype=float) > _MOST_BYTES:
        raise RayprobeError(
            f"Those points take more than {_MOST_BYTES >> 30} GiB. Export them to a folder of "
            "pictures."
        )
    points = [point.numpy() for point in robustness.points(results, samples, quantise)]
    return np.stack(points) if points else np.empty(shape, np.float32)


def _write_arrays(results: Results, table: pd.DataFrame, path: Path, quantise: bool) -> None:
    content = io.BytesIO()
    x = stacked_points(results, table["sample"].tolist(), quantise)
    np.savez(
        content,
        x=x,
        y=table.label.to_numpy(),
        samples=table["sample"].to_numpy(),
        distance=table.distance.to_numpy(),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def _write_pictures(results: Results, table: pd.DataFrame, folder: Path) -> None:
    if folder.is_dir() and any(folder.iterdir()):
        raise RayprobeError(
            f"{folder} is not empty, and its files would mix with these. Choose another."
        )
    low, high = map(float, results.info["settings"]["clip"])
    if [low, high] != [*map(float, results.info["model"]["bounds"])]:
        warn(
            f"In these pictures black is {low:g} and white is {high:g}, as in the run's bounds. "
            "That is not the model's own range, so read them back on this scale."
        )
    folder.mkdir(parents=True, exist_ok=True)
    table = table.assign(file=[f"{sample}.png" for sample in table["sample"]])
    for sample, file in zip(table["sample"], table.file, strict=True):
        levels = results.stored_point(sample, "quantised")
        planes = levels.reshape(-1, *levels.shape[-2:])
        Image.fromarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1)).save(
            folder / file
        )
    write_atomically(
        folder / "labels.csv", as_csv(table[["file", "label", "sample", "distance", "source"]])
    )
