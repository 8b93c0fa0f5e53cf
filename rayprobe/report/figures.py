"""The figures of one run."""

import math
from collections.abc import Callable

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from rayprobe.probes.ladder import Ladder
from rayprobe.report import style
from rayprobe.report.numbers import number, percent
from rayprobe.report.style import (
    INK,
    MUTED,
    colour,
    hovers,
    label,
    log_axis,
    rows_axis,
    styled,
    symbols,
    text,
    whiskers,
)
from rayprobe.report.units import Units
from rayprobe.results.rows import NEAREST, Results
from rayprobe.results.statistics import Statistics, least_anisotropy, measured
from rayprobe.schema.settings import NEAREST_RAY

_MOST_CLASSES = 24


def figures(results: Results, statistics: Statistics) -> dict[str, go.Figure]:
    """Those that the run has data for."""
    has_rays = bool(len(measured(results.rays)))
    has_probes = bool(results.taps)
    crossed = has_probes and bool(statistics.depth.rays.any())
    wanted: dict[str, tuple[bool, Callable[[Results, Statistics], go.Figure]]] = {
        "probe_accuracy": (has_probes, _probe_accuracy),
        "ranking": (has_rays, _ranking),
        "classes": (
            bool(np.isfinite(statistics.nearest_by_class["median"].astype(float)).any()),
            _classes,
        ),
        "margins": (has_rays, _margins),
        "accuracy": (bool(statistics.clean["n"]), _accuracy),
        "anisotropy": (bool(statistics.by_direction.anisotropy_n.any()), _anisotropy),
        "depth": (crossed, _depth),
        "tap_crossings": (crossed, _tap_crossings),
        "formation": (crossed and bool(statistics.formation.share.fillna(0).any()), _formation),
    }
    return {
        name: draw(results, statistics) for name, (has_data, draw) in wanted.items() if has_data
    }


def _probe_accuracy(results: Results, _: Statistics) -> go.Figure:
    figure = go.Figure()
    taps = results.info["probes"]["taps"]
    kinds = {"accuracy": "accuracy on labels", "agreement": "agreement with the model"}
    for key, name in kinds.items():
        if n := taps[0][f"{key}_n"]:
            figure.add_scatter(
                x=[text(tap["tap"]) for tap in taps],
                y=[tap[key] for tap in taps],
                name=f"{name} (n = {n:,})",
                line={"color": colour(key, list(kinds))},
                mode="lines+markers",
            )
            if taps[0][f"control_{key}"] is not None:
                figure.add_scatter(
                    x=[text(tap["tap"]) for tap in taps],
                    y=[tap[f"control_{key}"] for tap in taps],
                    name=f"{name}, shuffled control",
                    line={"color": colour(key, list(kinds)), "dash": "dot"},
                    mode="lines",
                )
    axes = {"xaxis": {"type": "category"}, "yaxis": {"title": "held out", "tickformat": ".0%"}}
    return styled(figure, 320, **axes)


def _ranking(results: Results, statistics: Statistics) -> go.Figure:
    table = statistics.by_direction.query("rays > 0").sort_values("median")
    nearest = statistics.nearest
    labels = []
    figure = go.Figure()
    if math.isfinite(nearest["median"]):
        labels.append("nearest boundary")
        marker = {"size": 12, "color": INK, "symbol": "diamond"}
        figure.add_scatter(
            x=[nearest["median"]],
            y=[0],
            mode="markers",
            marker=marker,
            hovertemplate=f"at most %{{x:.3g}} (n = {nearest['n']:,})<extra></extra>",
        )
    x, error = whiskers(table, "median")
    figure.add_scatter(
        x=x,
        y=list(range(len(labels), len(labels) + len(table))),
        error_x=error | {"color": MUTED},
        mode="markers",
        marker={
            "size": 11,
            "color": [colour(name, results.directions) for name in table.direction],
            "symbol": symbols(table["median"], "triangle-right"),
        },
        text=[
            f"{text(number(row['median'], row['least_end']))} (n = {row['rays']:,})"
            for row in table.to_dict("records")
        ],
        hovertemplate="%{text}<extra></extra>",
    )
    labels += map(label, table.direction)
    axis = log_axis(f"median margin ε ({Units(results).symbol})")
    return styled(
        figure,
        90 + 34 * len(labels),
        showlegend=False,
        xaxis=axis,
        yaxis=rows_axis(labels),
        margin_t=10,
    )


def _classes(results: Results, statistics: Statistics) -> go.Figure:
    table = statistics.nearest_by_class
    table = table[np.isfinite(table["median"])].sort_values("median").head(_MOST_CLASSES)
    x, error = whiskers(table, "median")
    figure = go.Figure().add_scatter(
        x=x,
        y=list(range(len(table))),
        error_x=error,
        mode="markers",
        marker={"size": 10, "color": INK, "symbol": "diamond"},
        text=[f"n = {n}" for n in table.inputs],
        hovertemplate="%{x:.3g} (%{text})<extra></extra>",
    )
    axis = {"title": f"median ε that flips it ({Units(results).symbol})", "rangemode": "tozero"}
    labels = [label(results.class_name(k)) for k in table["class"]]
    return styled(
        figure,
        90 + 24 * len(table),
        showlegend=False,
        xaxis=axis,
        yaxis=rows_axis(labels),
        margin_t=10,
    )


def _margins(results: Results, statistics: Statistics) -> go.Figure:
    figure = go.Figure()
    table = statistics.by_class
    shown = sorted(table.groupby("class").inputs.max().nlargest(_MOST_CLASSES).index)
    for place, name in enumerate(results.directions):
        rows = table[(table.direction == name) & table["class"].isin(shown)]
        course = results.courses[name]
        x, error = whiskers(rows.assign(eps_max=course["eps_max"]), "median")
        shift = 0.6 * ((place + 0.5) / len(results.directions) - 0.5)
        medians = hovers(rows["median"], course["least_end"])
        figure.add_scatter(
            x=x,
            y=[shown.index(k) + shift for k in rows["class"]],
            error_x=error,
            name=text(name),
            mode="markers",
            marker={
                "size": 8,
                "symbol": symbols(rows["median"], "triangle-right"),
                "color": colour(name, results.directions),
            },
            text=[
                f"{median} (n = {n}, {percent(share)} never flip)"
                for median, n, share in zip(medians, rows.rays, rows.censored, strict=True)
            ],
            hovertemplate="%{text}",
        )
    height = 130 + len(shown) * min(60, 14 + 8 * len(results.directions))
    axis = log_axis(f"median margin ε ({Units(results).symbol})")
    return styled(
        figure, height, xaxis=axis, yaxis=rows_axis([label(results.class_name(k)) for k in shown])
    )


def _accuracy(results: Results, statistics: Statistics) -> go.Figure:
    figure = go.Figure()
    table = statistics.accuracy
    for name in (NEAREST, *(name for name in results.directions if name != NEAREST_RAY)):
        if len(curve := table[table.direction == name][1:]):
            worst = name == NEAREST
            line = (
                {"color": INK, "width": 3}
                if worst
                else {"color": colour(name, results.directions), "width": 1.6}
            )
            title = "worst change found" if worst else f"along {text(name)}"
            figure.add_scatter(
                x=curve.eps.tolist(),
                y=curve.accuracy.tolist(),
                name=title,
                line=line,
                mode="lines",
                hovertemplate="ε %{x:.3g}: %{y:.1%}",
            )
    for eps in filter(None, results.info["settings"]["at"]):
        figure.add_vline(eps, line={"color": MUTED, "dash": "dot", "width": 1})
    what = "still correct" if statistics.clean["labelled"] else "unchanged"
    share = {
        "title": f"{what} (n = {statistics.clean['n']:,})",
        "tickformat": ".0%",
        "range": [0, 1.02],
    }
    return styled(figure, 360, xaxis=log_axis(Units(results).axis), yaxis=share)


def _anisotropy(results: Results, _: Statistics) -> go.Figure:
    figure = go.Figure()
    rays = measured(results.rays).dropna(subset="isotropic_margin")
    labels = list[str]()
    for name, group in rays.groupby("direction", sort=False):
        spread = np.quantile(least_anisotropy(group), [0.05, 0.25, 0.5, 0.75, 0.95])
        parts = zip(
            ("lowerfence", "q1", "median", "q3", "upperfence"), spread.tolist(), strict=True
        )
        figure.add_box(
            y=[len(labels)],
            orientation="h",
            marker_color=colour(str(name), results.directions),
            name=f"{text(name)} (n = {len(group):,})",
            **{part: [value] for part, value in parts},
        )
        labels.append(label(name))
    if root := Units(results).random_anisotropy:
        line = {"color": MUTED, "dash": "dash", "width": 1.5}
        figure.add_scatter(
            x=[root, root],
            y=[-1, len(labels)],
            mode="lines",
            line=line,
            name=f"a random ray, by theory (√d = {root:.3g})",
        )
    return styled(
        figure, 130 + 44 * len(labels), xaxis=log_axis("anisotropy"), yaxis=rows_axis(labels)
    )


def _formation(results: Results, statistics: Statistics) -> go.Figure:
    figure = go.Figure()
    for name, taps in statistics.formation.query("rays > 0").groupby("direction", sort=False):
        y, error = whiskers(taps, "share")
        x = [text(tap) for tap in taps.tap]
        shade = colour(str(name), results.directions)
        figure.add_bar(
            x=x,
            y=y,
            error_y=error | {"color": MUTED},
            name=f"{text(name)} (n = {taps.rays.iloc[0]:,})",
            marker_color=shade,
        )
        if taps.unreadable.any():
            line = {"color": shade, "dash": "dot", "width": 1.5}
            figure.add_scatter(
                x=x,
                y=taps.unreadable.tolist(),
                name=f"unreadable on {text(name)}",
                mode="lines",
                line=line,
            )
    return styled(
        figure,
        340,
        xaxis={"type": "category"},
        yaxis={"title": "share of rays", "tickformat": ".0%"},
    )


def _depth(results: Results, statistics: Statistics) -> go.Figure:
    figure = make_subplots(2, shared_xaxes=True, row_heights=[0.65, 0.35], vertical_spacing=0.05)
    for name, curve in statistics.depth.groupby("direction", sort=False):
        if curve.rays.any():
            line = {"color": colour(str(name), results.directions)}
            style.depth_curves(figure, curve, name, line)
    return style.depth_axes(figure, "mean depth, where it locks", len(results.taps))


def _tap_crossings(results: Results, statistics: Statistics) -> go.Figure:
    figure = go.Figure()
    for name, taps in statistics.tap_crossings.groupby("direction", sort=False):
        y, error = whiskers(taps, "ratio")
        figure.add_scatter(
            x=[text(tap) for tap in taps.tap],
            y=y,
            error_y=error,
            name=text(name),
            mode="lines+markers",
            line={"color": colour(str(name), results.directions)},
            customdata=taps.rays.tolist(),
            hovertemplate="%{y:.3g} (n = %{customdata})",
        )
    figure.add_hline(1, line={"color": MUTED, "dash": "dash", "width": 1})
    return styled(figure, xaxis={"type": "category"}, yaxis=log_axis("probe's flip / margin"))


def rung_colours(taps: int) -> list[str]:
    return [*sample_colorscale("Viridis", np.linspace(0.92, 0.22, taps).tolist()), INK]


def ray_figure(ladder: Ladder) -> go.Figure:
    """Both ladders and the depth staircase, on one axis."""
    figure = make_subplots(
        3, shared_xaxes=True, row_heights=[0.38, 0.38, 0.24], vertical_spacing=0.03
    )
    eps = ladder.eps.tolist()
    taps = len(ladder.rungs) - 1
    for row, gammas in enumerate((ladder.frozen, ladder.moving), 1):
        for place, (rung, shade) in enumerate(zip(ladder.rungs, rung_colours(taps), strict=True)):
            trace = go.Scatter(
                x=eps,
                y=gammas[:, place].tolist(),
                name=text(rung),
                legendgroup=str(place),
                showlegend=row == 1,
                mode="lines",
                line={"color": shade, "width": 2.6 if place == taps else 1.4},
            )
            figure.add_trace(trace, row=row, col=1)
    steps = np.nan_to_num(ladder.depth, nan=taps).tolist() if taps else []
    staircase = go.Scatter(x=eps, y=steps, name="depth", line={"shape": "hv", "color": INK})
    figure.add_trace(staircase, row=3, col=1)
    for at, _ in ladder.crossings[:50]:
        figure.add_vline(at, line={"color": MUTED, "dash": "dot", "width": 1})
    ticks = [*range(0, taps - 1, max(1, taps // 4)), taps]
    labels = [*map(str, ticks[:-1]), "never locks"]
    figure = styled(figure, 620).update_xaxes(title="ε", row=3)
    figure.update_yaxes(title="frozen γ", zeroline=True, row=1)
    figure.update_yaxes(title="moving γ", zeroline=True, row=2)
    return figure.update_yaxes(title="depth", tickvals=ticks, ticktext=labels, row=3)
