"""The figures of one run."""

import math
from collections.abc import Callable

import numpy as np
import plotly.graph_objects as go
from plotly.colors import sample_colorscale
from plotly.subplots import make_subplots

from rayprobe.probes.ladder import Ladder
from rayprobe.report import style
from rayprobe.report.style import MUTED, colour, log_axis, styled, text, whiskers
from rayprobe.results.rows import Results
from rayprobe.results.statistics import Statistics, least_anisotropy, measured

_MOST_CLASSES = 24


def figures(results: Results, statistics: Statistics) -> dict[str, go.Figure]:
    """Those that the run has data for."""
    has_rays, has_probes = bool(len(measured(results.rays))), bool(results.taps)
    crossed = has_probes and bool(statistics.depth.rays.any())
    wanted: dict[str, tuple[bool, Callable[[Results, Statistics], go.Figure]]] = {
        "probe_accuracy": (has_probes, _probe_accuracy),
        "ranking": (has_rays, _ranking),
        "margins": (has_rays, _margins),
        "accuracy": (bool(statistics.clean["n"]), _accuracy),
        "anisotropy": (bool(statistics.by_direction.anisotropy_n.any()), _anisotropy),
        "depth": (crossed, _depth),
        "tap_crossings": (crossed, _tap_crossings),
    }
    return {
        name: draw(results, statistics) for name, (has_data, draw) in wanted.items() if has_data
    }


def _probe_accuracy(results: Results, _: Statistics) -> go.Figure:
    figure, taps = go.Figure(), results.info["probes"]["taps"]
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
    axes = {"xaxis": {"type": "category"}, "yaxis": {"title": "held out", "tickformat": ".0%"}}
    return styled(figure, 320, **axes)


def _symbols(medians: "np.ndarray", censored: str) -> list[str]:
    return np.where(np.isinf(medians), censored, "circle").tolist()


def _ranking(results: Results, statistics: Statistics) -> go.Figure:
    table = statistics.by_direction.query("rays > 0").sort_values("median", ascending=False)
    x, error = whiskers(table, "median")
    colours = [colour(name, results.directions) for name in table.direction]
    figure = go.Figure().add_scatter(
        x=x,
        y=[f"{text(row.direction)} (n = {row.rays:,})" for row in table.itertuples()],
        error_x=error | {"color": MUTED},
        mode="markers",
        marker={
            "size": 11,
            "color": colours,
            "symbol": _symbols(table["median"].to_numpy(), "triangle-right"),
        },
        hovertemplate="%{y}: %{x:.3g}<extra></extra>",
    )
    nearest = statistics.nearest
    if math.isfinite(nearest["median"]):
        if not any(name.partition(":")[0] == "gaussian" for name in results.directions):
            root = math.sqrt(math.prod(results.info["model"]["input_shape"]))
            figure.add_scatter(
                x=[root * nearest["median"]],
                y=["random ray, by theory alone"],
                mode="markers",
                marker={"size": 11, "color": MUTED, "symbol": "circle-open"},
                hovertemplate="√d times the nearest boundary: %{x:.3g}<extra></extra>",
            )
        figure.add_scatter(
            x=[nearest["median"]],
            y=[f"nearest boundary, at most (n = {nearest['n']:,})"],
            mode="markers",
            marker={"size": 12, "color": "#1d2433", "symbol": "diamond"},
            hovertemplate="%{y}: %{x:.3g}<extra></extra>",
        )
    axis = log_axis("median margin ε, with its 95% interval")
    places = [(-x, y) for trace in figure.data for x, y in zip(trace.x, trace.y, strict=True)]
    figure.update_yaxes(categoryorder="array", categoryarray=[name for _, name in sorted(places)])
    return styled(figure, 106 + 34 * len(places), showlegend=False, xaxis=axis, margin_t=10)


def _margins(results: Results, statistics: Statistics) -> go.Figure:
    figure, table = go.Figure(), statistics.by_class
    shown = sorted(table.groupby("class").inputs.max().nlargest(_MOST_CLASSES).index)
    for place, name in enumerate(results.directions):
        rows = table[(table.direction == name) & table["class"].isin(shown)]
        y, error = whiskers(rows.assign(eps_max=results.courses[name]["eps_max"]), "median")
        shift = 0.6 * ((place + 0.5) / len(results.directions) - 0.5)
        figure.add_scatter(
            x=[shown.index(k) + shift for k in rows["class"]],
            y=y,
            error_y=error,
            name=text(name),
            mode="markers",
            marker={"size": 9, "symbol": _symbols(rows["median"].to_numpy(), "triangle-up")},
            marker_color=colour(name, results.directions),
            text=[f"n = {row.rays}, {row.censored:.0%} censored" for row in rows.itertuples()],
            hovertemplate="%{y:.3g} (%{text})",
        )
    inputs = table.groupby("class").inputs.max()
    labels = [f"{text(results.class_name(k)[:24])}<br>n = {inputs[k]}" for k in shown]
    classes = {"tickvals": list(range(len(shown))), "ticktext": labels, "showgrid": False}
    return styled(figure, 420, xaxis=classes, yaxis=log_axis("median margin ε"))


def _accuracy(results: Results, statistics: Statistics) -> go.Figure:
    figure = go.Figure()
    for name in results.directions:
        curve = statistics.accuracy[statistics.accuracy.direction == name][1:]
        line = {"color": colour(name, results.directions)}
        figure.add_scatter(
            x=curve.eps.tolist(), y=curve.accuracy.tolist(), name=text(name), line=line
        )
    what = "correct, not yet flipped" if statistics.clean["labelled"] else "not yet flipped"
    share = {
        "title": f"{what} (n = {statistics.clean['n']:,})",
        "tickformat": ".0%",
        "range": [0, 1.02],
    }
    return styled(figure, xaxis=log_axis("ε"), yaxis=share)


def _anisotropy(results: Results, _: Statistics) -> go.Figure:
    figure, rays = go.Figure(), measured(results.rays).dropna(subset="isotropic_margin")
    for name, group in rays.groupby("direction", sort=False):
        spread = np.quantile(least_anisotropy(group), [0.05, 0.25, 0.5, 0.75, 0.95])
        parts = zip(
            ("lowerfence", "q1", "median", "q3", "upperfence"), spread.tolist(), strict=True
        )
        figure.add_box(
            y=[f"{text(name)} (n = {len(group):,})"],
            orientation="h",
            marker_color=colour(str(name), results.directions),
            name=text(name),
            **{part: [value] for part, value in parts},
        )
    root = math.sqrt(math.prod(results.info["model"]["input_shape"]))
    figure.add_vline(root, line={"color": MUTED, "dash": "dash"})
    figure.add_annotation(
        x=math.log10(root),
        y=1,
        yref="paper",
        yanchor="bottom",
        text=f"√d = {root:.3g}",
        showarrow=False,
    )
    axis = log_axis("anisotropy A")
    return styled(figure, 150 + 44 * len(figure.data), showlegend=False, xaxis=axis)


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
    return styled(
        figure, xaxis={"type": "category"}, yaxis=log_axis("tap's crossing / margin, median")
    )


def rung_colours(taps: int) -> list[str]:
    return [*sample_colorscale("Viridis", np.linspace(0.9, 0.1, taps).tolist()), "#111111"]


def ray_figure(ladder: Ladder) -> go.Figure:
    """Both ladders and the depth staircase, on one axis."""
    figure = make_subplots(
        3, shared_xaxes=True, row_heights=[0.38, 0.38, 0.24], vertical_spacing=0.03
    )
    eps, taps = ladder.eps.tolist(), len(ladder.rungs) - 1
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
    staircase = go.Scatter(x=eps, y=steps, name="depth", line={"shape": "hv", "color": "#111111"})
    figure.add_trace(staircase, row=3, col=1)
    for at, _ in ladder.crossings[:50]:
        figure.add_vline(at, line={"color": MUTED, "dash": "dot", "width": 1})
    ticks = [*range(0, taps - 1, max(1, taps // 4)), taps]
    labels = [*map(str, ticks[:-1]), "never locks"]
    figure = styled(figure, 620).update_xaxes(title="ε", row=3)
    figure.update_yaxes(title="frozen γ", zeroline=True, row=1)
    figure.update_yaxes(title="moving γ", zeroline=True, row=2)
    return figure.update_yaxes(title="depth", tickvals=ticks, ticktext=labels, row=3)
