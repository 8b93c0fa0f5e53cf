"""A comparison of runs in words, figures and a page."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from rayprobe.report import page, style
from rayprobe.report.numbers import MISSING, anisotropy, interval, number, percent, reentry
from rayprobe.report.style import MUTED, colour, log_axis, styled, text, whiskers
from rayprobe.results.pairing import NEAREST, Pairing

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_BOUND = {"estimate": "", "at least": "> ", "at most": "< "}


def _ratio(row: Mapping[Any, Any]) -> str:
    return (
        MISSING if math.isnan(row["ratio"]) else f"{_BOUND[row['ratio_is']]}{number(row['ratio'])}"
    )


def _median(row: Mapping[Any, Any]) -> str:
    if row["direction"] != NEAREST:
        return number(row["median"], row["eps_max"])
    return f"≤ {number(row['median'])}" if math.isfinite(row["median"]) else "not found"


def text_table(pairing: Pairing) -> pd.DataFrame:
    baseline = next(iter(pairing.runs))
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "run": row["run"],
            "pairs": f"{row['rays']:,}",
            "median": _median(row),
            "ratio": "" if row["run"] == baseline else _ratio(row),
            "95% interval": "" if row["run"] == baseline else interval(row, "ratio"),
            "censored": percent(row["censored"]),
            "re-enter": reentry(row),
            "anisotropy": anisotropy(row),
        }
        for row in pairing.by_direction.to_dict("records")
    )


def findings(pairing: Pairing) -> Iterator[str]:
    baseline = next(iter(pairing.runs))
    caps = ", ".join(f"{name} {cap:g}" for name, cap in pairing.caps.items())
    attack = f", and the nearest boundary is bounded by {pairing.attack}" if pairing.attack else ""
    inputs = pairing.rays[baseline]["sample"].nunique()
    labelled = pairing.rays[baseline].label.notna().all()
    how = "gets right" if labelled else "gives the same class"
    yield (
        f"Rays are paired on the {inputs:,} inputs that every model {how}. ε is capped at "
        f"{caps}{attack}."
    )
    for row in pairing.by_direction[pairing.by_direction.run != baseline].to_dict("records"):
        where = (
            "To the nearest boundary found"
            if row["direction"] == NEAREST
            else f"Along {row['direction']}"
        )
        if not row["rays"] or math.isnan(row["ratio"]):
            yield f"{where}, {row['run']} and {baseline} have too few flips for a ratio."
            continue
        clear = row["differing"] and (row["ratio_low"] > 1.001 or row["ratio_high"] < 0.999)
        further = (
            f" It is the longer in {percent(row['further'], 0)} of the {row['differing']:,} pairs "
            "that differ."
        )
        yield (
            f"{where}, the median margin of {row['run']} is {_ratio(row)} times that of {baseline}"
            f"{'' if clear else ', which does not establish a difference'}."
            + (further if row["differing"] else "")
        )


def figures(pairing: Pairing) -> dict[str, go.Figure]:
    drawn = {"ratios": _dots(pairing, "ratio"), "accuracy": _accuracy(pairing)}
    if pairing.by_direction.anisotropy.notna().any():
        drawn["anisotropy"] = _dots(pairing, "anisotropy")
    drawn["reentry"] = _reentry(pairing)
    if len(pairing.depth) and pairing.depth.rays.any():
        drawn["depth"] = _depth(pairing)
    return drawn


def _dots(pairing: Pairing, column: str) -> go.Figure:
    figure, runs = go.Figure(), list(pairing.runs)
    for name in runs[column == "ratio" :]:
        rows = pairing.by_direction[pairing.by_direction.run == name].dropna(subset=column)
        x, error = whiskers(rows.drop(columns="eps_max"), column)
        figure.add_scatter(
            x=x,
            y=[f"{text(row.direction)} (n = {row.rays:,})" for row in rows.itertuples()],
            error_x=error,
            name=text(name),
            mode="markers",
            orientation="h",
            marker={"size": 10, "color": colour(name, runs)},
        )
    title = "median anisotropy A"
    if column == "ratio":
        figure.add_vline(1, line={"color": MUTED, "dash": "dash"})
        title = f"median margin, as a multiple of that of {text(runs[0])}"
    height = 170 + 20 * len(runs) * (1 + len(pairing.directions))
    return styled(figure, height, xaxis=log_axis(title), scattermode="group")


def _line(pairing: Pairing, run: Any, direction: Any) -> dict[str, str]:
    dash = _DASHES[pairing.directions.index(direction) % len(_DASHES)]
    return {"color": colour(run, list(pairing.runs)), "dash": dash}


def _accuracy(pairing: Pairing) -> go.Figure:
    figure = go.Figure()
    for (direction, run), curve in pairing.accuracy.groupby(["direction", "run"], sort=False):
        figure.add_scatter(
            x=curve.eps.tolist()[1:],
            y=curve.accuracy.tolist()[1:],
            name=text(f"{run}, {direction} (n = {curve.inputs.iloc[0]:,})"),
            line=_line(pairing, run, direction),
        )
    share = {"title": "correct and not yet flipped", "tickformat": ".0%", "range": [0, 1.02]}
    return styled(figure, xaxis=log_axis("ε"), yaxis=share)


def _reentry(pairing: Pairing) -> go.Figure:
    figure, table = go.Figure(), pairing.by_direction[pairing.by_direction.direction != NEAREST]
    for name, rows in table.groupby("run", sort=False):
        figure.add_bar(
            x=[f"{text(row.direction)} (n = {row.rays:,})" for row in rows.itertuples()],
            y=rows.reenters.tolist(),
            name=text(name),
            marker_color=colour(str(name), list(pairing.runs)),
        )
    return styled(figure, 300, yaxis={"title": "rays seen to re-enter", "tickformat": ".0%"})


def _depth(pairing: Pairing) -> go.Figure:
    figure = make_subplots(2, shared_xaxes=True, row_heights=[0.65, 0.35], vertical_spacing=0.05)
    for (direction, run), curve in pairing.depth.groupby(["direction", "run"], sort=False):
        name = f"{run}, {direction}"
        style.depth_curves(figure, curve, name, _line(pairing, run, direction))
    return style.depth_axes(figure, "mean depth / taps, where it locks", 1)


def comparison_page(pairing: Pairing) -> bytes:
    return page.render(
        "comparison.html.jinja",
        figures(pairing),
        runs={name: run.info for name, run in pairing.runs.items()},
        caveats=pairing.caveats,
        findings=list(findings(pairing)),
        table=text_table(pairing),
    )


def comparison_text(pairing: Pairing) -> str:
    sentences = page.bullets([*findings(pairing), *pairing.caveats])
    return f"{page.text_table(text_table(pairing))}\n\n{sentences}"
