"""What all figures share."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import qualitative
from plotly.subplots import make_subplots

from rayprobe.report.numbers import percent

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
_COLOURS += qualitative.Dark2[:-1]  # Its last is a grey that is lost on a dark page.
INK = "#1d2433"
MUTED = "#667085"
DASHED = {"color": MUTED, "dash": "dash", "width": 1}
DOTTED = {"color": MUTED, "dash": "dot", "width": 1}
MOST_CLASSES = 24

_POWERS_OF_TEN = range(-15, 16)
_LONGEST_LABEL = 24
_SHARE_OF_A_ROW = 0.6


def colour(name: str, names: Sequence[str]) -> str:
    return _COLOURS[list(names).index(name) % len(_COLOURS)]


def text(value: object) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(str(value), quote=False)


def styled(figure: go.Figure, height: int = 380, **layout: Any) -> go.Figure:
    figure.update_layout(
        template="none",
        height=height,
        margin={"l": 70, "r": 20, "t": 40, "b": 55},
        font={"family": "system-ui, sans-serif", "size": 13, "color": INK},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom", "x": 0},
        showlegend=True,
    )
    figure.update_xaxes(automargin=True, gridcolor="#eceef2", zeroline=False)
    figure.update_yaxes(automargin=True, gridcolor="#eceef2", zeroline=False)
    return figure.update_layout(**layout)


def log_axis(title: str) -> dict[str, Any]:
    ticks = [float(f"{digit}e{power}") for power in _POWERS_OF_TEN for digit in (1, 2, 5)]
    return {"title": title, "type": "log", "tickvals": ticks, "tickformat": "~g"}


def symbols(medians: Any) -> list[str]:
    """A triangle points past the end of the rays."""
    return np.where(np.isinf(medians), "triangle-right", "circle").tolist()


def label(name: object) -> str:
    """A long one loses its middle."""
    shown = str(name)
    if len(shown) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
        shown = f"{shown[:half]}…{shown[1 - half :]}"
    return text(shown)


def offset_in_row(place: int, series: int) -> float:
    """Spreads the dots of several series, so that they do not hide one another."""
    return _SHARE_OF_A_ROW * ((place + 0.5) / series - 0.5)


def rows_axis(labels: Sequence[str]) -> dict[str, Any]:
    """For points at 0, 1, … from the top, so that two equal labels stay two rows."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [len(labels) - 0.4, -0.6],
    }


@dataclass(frozen=True)
class Whiskers:
    """Values, and their intervals as Plotly's error bars."""

    values: list[float]
    bars: dict[str, Any]


def whiskers(table: pd.DataFrame, name: str, cap: Any = math.inf) -> Whiskers:
    """From a column and its interval. What is censored is drawn at the `cap`."""

    def capped(column: str) -> Any:
        return np.minimum(table[column].astype(float), cap)

    def drawable(lengths: Any) -> list[float]:
        return lengths.where(np.isfinite(lengths), 0).tolist()

    middle = capped(name)
    above = drawable(capped(f"{name}_high") - middle)
    below = drawable(middle - capped(f"{name}_low"))
    bars = {"array": above, "arrayminus": below, "thickness": 1.3, "width": 3}
    return Whiskers(middle.tolist(), bars)


def depth_figure() -> go.Figure:
    """Mean depth goes in its first row, and the share that never locks in its second."""
    return make_subplots(2, shared_xaxes=True, row_heights=[0.65, 0.35], vertical_spacing=0.05)


def add_depth_curves(figure: go.Figure, curve: Any, name: object, line: dict[str, Any]) -> None:
    curve = curve[curve.rays > 0]  # A large model is read at only some multiples of the margin.
    if not len(curve):
        return
    rays = " to ".join(f"{n:,}" for n in dict.fromkeys([curve.rays.max(), curve.rays.min()]))
    label = f"{text(name)} (n = {rays}; {percent(curve.censored.iloc[0])} never flip)"
    for side, points in curve.groupby("side", sort=False):
        for row, column in enumerate(("mean_depth", "never_locks"), 1):
            trace = go.Scatter(
                x=points.ratio.tolist(),
                y=points[column].tolist(),
                customdata=points.rays.tolist(),
                name=label,
                legendgroup=label,
                showlegend=row == 1 and side == "before",
                mode="lines+markers",
                marker={"size": 5},
                line=line,
                hovertemplate="ε/m %{x}: %{y:.2f} (n = %{customdata})",
            )
            figure.add_trace(trace, row=row, col=1)


def with_depth_axes(figure: go.Figure, title: str, top: float) -> go.Figure:
    figure.add_vline(1, line=DASHED)
    figure.update_yaxes(title=title, range=[-0.03 * top, top], row=1)
    figure.update_yaxes(title="never locks", tickformat=".0%", range=[-0.03, 1.03], row=2)
    figure.update_xaxes(title="ε / margin (the flip is at 1)", row=2)
    return styled(figure, 520)
