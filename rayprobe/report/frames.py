"""The corrupted inputs along a curve, in the form that the report's script reads."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rayprobe.report.encoding import Json
from rayprobe.results.arrays import RayArrays
from rayprobe.results.reading import Results
from rayprobe.schema.records import RayKey
from rayprobe.store.entries import Arrays

_WHITE = 255
_LARGEST_LOSSLESS = 64 * 64  # In pixels. A larger picture would leave no room for other curves.
_QUALITY = 80


def frames_of(
    results: Results, key: RayKey, stored: RayArrays, made: Arrays, flip: float
) -> list[Json]:
    """Those that were `made` for the curves that the run chose; otherwise the start and `flip`."""
    name = results.frames_name(key)
    if name in made:
        pairs = zip(made[f"{name}_eps"].tolist(), made[name], strict=True)
        return [_frame(eps, values) for eps, values in pairs]
    previews = {0.0: stored.arrays["x"][0], flip: stored.arrays["changed"][0]}
    return [_frame(eps, _in_levels(results, values)) for eps, values in previews.items()]


def _in_levels(results: Results, values: NDArray[Any]) -> NDArray[Any]:
    if values.ndim == 1:
        return values
    black, white = results.pixel_range
    shares = (np.nan_to_num(values.astype(np.float32)) - black) / (white - black)
    return (_WHITE * shares.clip(0, 1)).round().astype(np.uint8)


def _frame(eps: float, values: NDArray[Any]) -> Json:
    if values.ndim == 1:
        return {"eps": eps, "values": np.nan_to_num(values).tolist()}
    channels_last = values.reshape(-1, *values.shape[-2:]).transpose(1, 2, 0)
    picture = Image.fromarray(
        channels_last.squeeze(2) if channels_last.shape[2] == 1 else channels_last
    )
    file = io.BytesIO()
    is_small = picture.width * picture.height <= _LARGEST_LOSSLESS
    picture.save(file, "WEBP", lossless=is_small, quality=_QUALITY)
    return {
        "eps": eps,
        "picture": f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}",
    }
