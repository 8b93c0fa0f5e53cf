"""The table of all rays, by column, for the report's script."""

import math
import shlex
from typing import Any

import pandas as pd

from rayprobe.report.encoding import Json, rounded
from rayprobe.results.reading import Results

_MOST_ROWS = 200_000


def _coded(values: "pd.Series[Any]") -> Json:
    """Each different value once, and for each row its place among them; -1 if it has none."""
    codes, names = pd.factorize(values, sort=True)
    return {"names": [str(name) for name in names], "codes": codes.tolist()}


def _coded_classes(results: Results, classes: "pd.Series[Any]") -> Json:
    coded = _coded(classes)
    coded["names"] = [results.class_name(int(k)) for k in coded["names"]]
    return coded


def _distances(values: "pd.Series[float]") -> list[float | None]:
    """-1 stands for infinity, which JSON lacks."""
    return rounded(values.replace(math.inf, -1))


def input_table(results: Results) -> Json:
    rays = results.rays[:_MOST_ROWS]
    wrong_answers = rays.prediction.where((rays.label != rays.prediction).fillna(False))
    return {
        "more": len(results.rays) - len(rays),
        "command": "rayprobe report DIR --ray",
        "quoted": {name: shlex.quote(name) for name in results.directions},
        "sample": rays["sample"].tolist(),
        "draw": rays.draw.tolist() if rays.draw.any() else None,
        "class": _coded_classes(results, rays.label.fillna(rays.prediction)),
        "becomes": _coded_classes(results, rays.new_class.fillna(wrong_answers)),
        "direction": _coded(rays.direction),
        "status": _coded(rays.status),
        "guarantee": _coded(rays.guarantee),
        "file": _coded(rays.path) if rays.path.notna().any() else None,
        "margin": _distances(rays.margin),
        "nearest": _distances(rays.isotropic_margin),
        "strength": _strengths(results, rays) if results.curves else None,
    }


def _strengths(results: Results, rays: pd.DataFrame) -> list[float | None]:
    ways = zip(rays.direction, rays.margin, rays.draw, strict=True)
    return rounded(results.curves[label].strength(eps, draw) for label, eps, draw in ways)
