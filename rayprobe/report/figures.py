"""The figures of one run. Each function gives `None` if the run has nothing for it."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rayprobe.report import corruptions, layer_figures
from rayprobe.report.findings.robustness import LEAST_IN_A_CLASS
from rayprobe.report.numbers import number, percent
from rayprobe.report.style import (
    DASHED,
    DOTTED,
    INK,
    MOST_CLASSES,
    MUTED,
    colour,
    label,
    log_axis,
    offset_in_row,
    rows_axis,
    styled,
    symbols,
    text,
    whiskers,
)
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.measures import least_anisotropy, measured
from rayprobe.results.reading import NEAREST
from rayprobe.schema.settings import NEAREST_RAY

_PARTS_OF_A_BOX = {"lowerfence": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "upperfence": 0.95}

_AT_EPS = "ε %{x:.3g}: %{y:.1%}"
_BAND = "rgba(128, 140, 160, 0.3)"  # It shows on a light page and on a dark one.
_PAST_THE_LAST_FLIP = 2  # A factor on ε, which leaves room to see that the curve is level.
_HEIGHTS_OF_LABELS = (0, 15)  # In pixels and in turn, so that those of close budgets stay apart.


def figures(run: Reported) -> dict[str, go.Figure]:
    if run.is_stress:
        drawn = {"severities": corruptions.by_severity(run), "held": corruptions.held_so_far(run)}
    else:
        drawn = {
            "ranking": _ranking(run),
            "classes": _classes(run),
            "margins": _margins(run),
            "accuracy": _accuracy(run) or _certified_by_smoothing(run),
            "anisotropy": _anisotropy(run),
        }
    drawn |= {
        "probe_accuracy": layer_figures.probe_accuracy(run),
        "advantage": layer_figures.advantage(run),
        "growth": layer_figures.growth(run),
        "depth": layer_figures.depth(run),
        "tap_crossings": layer_figures.tap_crossings(run),
        "formation": layer_figures.formation(run),
    }
    return {name: figure for name, figure in drawn.items() if figure is not None}


def _ranking(run: Reported) -> go.Figure | None:
    if not run.ranked_with_rays:
        return None
    figure = go.Figure()
    labels = []
    nearest = run.statistics.nearest
    if math.isfinite(nearest.median.value):
        labels.append(NEAREST)
        figure.add_scatter(
            x=[nearest.median.value],
            y=[0],
            mode="markers",
            marker={"size": 12, "color": INK, "symbol": "diamond"},
            hovertemplate=f"at most %{{x:.3g}} (n = {nearest.n:,})<extra></extra>",
        )

    table = run.statistics.by_direction.query("rays > 0").sort_values("median")
    medians = whiskers(table, "median", cap=table.eps_max)
    figure.add_scatter(
        x=medians.values,
        y=list(range(len(labels), len(labels) + len(table))),
        error_x=medians.bars | {"color": MUTED},
        mode="markers",
        marker={
            "size": 11,
            "color": [colour(name, run.results.directions) for name in table.direction],
            "symbol": symbols(table["median"]),
        },
        text=[
            f"{text(number(row['median'], row['least_end']))} (n = {row['rays']:,})"
            for row in table.to_dict("records")
        ],
        hovertemplate="%{text}<extra></extra>",
    )
    labels += map(label, table.direction)
    return styled(
        figure,
        90 + 34 * len(labels),
        showlegend=False,
        xaxis=log_axis(f"median margin ε ({run.units.symbol})"),
        yaxis=rows_axis(labels),
        margin_t=10,
    )


def _classes(run: Reported) -> go.Figure | None:
    table = run.statistics.nearest_by_class
    table = table[np.isfinite(table["median"].astype(float)) & (table.inputs >= LEAST_IN_A_CLASS)]
    table = table.sort_values("median").head(MOST_CLASSES)
    if not len(table):
        return None
    medians = whiskers(table, "median")
    figure = go.Figure().add_scatter(
        x=medians.values,
        y=list(range(len(table))),
        error_x=medians.bars,
        mode="markers",
        marker={"size": 10, "color": INK, "symbol": "diamond"},
        text=[f"n = {n}" for n in table.inputs],
        hovertemplate="%{x:.3g} (%{text})<extra></extra>",
    )
    return styled(
        figure,
        90 + 24 * len(table),
        showlegend=False,
        xaxis={"title": f"median ε that flips it ({run.units.symbol})", "rangemode": "tozero"},
        yaxis=rows_axis([label(run.results.class_name(k)) for k in table["class"]]),
        margin_t=10,
    )


def _margins(run: Reported) -> go.Figure | None:
    if not run.ranked_with_rays:
        return None
    figure = go.Figure()
    directions = run.results.directions
    table = run.statistics.by_class
    shown = sorted(table.groupby("class").inputs.max().nlargest(MOST_CLASSES).index)
    for place, name in enumerate(directions):
        rows = table[(table.direction == name) & table["class"].isin(shown)]
        ends = run.results.ends[name]
        medians = whiskers(rows, "median", cap=ends.most)
        figure.add_scatter(
            x=medians.values,
            y=[shown.index(k) + offset_in_row(place, len(directions)) for k in rows["class"]],
            error_x=medians.bars,
            name=text(name),
            mode="markers",
            marker={
                "size": 8,
                "symbol": symbols(rows["median"]),
                "color": colour(name, directions),
            },
            text=[
                f"{text(number(row['median'], ends.least))} (n = {row['rays']}, "
                f"{percent(row['censored'])} never flip)"
                for row in rows.to_dict("records")
            ],
            hovertemplate="%{text}",
        )
    return styled(
        figure,
        130 + len(shown) * min(60, 14 + 8 * len(directions)),
        xaxis=log_axis(f"median margin ε ({run.units.symbol})"),
        yaxis=rows_axis([label(run.results.class_name(k)) for k in shown]),
    )


def _accuracy(run: Reported) -> go.Figure | None:
    clean = run.statistics.clean
    if not clean.n or not robustness.has_curve(run.results):
        return None
    figure = go.Figure()
    table = _without_level_end(run.statistics.accuracy, run.settings.at)
    for name in (NEAREST, *run.results.directions):
        curve = table[(table.direction == name) & (table.eps > 0)]
        if name == NEAREST_RAY or not len(curve):
            continue
        if name == NEAREST:
            title = "worst change found"
            attacked = int(curve.inputs.iloc[0])
            if attacked != clean.n:  # In a partial run, the attack lags behind the rays.
                title += f" (n = {attacked:,})"
            line = {"color": INK, "width": 3}
        else:
            title = f"along {text(name)}"
            line = {"color": colour(name, run.results.directions), "width": 1.6}
        figure.add_scatter(
            x=curve.eps.tolist(),
            y=curve.accuracy.tolist(),
            name=title,
            line=line,
            mode="lines",
            hovertemplate=_AT_EPS,
        )
        if name == NEAREST and run.record.plan.certifies:
            _add_certified_band(figure, curve)
    _mark_budgets(figure, run)
    what = "still correct" if clean.labelled else "unchanged"
    shares = {"title": f"{what} (n = {clean.n:,})", "tickformat": ".0%", "range": [0, 1.02]}
    return styled(figure, 360, xaxis=log_axis(run.units.axis), yaxis=shares)


def _certified_by_smoothing(run: Reported) -> go.Figure | None:
    """Draws that stop at the budgets give no curve between them."""
    counted = run.population.counted
    if run.settings.smoothing is None or not run.record.plan.seeks_radii or not len(counted):
        return None
    curve = robustness.curve(run.results, run.population)
    figure = go.Figure().add_scatter(
        x=curve.eps.tolist(),
        y=curve.certified_accuracy.tolist(),
        name=f"certified, as smoothed with σ = {run.settings.smoothing:g}",
        line={"color": INK, "width": 3},
        mode="lines",
        showlegend=True,
        hovertemplate=_AT_EPS,
    )
    shares = {"title": f"certified (n = {len(counted):,})", "tickformat": ".0%", "range": [0, 1.02]}
    return styled(figure, 360, xaxis={"title": run.units.axis}, yaxis=shares)


def _without_level_end(curves: pd.DataFrame, budgets: Sequence[float]) -> pd.DataFrame:
    """Rays may run far past the last flip, and that stretch would squeeze the rest."""
    falls = curves.groupby("direction").accuracy.diff() < 0
    if not falls.any():
        return curves
    last_of_interest = max([curves.eps[falls].max(), *budgets])
    return curves[curves.eps <= _PAST_THE_LAST_FLIP * last_of_interest]


def _add_certified_band(figure: go.Figure, curve: pd.DataFrame) -> None:
    """It is filled up to the trace that was added just before."""
    figure.add_scatter(
        x=curve.eps.tolist(),
        y=curve.certified_accuracy.tolist(),
        name="certified",
        line={"color": MUTED, "width": 2},
        fill="tonexty",
        fillcolor=_BAND,
        mode="lines",
        hovertemplate=_AT_EPS,
    )


def _mark_budgets(figure: go.Figure, run: Reported) -> None:
    budgets = [eps for eps in run.settings.at if eps > 0]
    for eps, height in zip(budgets, cycle(_HEIGHTS_OF_LABELS)):
        figure.add_vline(eps, line=DOTTED)
        figure.add_annotation(
            text=f"ε = {run.units.budget(eps)}",
            x=math.log10(eps),  # On a log axis, Plotly places a label by its logarithm.
            y=1,
            yref="paper",
            yanchor="bottom",
            yshift=height,
            showarrow=False,
            font={"color": MUTED},
        )


def _anisotropy(run: Reported) -> go.Figure | None:
    rays = measured(run.results.rays).dropna(subset="isotropic_margin")
    if not len(rays):
        return None
    figure = go.Figure()
    labels: list[str] = []
    for name, along in rays.groupby("direction", sort=False):
        values = least_anisotropy(along)
        figure.add_box(
            y=[len(labels)],
            orientation="h",
            marker_color=colour(str(name), run.results.directions),
            name=f"{text(name)} (n = {len(along):,})",
            **{part: [float(values.quantile(at))] for part, at in _PARTS_OF_A_BOX.items()},
        )
        labels.append(label(name))
    if expected := run.units.random_anisotropy:
        figure.add_scatter(
            x=[expected, expected],
            y=[-1, len(labels)],
            mode="lines",
            line=DASHED,
            name=f"a random ray, by theory (√d = {expected:.3g})",
        )
    height = 130 + 44 * len(labels)
    return styled(figure, height, xaxis=log_axis("anisotropy"), yaxis=rows_axis(labels))
