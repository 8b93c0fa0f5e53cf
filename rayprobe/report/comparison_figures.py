"""The figures of a comparison."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from rayprobe.report import style
from rayprobe.report.numbers import (
    number,
    ratio,
)
from rayprobe.report.style import (
    MUTED,
    colour,
    label,
    log_axis,
    rows_axis,
    styled,
    text,
    whiskers,
)
from rayprobe.report.units import Units
from rayprobe.results.differences import Differences
from rayprobe.results.rows import NEAREST

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_MOST_CLASSES = 24


def figures(differences: Differences) -> dict[str, go.Figure]:
    drawn = {"ratios": _dots(differences, "ratio"), "accuracy": _accuracy(differences)}
    if differences.by_direction.anisotropy.notna().any():
        drawn["anisotropy"] = _dots(differences, "anisotropy")
    if differences.directions:
        drawn["reentry"] = _reentry(differences)
    if len(differences.depth) and differences.depth.rays.any():
        drawn["depth"] = _depth(differences)
    if len(differences.by_class):
        drawn["classes"] = _classes(differences)
    if len(differences.runs) > 2 or "step" in differences.base.info["model"]["facts"]:
        for kind in ("accuracy", "margin", "depth"):
            if len(
                rows := differences.series[
                    differences.series.measure.str.removeprefix("robust ").str.startswith(kind)
                ]
            ):
                drawn[f"{kind}_by_step"] = _by_step(differences, rows, kind)
    return drawn


def _by_rows(
    differences: Differences, table: pd.DataFrame, key: str, column: str, title: str
) -> go.Figure:
    """A row for each value of `key`, with a dot for each run."""
    figure = go.Figure()
    runs = list(dict.fromkeys(table.run))
    keys = list(dict.fromkeys(table[key]))
    for place, name in enumerate(runs):
        rows = table[table.run == name]
        x, error = whiskers(rows.drop(columns="eps_max", errors="ignore"), column)
        figure.add_scatter(
            x=x,
            y=[keys.index(one) + 0.6 * ((place + 0.5) / len(runs) - 0.5) for one in rows[key]],
            error_x=error,
            name=text(name),
            mode="markers",
            marker={"size": 9, "color": colour(name, list(differences.runs))},
            text=[
                text(ratio(row) if column == "ratio" else number(row[column]))
                + f" (n = {row['inputs']:,})"
                for row in rows.to_dict("records")
            ],
            hovertemplate="%{text}",
        )
    if column == "ratio":
        figure.add_scatter(
            x=[1, 1],
            y=[-1, len(keys)],
            mode="lines",
            line={"color": MUTED, "dash": "dash"},
            name=f"{text(differences.baseline)} (baseline)",
        )
    height = 130 + len(keys) * min(70, 18 + 10 * len(runs))
    return styled(
        figure, height, xaxis=log_axis(title), yaxis=rows_axis([label(one) for one in keys])
    )


def _dots(differences: Differences, column: str) -> go.Figure:
    table = differences.by_direction.dropna(subset=column)
    if column == "ratio":
        return _by_rows(
            differences,
            table[table.run != differences.baseline],
            "direction",
            column,
            "median margin / the baseline's",
        )
    return _by_rows(differences, table, "direction", column, "median anisotropy")


def _classes(differences: Differences) -> go.Figure:
    table = differences.by_class.dropna(subset="ratio")
    commonest = table.groupby("class").inputs.max().nlargest(_MOST_CLASSES).index
    return _by_rows(
        differences,
        table[table["class"].isin(commonest)].sort_values("ratio"),
        "name",
        "ratio",
        "median margin / the baseline's",
    )


def _by_step(differences: Differences, table: pd.DataFrame, kind: str) -> go.Figure:
    figure = go.Figure()
    measures = list(dict.fromkeys(table.measure))
    for name in measures:
        rows = table[(table.measure == name) & np.isfinite(table.value)]
        y, error = whiskers(rows, "value")
        figure.add_scatter(
            x=rows.step.tolist(),
            y=y,
            error_y=error,
            name=text(name),
            mode="lines+markers",
            line={"color": colour(name, measures)},
            text=[text(run) for run in rows.run],
        )
    axes = {
        "accuracy": {"title": "accuracy", "tickformat": ".0%", "range": [0, 1.02]},
        "margin": log_axis(f"median margin ε ({Units(differences.base).symbol})"),
        "depth": {"title": "mean depth of clean inputs", "rangemode": "tozero"},
    }
    has_steps = "step" in differences.base.info["model"]["facts"]
    return styled(
        figure,
        340,
        xaxis={"title": "step" if has_steps else "run, in the order given"},
        yaxis=axes[kind],
    )


def _line(differences: Differences, run: Any, direction: Any) -> dict[str, str]:
    order = [NEAREST] * (NEAREST in set(differences.accuracy.direction)) + differences.directions
    dash = _DASHES[order.index(direction) % len(_DASHES)]
    return {"color": colour(run, list(differences.runs)), "dash": dash}


def _accuracy(differences: Differences) -> go.Figure:
    figure = go.Figure()
    curves = differences.accuracy
    if NEAREST in set(curves.direction):
        curves = curves[curves.direction == NEAREST]
    for (direction, run), curve in curves.groupby(["direction", "run"], sort=False):
        figure.add_scatter(
            x=curve.eps.tolist()[1:],
            y=curve.accuracy.tolist()[1:],
            name=text(f"{run}, {direction} (n = {curve.inputs.iloc[0]:,})"),
            line=_line(differences, run, direction),
        )
    share = {"title": "still correct", "tickformat": ".0%", "range": [0, 1.02]}
    return styled(figure, xaxis=log_axis(Units(differences.base).axis), yaxis=share)


def _reentry(differences: Differences) -> go.Figure:
    figure = go.Figure()
    table = differences.by_direction[differences.by_direction.direction != NEAREST]
    for name, rows in table.groupby("run", sort=False):
        figure.add_bar(
            x=[f"{text(row.direction)} (n = {row.rays:,})" for row in rows.itertuples()],
            y=rows.reenters.tolist(),
            name=text(name),
            marker_color=colour(str(name), list(differences.runs)),
        )
    return styled(figure, 300, yaxis={"title": "rays seen to come back", "tickformat": ".0%"})


def _depth(differences: Differences) -> go.Figure:
    figure = make_subplots(2, shared_xaxes=True, row_heights=[0.65, 0.35], vertical_spacing=0.05)
    for (direction, run), curve in differences.depth.groupby(["direction", "run"], sort=False):
        name = f"{run}, {direction}"
        style.depth_curves(figure, curve, name, _line(differences, run, direction))
    return style.depth_axes(figure, "mean depth / layers", 1)
