"""The figures of a series: each measure against the training step."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rayprobe.report.leaderboard import heading
from rayprobe.report.style import MUTED, colour, log_axis, styled, text, whiskers
from rayprobe.results.differences import Differences
from rayprobe.results.leaderboard import Leaderboard
from rayprobe.results.series_folder import steps_of


def figures(board: Leaderboard, differences: Differences | None) -> dict[str, go.Figure]:
    """Several runs that were given in an order are drawn as a series too, but for two alone."""
    is_a_row_of_runs = differences is not None and len(board.runs) > 2
    if not board.is_series and not is_a_row_of_runs:
        return {}
    shares: dict[str, Any] = {"title": "accuracy", "tickformat": ".0%", "range": [0, 1.02]}
    measured = {"accuracy_by_step": (_accuracies(board), shares)}
    if differences is not None:
        series = differences.series
        lengths = log_axis(f"median margin ε ({differences.base.norm.symbol})")
        depths = {"title": "mean depth of clean inputs", "rangemode": "tozero"}
        measured["margin_by_step"] = (series[series.measure.str.startswith("margin")], lengths)
        measured["depth_by_step"] = (series[series.measure == "depth"], depths)
    return {
        name: _by_step(table, axis, board.is_series)
        for name, (table, axis) in measured.items()
        if len(table)
    }


def _accuracies(board: Leaderboard) -> pd.DataFrame:
    """The leaderboard's shares, in the columns of `Differences.series`."""
    shares = [merit for merit in board.merits if merit.direction is None]
    rows = []
    for merit in (board.clean, *shares):
        for name, step in steps_of(board.runs).items():
            about = {"run": name, "step": step.number, "step_is_assumed": step.is_assumed}
            about["measure"] = heading(board, merit)
            rows.append({**about, **merit.estimate(name).columns("value")})
    return pd.DataFrame(rows)


def _by_step(table: pd.DataFrame, axis: dict[str, Any], is_series: bool) -> go.Figure:
    has_steps = not table.step_is_assumed.all()
    figure = go.Figure()
    measures = list(dict.fromkeys(table.measure))
    for name in measures:
        rows = table[(table.measure == name) & np.isfinite(table.value)]
        dots = whiskers(rows, "value")
        is_hollow = rows.step_is_assumed & has_steps
        figure.add_scatter(
            x=rows.step.tolist(),
            y=dots.values,
            error_y=dots.bars,
            name=text(name),
            mode="lines+markers",
            line={"color": colour(name, measures)},
            marker={"size": 8, "symbol": np.where(is_hollow, "circle-open", "circle").tolist()},
            text=[text(run) for run in rows.run],
        )
    title = "run, in the order given"
    if has_steps:
        title = "step"
        _add_key_to_assumed_steps(figure, table)
    elif is_series:
        title = "checkpoint, in an assumed order"
    return styled(figure, 340, xaxis={"title": title}, yaxis=axis)


def _add_key_to_assumed_steps(figure: go.Figure, table: pd.DataFrame) -> None:
    names = table.run[table.step_is_assumed].unique()
    if len(names):
        figure.add_scatter(
            x=[None],
            y=[None],
            mode="markers",
            marker={"size": 8, "symbol": "circle-open", "color": MUTED},
            name=text(f"at an assumed step: {', '.join(names)}"),
        )
