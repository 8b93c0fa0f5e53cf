"""Gives a run's adversarial points as a tensor, or writes them as arrays or as pictures."""

import io
import math
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image

from rayprobe.attacks.quantisation import from_bytes
from rayprobe.common.errors import RayprobeError, warn
from rayprobe.common.files import write_atomically
from rayprobe.results import robustness
from rayprobe.results.doubts import doubts_about
from rayprobe.results.full_budget import stretched_points
from rayprobe.results.reading import Results
from rayprobe.results.spreadsheets import as_csv
from rayprobe.schema.shapes import is_picture

_MOST_BYTES = 4 * 2**30
_OTHER_FILES = (".npy", ".png", ".jpg", ".pt", ".pth", ".csv", ".safetensors")
# 8/255 is not quite the difference of two float32 pixels.
_SAME_LEVEL = 1e-5
_PIXEL_ROUNDING = 1e-7


@dataclass(frozen=True)
class ExportedPoints:
    """The inputs that have a stored point within a budget.

    Attributes:
        table: For each, its `sample`, its own class as `label`, its point's `distance`, its
            `source` file, and whether it was `attacked`. If not, it was wrong as it is.
        lost: How many more had a point that no longer flips within the budget in 8 bits.
        stretched_to: The budget, if each change is lengthened to it.
    """

    table: pd.DataFrame
    is_quantised: bool
    lost: int
    stretched_to: float | None


def require_points(results: Results) -> None:
    if not results.settings.witnesses:
        raise RayprobeError("This run kept no adversarial points. Run it again with witnesses.")
    if results.record.verdict.random and results.record.command == "evaluate":
        raise RayprobeError(
            "The model is random, so no point is sure to flip it, and none is kept."
        )


def select_points(
    results: Results, eps: float, quantise: bool, full_budget: bool = False
) -> ExportedPoints:
    require_points(results)
    if eps not in results.settings.at and not results.directions:
        robustness.require_curve(results)
    is_in_levels = results.settings.common_box and is_picture(results.record.model.input_shape)
    if quantise and not is_in_levels:
        raise RayprobeError(
            "Points are kept in 8 bits only for pictures that were clipped to one range. Run with "
            "--clip, or export arrays that are not quantised."
        )
    for doubt in doubts_about(results):
        if doubt.may_flatter:
            warn(doubt.text)

    counted = robustness.attacked_population(results).counted
    flipped = counted[counted.witness_distance <= eps]
    kept = flipped
    distances = flipped.witness_distance
    if full_budget:
        distances = distances.where(distances == 0, eps)
    elif quantise:
        distances = flipped.quantised_distance
        kept = flipped[flipped.quantised_distance <= eps * (1 + _SAME_LEVEL) + _PIXEL_ROUNDING]
    table = pd.DataFrame(
        {
            "label": kept.own_class.astype(int),
            "sample": kept["sample"],
            "distance": distances[kept.index],
            "source": kept.path,
            "attacked": kept.witness_distance > 0,
        }
    )
    return ExportedPoints(table, quantise, len(flipped) - len(kept), eps if full_budget else None)


def _points(results: Results, selection: ExportedPoints) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each sample with its point, which is in levels if it is quantised."""
    samples = selection.table["sample"].tolist()
    if selection.stretched_to is not None:
        return stretched_points(results, samples, selection.stretched_to, selection.is_quantised)
    return results.arrays.points(samples, "quantised" if selection.is_quantised else "witness")


def stacked_points(results: Results, selection: ExportedPoints) -> NDArray[Any]:
    samples = selection.table["sample"].tolist()
    shape = (len(samples), *results.record.model.input_shape)
    if math.prod(shape) * np.dtype(np.float32).itemsize > _MOST_BYTES:
        raise RayprobeError(
            f"Those points take more than {_MOST_BYTES >> 30} GiB. Export them to a folder of "
            "pictures."
        )
    if not samples:
        return np.empty(shape, np.float32)
    by_sample = dict(_points(results, selection))
    points = np.stack([by_sample[sample] for sample in samples])
    if not selection.is_quantised:
        return points
    assert results.settings.common_box is not None
    return from_bytes(torch.from_numpy(points), *results.settings.common_box).numpy()


def export_points(
    results: Results, eps: float, path: Path, quantise: bool, full_budget: bool
) -> ExportedPoints:
    if path.suffix.lower() in _OTHER_FILES and not path.is_dir():
        raise RayprobeError(f"Points go to a .npz file or to a folder of pictures, not to {path}.")
    as_arrays = path.suffix.lower() == ".npz"
    selection = select_points(results, eps, quantise or not as_arrays, full_budget)
    try:
        if as_arrays:
            _write_arrays(results, selection, path)
        else:
            _write_pictures(results, selection, path)
    except OSError as error:
        raise RayprobeError(f"Cannot write {path}: {error.strerror}.") from error
    return selection


def _write_arrays(results: Results, selection: ExportedPoints, path: Path) -> None:
    table = selection.table
    content = io.BytesIO()
    np.savez(
        content,
        x=stacked_points(results, selection),
        y=table.label.to_numpy(),
        samples=table["sample"].to_numpy(),
        distance=table.distance.to_numpy(),
        attacked=table.attacked.to_numpy(),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())


def _write_pictures(results: Results, selection: ExportedPoints, folder: Path) -> None:
    """They are gathered beside the folder first, so that an export that fails can be repeated."""
    if folder.is_dir() and any(folder.iterdir()):
        raise RayprobeError(
            f"{folder} is not empty, and its files would mix with these. Choose another."
        )
    box = results.settings.common_box
    if box is not None and box != results.record.model.bounds:
        warn(
            f"In these pictures black is {box[0]:g} and white is {box[1]:g}, as in the run's "
            "bounds. That is not the model's own range, so read them back on this scale."
        )
    table = selection.table
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".rayprobe-") as name:
        gathered = Path(name)
        for sample, levels in _points(results, selection):
            channels = levels.reshape(-1, *levels.shape[-2:])
            pixels = channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, -1)
            Image.fromarray(pixels).save(gathered / f"{sample}.png")
        with_files = table.assign(file=[f"{sample}.png" for sample in table["sample"]])
        (gathered / "labels.csv").write_bytes(as_csv(with_files[["file", *table.columns]]))
        folder.mkdir(exist_ok=True)
        for file in gathered.iterdir():
            shutil.move(file, folder)
