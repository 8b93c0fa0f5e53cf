"""Chooses the rays that a report embeds, and encodes them for its script."""

import base64
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayprobe.common.errors import RayprobeError
from rayprobe.probes.readability import READABLE
from rayprobe.probes.rungs import NETWORK_RUNG
from rayprobe.report.figures import rung_colours
from rayprobe.report.planes import raster
from rayprobe.report.units import Units
from rayprobe.results.rows import Results
from rayprobe.results.showcase import telling_rays
from rayprobe.results.statistics import measured
from rayprobe.store.arrays import BULKY, Record, is_picture

MOST_ADDED = 100
_GALLERY_INPUTS = 3
_GALLERY_DIRECTIONS = 16
_LEAST_CHOSEN = 2


def _encoded(values: NDArray[Any], preview: bool = False) -> dict[str, Any]:
    """In 16 bits, or in 8 for a preview of a large picture."""
    numbers = np.nan_to_num(values.astype(np.float64))
    top = 255 if preview else 65535
    low = float(numbers.min())
    high = float(numbers.max())
    levels = np.round((numbers - low) / ((high - low) or 1) * top).astype(
        "u1" if preview else "<u2"
    )
    return {
        "shape": values.shape,
        "low": low,
        "high": high,
        "data": base64.b64encode(levels.tobytes()).decode(),
    }


def _picture(record: Record, name: str, shape: Sequence[int]) -> dict[str, Any]:
    """At its own size, if the run kept both the input and the ray so."""
    if all(f"{BULKY}{part}" in record.arrays for part in ("x", "u", name)):
        low, high = record.arrays[f"{BULKY}{name}_range"][0].tolist()
        levels = record.arrays[f"{BULKY}{name}"][0]
        if levels.size <= 3 * 512 * 512:
            return {
                "shape": levels.shape,
                "low": low,
                "high": high,
                "data": base64.b64encode(levels.tobytes()).decode(),
            }
    values = record.arrays[name][0]
    if values.ndim == 1:  # A table's features differ too much in size to share one scale.
        return {"shape": values.shape, "values": np.nan_to_num(values).tolist()}
    return _encoded(values, values.shape != tuple(shape))


def _rounded(values: NDArray[Any]) -> list[float | None]:
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values]


def _plane(results: Results, row: int) -> dict[str, Any] | None:
    if row not in results.planes:
        return None
    fan = results.fan(row)
    stored = results.planes[row]
    places, classes, colours = raster(fan)
    flat = places.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    return {
        **{key: stored[key] for key in ("extent", "angle", "stride")},
        "side": len(places),
        "runs": np.stack([flat[starts], np.diff(starts, append=len(flat))], 1).ravel().tolist(),
        "classes": [
            {"name": results.class_name(k), "colour": colour}
            for k, colour in zip(classes, colours, strict=True)
        ],
        "crossings": [
            [round(ray.angle, 4), float(f"{at:.4g}")] for ray in fan.rays for at, _ in ray.crossings
        ],
        "rays": len(fan.rays),
        "proved": sum(ray.guarantee == "proved" for ray in fan.rays),
    }


def _ray(results: Results, row: int, why: list[str]) -> dict[str, Any]:
    record = results.record(row, bulky=True)
    shape = results.info["model"]["input_shape"]
    ladder = record.ladder([*results.taps, NETWORK_RUNG])
    about = record.row
    starts = [(0.0, about["prediction"]), *ladder.crossings]
    kept = "sample", "direction", "draw", "path", "guarantee", "eps_max", "crossings_proved"
    return {
        **{key: about[key] for key in kept},
        "why": why,
        "margin": about["margin"] if math.isfinite(about["margin"]) else None,
        "is_path": results.courses[about["direction"]]["path"],
        "nearest": about.get("isotropic_margin"),
        "unreadable": [about.get(f"reads_{tap}", 1) < READABLE for tap in results.taps],
        "stretches": [
            {"from": eps, "name": results.class_name(k), "original": k == about["prediction"]}
            for eps, k in starts
        ],
        "eps": ladder.eps.tolist(),
        "frozen": [_rounded(rung) for rung in ladder.frozen.T],
        "moving": [_rounded(rung) for rung in ladder.moving.T],
        "depth": _rounded(ladder.depth),
        "plane": _plane(results, row),
        **{
            name: _picture(record, name, shape)
            for name in ("x", "u", "map")
            if name in record.arrays
        },
    }


def _rays(results: Results, added: Sequence[int], room: int) -> list[dict[str, Any]]:
    """The added rays, then as many chosen ones as there is `room` for, in bytes."""
    if len(added := list(dict.fromkeys(added))) > MOST_ADDED:
        raise RayprobeError(f"A report takes at most {MOST_ADDED} added rays, not {len(added)}.")
    chosen = telling_rays(results)
    rays = [_ray(results, row, [*chosen.get(row, []), "added"]) for row in added]
    for place, row in enumerate(row for row in chosen if row not in added):
        ray = _ray(results, row, chosen[row])
        if (room := room - len(json.dumps(ray))) < 0 and place >= _LEAST_CHOSEN:
            break
        rays.append(ray)
    return rays


def _gallery(results: Results) -> list[dict[str, Any]]:
    """Every direction side by side, on a few inputs of different classes."""
    if not is_picture(results.info["model"]["input_shape"]):
        return []
    rays = measured(results.rays)
    rays = rays[(rays.draw == 0) & rays.direction.isin(results.directions[:_GALLERY_DIRECTIONS])]
    fullest = rays[
        rays.groupby("sample").draw.transform("size") == rays["sample"].value_counts().max()
    ]
    gallery = []
    for sample in fullest.drop_duplicates("prediction")["sample"][:_GALLERY_INPUTS]:
        records = [
            results.record(row)
            for row in rays[rays["sample"] == sample].sort_values("margin").index
        ]
        maps = [
            {
                "direction": record.row["direction"],
                "margin": record.row["margin"] if math.isfinite(record.row["margin"]) else None,
                "kind": "map" if "map" in record.arrays else "ray",
                "values": _encoded(
                    _over_channels(record.arrays.get("map", record.arrays["u"])[0]), True
                ),
            }
            for record in records
        ]
        name = results.class_name(records[0].row["prediction"])
        gallery.append(
            {
                "sample": int(sample),
                "name": name,
                "x": _encoded(records[0].arrays["x"][0], True),
                "maps": maps,
            }
        )
    return gallery


def _over_channels(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float32).sum(0) if values.ndim == 3 else values


def explorer_data(results: Results, added: Sequence[int], room: int) -> dict[str, Any]:
    def finite(bounds: Any) -> list[float] | None:
        return (
            [min(max(float(end), -1e300), 1e300) for end in bounds]
            if isinstance(bounds, list)
            else None
        )

    return {
        "model": results.info["model"]["name"],
        "norm": Units(results).symbol,
        "shape": results.info["model"]["input_shape"],
        "features": (results.info["data"]["feature_names"] or [])[:1024],
        "per_feature": results.info["data"].get("per_feature"),
        "rungs": [*results.taps, NETWORK_RUNG],
        "colours": rung_colours(len(results.taps)),
        "bounds": finite(results.info["model"]["bounds"]),
        "clip": finite(results.info["settings"]["clip"]),
        "rays": _rays(results, added, room),
        "gallery": _gallery(results),
    }
