"""Draws a plane's classes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import plotly.graph_objects as go
import torch
from numpy.typing import NDArray
from torch import Tensor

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


@dataclass(frozen=True)
class Raster:
    """A plane as a square of cells, with b rising by row.

    Attributes:
        places: The place of each cell's class among the `colours`.
        colours: By class: the input's own first, and then by falling area.
    """

    places: NDArray[np.int64]
    colours: dict[int, str]


def _centres(fan: Fan) -> Tensor:
    return fan.extent * ((torch.arange(SIDE) + 0.5) * 2 / SIDE - 1)


def raster(fan: Fan) -> Raster:
    centres = _centres(fan)
    classes = fan.class_at(centres[None], centres[:, None]).numpy()
    present, areas = np.unique(classes, return_counts=True)
    others = [k for k in present[np.argsort(-areas)].tolist() if k != fan.prediction]
    colours = {fan.prediction: _OWN, **dict(zip(others, cycle(_OTHERS)))}
    places = np.select([classes == k for k in colours], list(range(len(colours))))
    return Raster(places, colours)


def plane_figure(fan: Fan, marks: Mapping[str, float], names: Mapping[int, str]) -> go.Figure:
    figure = go.Figure()
    _add_classes(figure, fan, names)
    _add_crossings(figure, fan)
    past_the_corner = 1.5 * fan.extent
    for (name, angle), dash in zip(marks.items(), ("dash", "solid"), strict=False):
        figure.add_scatter(
            x=[0, past_the_corner * math.cos(angle)],
            y=[0, past_the_corner * math.sin(angle)],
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


def _add_classes(figure: go.Figure, fan: Fan, names: Mapping[int, str]) -> None:
    drawn = raster(fan)
    count = len(drawn.colours)
    stepped_scale = []
    for place, colour in enumerate(drawn.colours.values()):
        stepped_scale += [[place / count, colour], [(place + 1) / count, colour]]
    figure.add_heatmap(
        x=_centres(fan).tolist(),
        y=_centres(fan).tolist(),
        z=drawn.places.astype(np.int16),
        zmin=-0.5,
        zmax=count - 0.5,
        colorscale=stepped_scale,
        showscale=False,
        hoverinfo="x+y",
    )
    for k, colour in drawn.colours.items():
        key = {"symbol": "square", "size": 12, "color": colour, "line": {"width": 1, "color": INK}}
        name = text(f"class {names.get(k, k)}")
        figure.add_scatter(x=[None], y=[None], mode="markers", marker=key, name=name)


def _add_crossings(figure: go.Figure, fan: Fan) -> None:
    for guarantee in dict.fromkeys(ray.guarantee for ray in fan.rays):
        rays = [ray for ray in fan.rays if ray.guarantee == guarantee]
        crossings = [(distance, ray.angle) for ray in rays for distance, _ in ray.crossings]
        figure.add_scatter(
            x=[distance * math.cos(angle) for distance, angle in crossings],
            y=[distance * math.sin(angle) for distance, angle in crossings],
            mode="markers",
            marker={"size": 3, "color": INK},
            name=f"{guarantee} crossings",
        )
