"""The table of all rays, by column, for the report's script."""

import shlex
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.results.rows import Results

_MOST_ROWS = 200_000


def _coded(values: "pd.Series[Any]") -> dict[str, Any]:
    codes, names = pd.factorize(values, sort=True)
    return {"names": [str(name) for name in names], "codes": codes.tolist()}


def _rounded(values: "pd.Series[float]") -> list[float | None]:
    """-1 stands for infinity, which JSON lacks."""
    return [
        None if np.isnan(value) else -1 if np.isinf(value) else float(f"{value:.4g}")
        for value in values
    ]


def input_table(results: Results) -> dict[str, Any]:
    rays = results.rays[:_MOST_ROWS]

    def classes(column: "pd.Series[Any]") -> dict[str, Any]:
        coded = _coded(column)
        return coded | {"names": [results.class_name(int(k)) for k in coded["names"]]}

    return {
        "more": len(results.rays) - len(rays),
        "command": "rayprobe report DIR --ray",
        "quoted": {name: shlex.quote(name) for name in results.directions},
        "sample": rays["sample"].tolist(),
        "draw": rays.draw.tolist() if rays.draw.any() else None,
        "class": classes(rays.label.fillna(rays.prediction)),
        "becomes": classes(
            rays.new_class.fillna(
                rays.prediction.where((rays.label != rays.prediction).fillna(False))
            )
        ),
        "direction": _coded(rays.direction),
        "status": _coded(rays.status.map(str)),
        "guarantee": _coded(rays.guarantee),
        "file": _coded(rays.path) if rays.path.notna().any() else None,
        "margin": _rounded(rays.margin),
        "nearest": _rounded(rays.isotropic_margin),
    }
