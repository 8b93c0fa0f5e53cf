"""Chooses the rays that a report embeds, and encodes them for its script."""

import base64
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.errors import RayprobeError
from rayprobe.probes.rungs import NETWORK_RUNG
from rayprobe.rays.results import Status
from rayprobe.report.figures import rung_colours
from rayprobe.results.rows import Results
from rayprobe.results.statistics import measured

MOST_CHOSEN, MOST_ADDED = 24, 100
_GALLERY_INPUTS, _GALLERY_DIRECTIONS = 3, 16


def _telling(rays: pd.DataFrame) -> Iterator[tuple[int, str]]:
    crossed = rays[rays.status == Status.CROSSED].sort_values("margin")
    returning = crossed[crossed.reenters.astype(bool)]
    censored = rays[rays.status == Status.CENSORED]
    if len(crossed):
        yield crossed.index[min(len(rays) // 2, len(crossed) - 1)], "typical"
        yield crossed.index[0], "most fragile"
    if len(returning):
        stays = (returning.reentry_eps - returning.margin).sort_values()
        yield stays.index[len(stays) // 2], "re-entrant"
        yield stays.index[0], "briefest flip"
    if len(censored):
        yield censored.index[0], "censored"


def chosen_rays(results: Results, added: Sequence[int]) -> dict[int, str]:
    """Why each row is shown. Directions take turns, so that all appear within the bound."""
    if len(added) > MOST_ADDED:
        raise RayprobeError(f"A report takes at most {MOST_ADDED} added rays, not {len(added)}.")
    rays = measured(results.rays)
    turns = zip_longest(*(_telling(rays[rays.direction == name]) for name in results.directions))
    chosen = dict.fromkeys(added, "added")
    for row, why in [pick for turn in turns for pick in turn if pick][:MOST_CHOSEN]:
        chosen.setdefault(int(row), why)
    return chosen


def _encoded(values: NDArray[Any]) -> dict[str, Any]:
    numbers = np.nan_to_num(values.astype(np.float64))
    low, high = float(numbers.min()), float(numbers.max())
    levels = np.round((numbers - low) / ((high - low) or 1) * 65535).astype("<u2")
    data = base64.b64encode(levels.tobytes()).decode()
    return {"shape": values.shape, "low": low, "high": high, "data": data}


def _rounded(values: NDArray[Any]) -> list[float | None]:
    return [float(f"{value:.5g}") if np.isfinite(value) else None for value in values]


def _ray(results: Results, row: int, why: str) -> dict[str, Any]:
    record = results.record(row)
    ladder, about = record.ladder([*results.taps, NETWORK_RUNG]), record.row
    starts = [(0.0, about["prediction"]), *ladder.crossings]
    kept = "sample", "direction", "draw", "path", "guarantee", "eps_max", "crossings_proved"
    return {
        **{key: about[key] for key in kept},
        "why": why,
        "nearest": about.get("isotropic_margin"),
        "stretches": [
            {"from": eps, "name": results.class_name(k), "original": k == about["prediction"]}
            for eps, k in starts
        ],
        "eps": ladder.eps.tolist(),
        "frozen": [_rounded(rung) for rung in ladder.frozen.T],
        "moving": [_rounded(rung) for rung in ladder.moving.T],
        "depth": _rounded(ladder.depth),
        **{
            name: _encoded(record.arrays[name][0])
            for name in ("x", "u", "map")
            if name in record.arrays
        },
    }


def _gallery(results: Results) -> list[dict[str, Any]]:
    """Every direction side by side, on a few inputs of different classes."""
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
                "margin": record.row["margin"] if record.row["crossings"] else None,
                "kind": "map" if "map" in record.arrays else "ray",
                "values": _encoded(_over_channels(record.arrays.get("map", record.arrays["u"])[0])),
            }
            for record in records
        ]
        name = results.class_name(records[0].row["prediction"])
        gallery.append(
            {
                "sample": int(sample),
                "name": name,
                "x": _encoded(records[0].arrays["x"][0]),
                "maps": maps,
            }
        )
    return gallery


def _over_channels(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float32).sum(0) if values.ndim == 3 else values


def explorer_data(results: Results, added: Sequence[int]) -> dict[str, Any]:
    return {
        "rungs": [*results.taps, NETWORK_RUNG],
        "colours": rung_colours(len(results.taps)),
        "bounds": results.info["model"]["bounds"],
        "clip": results.info["settings"]["clip"],
        "rays": [_ray(results, row, why) for row, why in chosen_rays(results, added).items()],
        "gallery": _gallery(results),
    }
