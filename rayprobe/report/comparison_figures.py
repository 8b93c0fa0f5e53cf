"""The figures of a comparison. Each function gives `None` if the runs have nothing for it."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from rayprobe.report import comparison_rows, style
from rayprobe.report.numbers import number, ratio
from rayprobe.report.style import (
    DASHED,
    colour,
    label,
    log_axis,
    offset_in_row,
    rows_axis,
    styled,
    text,
    whiskers,
)
from rayprobe.report.units import Units
from rayprobe.results.differences import Differences
from rayprobe.results.reading import NEAREST

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_RATIO_TITLE = "median margin / the baseline's"
_SHARES = {"tickformat": ".0%", "range": [0, 1.02]}


def figures(differences: Differences) -> dict[str, go.Figure]:
    drawn = {
        "ratios": _ratios(differences),
        "accuracy": _accuracy(differences),
        "anisotropy": _anisotropy(differences),
        "reentry": _reentry(differences),
        "depth": _depth(differences),
        "classes": _classes(differences),
    }
    return {name: figure for name, figure in drawn.items() if figure is not None}


def _ratios(differences: Differences) -> go.Figure:
    table = comparison_rows.by_direction(differences).dropna(subset="ratio")
    table = table[table.run != differences.baseline]
    return _dots(differences, table, "direction", "ratio", _RATIO_TITLE)


def _anisotropy(differences: Differences) -> go.Figure | None:
    table = comparison_rows.by_direction(differences).dropna(subset="anisotropy")
    if not len(table):
        return None
    return _dots(differences, table, "direction", "anisotropy", "median anisotropy")


def _classes(differences: Differences) -> go.Figure | None:
    table = comparison_rows.by_class(differences)
    if not len(table):
        return None
    return _dots(differences, table, "name", "ratio", _RATIO_TITLE)


def _dots(
    differences: Differences, table: pd.DataFrame, key: str, column: str, title: str
) -> go.Figure:
    """A row for each value of `key`, with a dot at the `column` of each run."""
    figure = go.Figure()
    runs = [name for name in differences.runs if name in set(table.run)]
    keys = list(dict.fromkeys(table[key]))
    for place, name in enumerate(runs):
        rows = table[table.run == name]
        dots = whiskers(rows, column)
        hovers = []
        for row in rows.to_dict("records"):
            value = ratio(row) if column == "ratio" else number(row[column])
            hovers.append(f"{text(value)} (n = {row['inputs']:,})")
        figure.add_scatter(
            x=dots.values,
            y=[keys.index(one) + offset_in_row(place, len(runs)) for one in rows[key]],
            error_x=dots.bars,
            name=text(name),
            mode="markers",
            marker={"size": 9, "color": colour(name, list(differences.runs))},
            text=hovers,
            hovertemplate="%{text}",
        )
    if column == "ratio":
        baseline = f"{text(differences.baseline)} (baseline)"
        figure.add_scatter(x=[1, 1], y=[-1, len(keys)], mode="lines", line=DASHED, name=baseline)
    height = 130 + len(keys) * min(70, 18 + 10 * len(runs))
    return styled(figure, height, xaxis=log_axis(title), yaxis=rows_axis(list(map(label, keys))))


def _line(differences: Differences, run: Any, direction: Any) -> dict[str, str]:
    """The colour tells the run, and the dashes tell the direction."""
    place = 0 if direction == NEAREST else differences.directions.index(direction)
    return {"color": colour(run, list(differences.runs)), "dash": _DASHES[place % len(_DASHES)]}


def _accuracy(differences: Differences) -> go.Figure | None:
    curves = differences.accuracy[differences.accuracy.eps > 0]
    if differences.has_robust_accuracy:
        curves = curves[curves.direction == NEAREST]
    if not len(curves):
        return None
    figure = go.Figure()
    for (direction, run), curve in curves.groupby(["direction", "run"], sort=False):
        name = run if direction == NEAREST else f"{run}, {direction}"
        figure.add_scatter(
            x=curve.eps.tolist(),
            y=curve.accuracy.tolist(),
            name=text(f"{name} (n = {curve.inputs.iloc[0]:,})"),
            line=_line(differences, run, direction),
        )
    sizes = log_axis(Units(differences.base).axis)
    return styled(figure, xaxis=sizes, yaxis={"title": "still correct", **_SHARES})


def _reentry(differences: Differences) -> go.Figure | None:
    table = comparison_rows.by_direction(differences)
    table = table[table.direction != NEAREST]
    if not len(table):
        return None
    figure = go.Figure()
    for name, rows in table.groupby("run", sort=False):
        figure.add_bar(
            x=[f"{text(row.direction)} (n = {row.rays:,})" for row in rows.itertuples()],
            y=rows.reenters.tolist(),
            name=text(name),
            marker_color=colour(str(name), list(differences.runs)),
        )
    return styled(figure, 300, yaxis={"title": "rays seen to come back", "tickformat": ".0%"})


def _depth(differences: Differences) -> go.Figure | None:
    if not len(differences.depth) or not differences.depth.rays.any():
        return None
    figure = style.depth_figure()
    for (direction, run), curve in differences.depth.groupby(["direction", "run"], sort=False):
        line = _line(differences, run, direction)
        style.add_depth_curves(figure, curve, f"{run}, {direction}", line)
    return style.with_depth_axes(figure, "mean depth / layers", 1)
