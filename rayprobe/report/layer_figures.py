"""The figures of a run's layers. Each is `None` if the run has nothing for it."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from rayprobe.report import style
from rayprobe.report.findings import growth as growth_findings
from rayprobe.report.style import DASHED, MUTED, colour, log_axis, styled, text, whiskers
from rayprobe.report.subject import Reported

MOST_DIRECTIONS = 6  # With more, their lines cannot be told apart.
_GAP_BETWEEN_LAYERS = 0.55  # As a share of the room for one layer.
_SCORES = {"accuracy": "accuracy on labels", "agreement": "agreement with the model"}


def probe_accuracy(run: Reported) -> go.Figure | None:
    if run.record.probes is None:
        return None
    figure = go.Figure()
    taps = [tap.model_dump() for tap in run.record.probes.taps]
    layers = [text(tap["tap"]) for tap in taps]
    for score, name in _SCORES.items():
        inputs = taps[0][f"{score}_n"]
        if not inputs:
            continue
        shade = colour(score, list(_SCORES))
        figure.add_scatter(
            x=layers,
            y=[tap[score] for tap in taps],
            name=f"{name} (n = {inputs:,})",
            line={"color": shade},
            mode="lines+markers",
        )
        if taps[0][f"control_{score}"] is not None:
            figure.add_scatter(
                x=layers,
                y=[tap[f"control_{score}"] for tap in taps],
                name=f"{name}, shuffled control",
                line={"color": shade, "dash": "dot"},
                mode="lines",
            )
    shares = {"title": "held out", "tickformat": ".0%"}
    return styled(figure, 320, xaxis={"type": "category"}, yaxis=shares)


def advantage(run: Reported) -> go.Figure | None:
    table = run.growth.dropna(subset="total_advantage")
    if not len(table):
        return None
    figure = go.Figure()
    shown = growth_findings.in_order(run)[:MOST_DIRECTIONS]
    for name, taps in table[table.direction.isin(shown)].groupby("direction", sort=False):
        title = f"{text(name)} (n = {taps.rays.iloc[0]:,})"
        line = {"color": colour(str(name), run.results.directions)}
        _add_medians(figure, taps, "total_advantage", title, line)
    figure.add_hline(1, line=DASHED)
    return _by_layer(figure, "moved / moved by noise")


def growth(run: Reported) -> go.Figure | None:
    if not len(run.growth):
        return None
    figure = go.Figure()
    for name in growth_findings.told(run):
        taps = run.growth[run.growth.direction == name]
        line = {"color": colour(name, run.results.directions)}
        _add_medians(figure, taps, "moved", f"{text(name)} (n = {taps.rays.iloc[0]:,})", line)
        if taps.noise.notna().any():
            title = f"noise as long as {text(name)}"
            _add_medians(figure, taps, "noise", title, line | {"dash": "dot"})
    return _by_layer(figure, "moved / usual distance")


def _add_medians(
    figure: go.Figure, taps: pd.DataFrame, column: str, title: str, line: dict[str, str]
) -> None:
    medians = whiskers(taps, column)
    figure.add_scatter(
        x=[text(tap) for tap in taps.tap],
        y=medians.values,
        error_y=medians.bars | {"width": 0},
        offsetgroup=title,
        name=title,
        mode="lines+markers",
        line=line,
        customdata=taps.rays.tolist(),
        hovertemplate="%{y:.3g} (n = %{customdata})",
    )


def _by_layer(figure: go.Figure, title: str) -> go.Figure:
    """At each layer the series stand side by side, so that no interval hides another."""
    side_by_side: dict[str, Any] = {"scattermode": "group", "scattergap": _GAP_BETWEEN_LAYERS}
    return styled(figure, xaxis={"type": "category"}, yaxis=log_axis(title), **side_by_side)


def _has_crossed_rays(run: Reported) -> bool:
    return bool(run.results.taps) and bool(run.statistics.layers.depth.rays.any())


def formation(run: Reported) -> go.Figure | None:
    table = run.statistics.layers.formation
    if not _has_crossed_rays(run) or not table.share.fillna(0).any():
        return None
    figure = go.Figure()
    for name, taps in table[table.rays > 0].groupby("direction", sort=False):
        shares = whiskers(taps, "share")
        layers = [text(tap) for tap in taps.tap]
        shade = colour(str(name), run.results.directions)
        figure.add_bar(
            x=layers,
            y=shares.values,
            error_y=shares.bars | {"color": MUTED},
            name=f"{text(name)} (n = {taps.rays.iloc[0]:,})",
            marker_color=shade,
        )
        if taps.unreadable.any():
            figure.add_scatter(
                x=layers,
                y=taps.unreadable.tolist(),
                name=f"unreadable on {text(name)}",
                mode="lines",
                line={"color": shade, "dash": "dot", "width": 1.5},
            )
    of_rays = {"title": "share of rays", "tickformat": ".0%"}
    return styled(figure, 340, xaxis={"type": "category"}, yaxis=of_rays)


def depth(run: Reported) -> go.Figure | None:
    if not _has_crossed_rays(run):
        return None
    figure = style.depth_figure()
    for name, curve in run.statistics.layers.depth.groupby("direction", sort=False):
        if curve.rays.any():
            line = {"color": colour(str(name), run.results.directions)}
            style.add_depth_curves(figure, curve, name, line)
    return style.with_depth_axes(figure, "mean depth, where it locks", len(run.results.taps))


def tap_crossings(run: Reported) -> go.Figure | None:
    if not _has_crossed_rays(run):
        return None
    figure = go.Figure()
    for name, taps in run.statistics.layers.tap_crossings.groupby("direction", sort=False):
        line = {"color": colour(str(name), run.results.directions)}
        _add_medians(figure, taps, "ratio", text(name), line)
    figure.add_hline(1, line=DASHED)
    return _by_layer(figure, "probe's flip / margin")
