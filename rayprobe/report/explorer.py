"""Chooses the rays that a report embeds, and gives them in the form that its script reads."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.probes.ladder import Ladder
from rayprobe.probes.readability import READABLE
from rayprobe.probes.rungs import NETWORK_RUNG
from rayprobe.rays.fan import Fan
from rayprobe.report.encoding import Json, in_levels, or_none, picture, rounded
from rayprobe.report.frames import frames_of
from rayprobe.report.planes import raster
from rayprobe.report.ray_figure import rung_colours
from rayprobe.report.ray_lines import depth_steps, leads
from rayprobe.report.units import Units
from rayprobe.results.arrays import RayArrays
from rayprobe.results.reading import Results
from rayprobe.results.showcase import telling_rays
from rayprobe.schema.base import plain
from rayprobe.schema.outcomes import Guarantee
from rayprobe.schema.records import PlaneRecord, RayKey
from rayprobe.schema.shapes import PREVIEW_VALUES, is_picture
from rayprobe.store.entries import Arrays

MOST_ADDED = 100
_GALLERY_INPUTS = 3
_GALLERY_DIRECTIONS = 16
_LEAST_CHOSEN = 2
_AS_GOOD_AS_INFINITE = 1e300


def explorer_data(
    results: Results, added: Sequence[int], fragile: Sequence[int], room: int
) -> Json:
    """`added` are rows that the user asked for, and `room` is the bytes left for other rays.

    The `fragile` rows are those of the inputs that the page lists, and are the last to get room.
    """
    record = results.record
    rays = []
    gallery = []
    bounds = None  # Those of a table may be the least and the greatest of its values.
    if results.shows_inputs:
        bounds = results.pixel_range if results.curves else record.model.bounds
        rays = _rays(results, list(dict.fromkeys(added)), fragile, room)
        gallery = _gallery(results)
    return {
        "model": record.model.name,
        "norm": results.norm.symbol,
        "shape": record.model.input_shape,
        "is_picture": is_picture(record.model.input_shape),
        "features": (record.data.feature_names or [])[:PREVIEW_VALUES],
        "per_feature": plain(record.data.per_feature),
        "scale": (results.settings.scale or "").partition(" ")[0],
        "rungs": [*results.taps, NETWORK_RUNG],
        "colours": rung_colours(len(results.taps)),
        "dark_colours": rung_colours(len(results.taps), dark=True),
        "has_budgets": any(results.settings.at) and not results.curves,
        "bounds": _finite(bounds),
        "clip": _finite(results.settings.common_box),
        "rays": rays,
        "gallery": gallery,
    }


def _finite(bounds: tuple[float, float] | None) -> list[float] | None:
    if bounds is None:
        return None
    return np.clip(bounds, -_AS_GOOD_AS_INFINITE, _AS_GOOD_AS_INFINITE).tolist()


def _rays(results: Results, added: list[int], fragile: Sequence[int], room: int) -> list[Json]:
    """The added rays, then as many chosen ones as there is room for."""
    if len(added) > MOST_ADDED:
        raise RayprobeError(
            f"A report takes at most {MOST_ADDED} added rays, not {len(added)}. Those that were "
            "added before count too, and --reset-rays removes them."
        )
    chosen = telling_rays(results)
    for row in fragile:
        chosen.setdefault(row, ["fragile"])
    frames = results.store.read_frames(results.record)
    rays = [_ray(results, row, frames, [*chosen.get(row, []), "added"]) for row in added]
    for place, row in enumerate(row for row in chosen if row not in added):
        ray = _ray(results, row, frames, chosen[row])
        room -= len(json.dumps(ray))
        if room < 0 and place >= _LEAST_CHOSEN:
            break
        rays.append(ray)
    return rays


def _ray(results: Results, row: int, frames: Arrays, why: list[str]) -> Json:
    ray: Any = results.rays.loc[row]
    key = results.key(row)
    stored = results.arrays.of_ray(key, with_points=True)
    ladder = stored.ladder(results.taps)
    first_class = int(ray.prediction)
    stretches = [
        {"from": eps, "name": results.class_name(k), "original": k == first_class}
        for eps, k in [(0.0, first_class), *ladder.crossings]
    ]
    shape = results.record.model.input_shape
    names = [name for name in ("x", "u", "map") if name in stored.arrays]
    if results.curves:
        points = _curve(results, key, stored, frames, ray.margin)
        # Past a flip, its far end may not have been seen.
        points["eps_max"] = float(ladder.eps[-1])
    else:
        points = {name: picture(stored, name, shape) for name in names}
    plane = results.planes.get(row)
    lines = leads(ladder, results.exact_taps)
    return {
        **dict(zip(("sample", "direction", "draw"), key, strict=True)),
        "path": ray.path,
        "guarantee": ray.guarantee,
        "eps_max": ray.eps_max,
        "crossings_proved": bool(ray.crossings_proved),
        "why": why,
        "margin": or_none(ray.margin),
        "budget": _budget(results, ray.margin, ray.realised),
        "is_path": results.plans[ray.direction].path,
        "nearest": or_none(ray.isotropic_margin),
        "unreadable": [bool(ray[f"reads_{tap}"] < READABLE) for tap in results.taps],
        "stretches": stretches,
        "eps": lines.eps.tolist(),
        "frozen": [rounded(rung) for rung in lines.frozen.T],
        "moving": [rounded(rung) for rung in lines.moving.T],
        "depths": _depths(ladder) if results.taps else [],
        "plane": None if plane is None else _plane(results, plane),
        **points,
    }


def _budget(results: Results, margin: float, distance: float) -> Json | None:
    """The least that holds a flip, and an ε up to which the ray stays within it.

    A clipped ray has moved a `distance` that is less than its `margin`.
    """
    holding = [eps for eps in results.settings.at if distance <= eps]
    if not holding or results.curves:
        return None
    budget = min(holding)
    return {"name": Units(results).budget(budget), "until": margin + budget - distance}


def _depths(ladder: Ladder) -> list[Json]:
    return [
        {"from": step.start, "read_at": step.read_at, "depth": or_none(step.depth)}
        for step in depth_steps(ladder)
    ]


def _curve(results: Results, key: RayKey, stored: RayArrays, frames: Arrays, margin: float) -> Json:
    _, label, draw = key
    plan = results.curves[label]
    sign = 1 if plan.strength(plan.reach, draw) > plan.start else -1
    return {
        "curve": {"start": plan.start, "sign": sign, "unit": plan.unit, "wording": plan.wording},
        "frames": frames_of(results, key, stored, frames, flip=min(margin, plan.reach)),
    }


def _plane(results: Results, plane: PlaneRecord) -> Json:
    """Its picture is given as runs of equal cells: a class's place, and then a length."""
    drawn = raster(Fan.of(plane))
    cells = drawn.places.ravel()
    starts = np.flatnonzero(np.diff(cells, prepend=-1))
    lengths = np.diff(starts, append=len(cells))
    return {
        "extent": plane.extent,
        "angle": plane.angle,
        "stride": plane.stride,
        "side": len(drawn.places),
        "runs": np.stack([cells[starts], lengths], 1).ravel().tolist(),
        "classes": [
            {"name": results.class_name(k), "colour": colour} for k, colour in drawn.colours.items()
        ],
        "crossings": [
            rounded([ray.angle, distance]) for ray in plane.rays for distance, _ in ray.crossings
        ],
        "rays": len(plane.rays),
        "proved": sum(ray.guarantee is Guarantee.PROVED for ray in plane.rays),
    }


def _gallery(results: Results) -> list[Json]:
    """Every direction side by side, on a few inputs of different classes."""
    if not is_picture(results.record.model.input_shape) or results.curves:
        return []
    rays = results.rays.dropna(subset="crossings")
    rays = rays[(rays.draw == 0) & rays.direction.isin(results.directions[:_GALLERY_DIRECTIONS])]
    rays_of_input = rays.groupby("sample").draw.transform("size")
    fullest = rays[rays_of_input == rays_of_input.max()]
    samples = fullest.drop_duplicates("prediction")["sample"][:_GALLERY_INPUTS]
    return [_side_by_side(results, rays[rays["sample"] == sample]) for sample in samples]


def _side_by_side(results: Results, rays: pd.DataFrame) -> Json:
    """The rays of one input, the shortest first."""
    maps = []
    for row in rays.sort_values("margin").index:
        arrays = results.arrays.of_ray(results.key(row)).arrays
        has_map = "map" in arrays
        values = arrays["map" if has_map else "u"][0]
        if values.ndim == 3:
            values = values.astype(np.float32).sum(0)
        maps.append(
            {
                "direction": rays.direction[row],
                "margin": or_none(rays.margin[row]),
                "kind": "map" if has_map else "ray",
                "values": in_levels(values, np.uint8),
            }
        )
    return {
        "sample": int(rays["sample"].iloc[0]),
        "name": results.class_name(int(rays.prediction.iloc[0])),
        "x": in_levels(arrays["x"][0], np.uint8),
        "maps": maps,
    }
