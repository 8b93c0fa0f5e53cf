"""What all figures share."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.colors import qualitative

from rayprobe.report.numbers import number, percent

_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", *qualitative.Dark2]
INK = "#1d2433"
MUTED = "#667085"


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
    ticks = [float(f"{digit}e{power}") for power in range(-8, 9) for digit in (1, 2, 5)]
    return {"title": title, "type": "log", "tickvals": ticks, "tickformat": "~g"}


def hovers(values: Any, cap: float | None = None) -> list[str]:
    return [text(number(value, cap)) for value in values]


def symbols(medians: Any, censored: str) -> list[str]:
    return np.where(np.isinf(medians), censored, "circle").tolist()


def label(name: object, longest: int = 24) -> str:
    shown = str(name)
    return text(
        shown if len(shown) <= longest else f"{shown[: longest // 2]}…{shown[1 - longest // 2 :]}"
    )


def rows_axis(labels: Sequence[str]) -> dict[str, Any]:
    """For points at 0, 1, … from the top, so that two equal labels stay two rows."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [len(labels) - 0.4, -0.6],
    }


def whiskers(table: Any, name: str) -> tuple[list[float], dict[str, Any]]:
    """A column's values and error bars, with what is censored drawn at the cap."""
    cap = table["eps_max"].fillna(np.inf) if "eps_max" in table else np.inf
    middle, low, high = (np.minimum(table[name + end], cap) for end in ("", "_low", "_high"))
    above, below = (
        gap.where(np.isfinite(gap), 0).tolist() for gap in (high - middle, middle - low)
    )
    return middle.tolist(), {"array": above, "arrayminus": below, "thickness": 1.3, "width": 3}


def depth_curves(figure: go.Figure, curve: Any, name: object, line: dict[str, Any]) -> None:
    """Mean depth in the first row, and the share that never locks in the second."""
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


def depth_axes(figure: go.Figure, title: str, top: float) -> go.Figure:
    figure.add_vline(1, line={"color": MUTED, "dash": "dash", "width": 1})
    figure.update_yaxes(title=title, range=[-0.03 * top, top], row=1)
    figure.update_yaxes(title="never locks", tickformat=".0%", range=[-0.03, 1.03], row=2)
    figure.update_xaxes(title="ε / margin (the flip is at 1)", row=2)
    return styled(figure, 520)
