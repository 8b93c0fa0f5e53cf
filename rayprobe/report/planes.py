"""Draws a plane's classes."""

import math
from collections.abc import Mapping

import numpy as np
import plotly.graph_objects as go
import torch
from numpy.typing import NDArray

from rayprobe.rays.fan import Fan
from rayprobe.report.style import INK, styled, text

SIDE = 240
INTERPOLATED = (
    "Crossings are measured on rays from the centre; the picture between rays is interpolated."
)
_OWN = "#eef1f5"
_OTHERS = (
    "#f2b482",
    "#8ec5e8",
    "#8fd3b6",
    "#e3a9c9",
    "#f0dc82",
    "#b9a9e0",
    "#d9917f",
    "#a9c47f",
    "#7fc4c9",
)


def raster(fan: Fan) -> tuple[NDArray[np.int64], list[int], list[str]]:
    """Each cell's place among the classes, with b rising by row; those classes; and their
    colours."""
    centres = fan.extent * ((torch.arange(SIDE) + 0.5) * 2 / SIDE - 1)
    grid = fan.class_at(centres[None], centres[:, None]).numpy()
    present, sizes = np.unique(grid, return_counts=True)
    classes = list(dict.fromkeys([fan.prediction, *present[np.argsort(-sizes)].tolist()]))
    places = np.select([grid == k for k in classes], list(range(len(classes))))
    return (
        places,
        classes,
        [_OWN, *(_OTHERS[place % len(_OTHERS)] for place in range(len(classes) - 1))],
    )


def plane_figure(fan: Fan, marks: Mapping[str, float], names: Mapping[int, str]) -> go.Figure:
    places, classes, colours = raster(fan)
    steps = [
        [(place + end) / len(classes), colour]
        for place, colour in enumerate(colours)
        for end in (0, 1)
    ]
    centres = (fan.extent * ((np.arange(SIDE) + 0.5) * 2 / SIDE - 1)).tolist()
    figure = go.Figure().add_heatmap(
        x=centres,
        y=centres,
        z=places.astype(np.int16),
        zmin=-0.5,
        zmax=len(classes) - 0.5,
        colorscale=steps,
        showscale=False,
        hoverinfo="x+y",
    )
    for k, colour in zip(classes, colours, strict=True):
        key = {"symbol": "square", "size": 12, "color": colour, "line": {"width": 1, "color": INK}}
        figure.add_scatter(
            x=[None], y=[None], mode="markers", marker=key, name=text(f"class {names.get(k, k)}")
        )
    for guarantee in dict.fromkeys(ray.guarantee for ray in fan.rays):
        points = [
            (at * math.cos(ray.angle), at * math.sin(ray.angle))
            for ray in fan.rays
            if ray.guarantee == guarantee
            for at, _ in ray.crossings
        ]
        figure.add_scatter(
            x=[a for a, _ in points],
            y=[b for _, b in points],
            mode="markers",
            marker={"size": 3, "color": INK},
            name=f"{guarantee} crossings",
        )
    for (name, angle), dash in zip(marks.items(), ("dash", "solid"), strict=False):
        end = 1.5 * fan.extent
        figure.add_scatter(
            x=[0, end * math.cos(angle)],
            y=[0, end * math.sin(angle)],
            mode="lines",
            line={"color": INK, "dash": dash, "width": 1.5},
            name=text(name),
        )
    axis = {"range": [-fan.extent, fan.extent], "constrain": "domain", "showgrid": False}
    return styled(
        figure,
        600,
        xaxis=axis | {"title": f"a<br><sub>{INTERPOLATED}</sub>"},
        yaxis=axis | {"title": "b", "scaleanchor": "x"},
    )
