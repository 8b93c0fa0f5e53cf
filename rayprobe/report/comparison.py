"""A comparison of runs in words, figures and a page."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from rayprobe.report import page, style, terminal
from rayprobe.report.numbers import (
    anisotropy,
    count,
    interval,
    number,
    percent,
    ratio,
    reentry,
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
from rayprobe.report.units import Units, direction_meaning
from rayprobe.results.pairing import Pairing
from rayprobe.results.rows import NEAREST
from rayprobe.runs.settings import NEAREST_RAY

_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_MOST_CLASSES, _MOST_WORSE = 24, 200


def _median(row: Mapping[Any, Any]) -> str:
    if row["direction"] != NEAREST:
        return number(row["median"], row["eps_max"])
    return f"≤ {number(row['median'])}" if math.isfinite(row["median"]) else "not found"


def text_table(pairing: Pairing) -> pd.DataFrame:
    baseline = pairing.baseline
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "run": row["run"],
            "pairs": f"{row['rays']:,}",
            "median": _median(row),
            "ratio": "" if row["run"] == baseline else ratio(row),
            "95% interval": "" if row["run"] == baseline else interval(row, "ratio"),
            "no flip": percent(row["censored"]),
            "comes back": reentry(row),
            "anisotropy": anisotropy(row),
        }
        for row in pairing.by_direction.to_dict("records")
    )


def _units(pairing: Pairing) -> Units:
    return Units(pairing.runs[pairing.baseline])


def accuracy_table(pairing: Pairing) -> pd.DataFrame:
    rows: dict[str, dict[str, str]] = {}
    for row in pairing.robust_accuracy.to_dict("records"):
        heading = (
            f"robust at {_units(pairing).budget(row['eps'])}" if row["eps"] else "clean accuracy"
        )
        cells = rows.setdefault(row["run"], {"run": row["run"], "inputs": f"{row['n']:,}"})
        cells[heading] = "≤ " * bool(row["eps"]) + percent(row["accuracy"])
    return pd.DataFrame(rows.values())


def class_table(pairing: Pairing) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "class": row["name"],
            "run": row["run"],
            "inputs": row["inputs"],
            "baseline": number(row["baseline"]),
            "median": number(row["median"]),
            "ratio": ratio(row),
            "95% interval": interval(row, "ratio"),
        }
        for row in pairing.by_class.to_dict("records")
    )


def worse_table(pairing: Pairing) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "sample": row["sample"],
            "class": pairing.runs[row["run"]].class_name(row["class"]),
            "run": row["run"],
            "baseline ε": number(row["before"]),
            "its ε": number(row["after"]) if row["after"] else "misclassified",
            **({"file": row["path"]} if isinstance(row["path"], str) else {}),
        }
        for row in pairing.worse.head(_MOST_WORSE).to_dict("records")
    )


def about_inputs(pairing: Pairing) -> Iterator[str]:
    for name in (name for name in pairing.runs if name != pairing.baseline):
        rows = [row for row in pairing.by_class.to_dict("records") if row["run"] == name]
        classes = [row for row in rows if row["inputs"] >= 3 and not math.isnan(row["ratio"])]
        if len(classes) > 1:
            least, *_, most = sorted(classes, key=lambda row: row["ratio"])
            yield (
                f"By class, the ratio for {name} runs from {ratio(least)} (“{least['name']}”) to "
                f"{ratio(most)} (“{most['name']}”)."
            )
        if len(worse := pairing.worse[pairing.worse.run == name]):
            wrong = int((worse.after == 0).sum())
            yield (
                f"In {name}, {count(len(worse), 'input')} got worse: {wrong:,} misclassified, and "
                f"{len(worse) - wrong:,} with a shorter margin."
            )


def method(pairing: Pairing) -> str:
    labelled = all(run.inputs.label.notna().all() for run in pairing.runs.values())
    attack = f" The nearest boundary is the one that the attack `{pairing.attack}` found." * bool(
        pairing.attack
    )
    return (
        f"Each run is paired with {pairing.baseline} on the inputs that each of the two "
        f"{'gets right' if labelled else 'gives the same class'}, and rays end where the shorter "
        f"one does.{attack}"
    )


def findings(pairing: Pairing) -> Iterator[str]:
    baseline = pairing.baseline
    table = pairing.by_direction[
        (pairing.by_direction.run != baseline) & (pairing.by_direction.direction != NEAREST_RAY)
    ]
    table = table.sort_values("direction", key=lambda names: names != NEAREST, kind="stable")
    for row in table[(table.direction == pairing.measure) | (len(pairing.runs) == 2)].to_dict(
        "records"
    ):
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
            f"{where}, the median margin of {row['run']} is {ratio(row)} times that of {baseline}"
            f"{'' if clear else ', which does not establish a difference'}."
            + (further if row["differing"] else "")
        )


def figures(pairing: Pairing) -> dict[str, go.Figure]:
    drawn = {"ratios": _dots(pairing, "ratio"), "accuracy": _accuracy(pairing)}
    if pairing.by_direction.anisotropy.notna().any():
        drawn["anisotropy"] = _dots(pairing, "anisotropy")
    if pairing.directions:
        drawn["reentry"] = _reentry(pairing)
    if len(pairing.depth) and pairing.depth.rays.any():
        drawn["depth"] = _depth(pairing)
    if len(pairing.by_class):
        drawn["classes"] = _classes(pairing)
    if len(pairing.runs) > 2 or "step" in pairing.runs[pairing.baseline].info["model"]["facts"]:
        for kind in ("accuracy", "margin", "depth"):
            if len(
                rows := pairing.series[
                    pairing.series.measure.str.removeprefix("robust ").str.startswith(kind)
                ]
            ):
                drawn[f"{kind}_by_step"] = _by_step(pairing, rows, kind)
    return drawn


def _by_rows(pairing: Pairing, table: pd.DataFrame, key: str, column: str, title: str) -> go.Figure:
    """A row for each value of `key`, with a dot for each run."""
    figure, runs, keys = (
        go.Figure(),
        list(dict.fromkeys(table.run)),
        list(dict.fromkeys(table[key])),
    )
    for place, name in enumerate(runs):
        rows = table[table.run == name]
        x, error = whiskers(rows.drop(columns="eps_max", errors="ignore"), column)
        figure.add_scatter(
            x=x,
            y=[keys.index(one) + 0.6 * ((place + 0.5) / len(runs) - 0.5) for one in rows[key]],
            error_x=error,
            name=text(name),
            mode="markers",
            marker={"size": 9, "color": colour(name, list(pairing.runs))},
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
            name=f"{text(pairing.baseline)} (baseline)",
        )
    height = 130 + len(keys) * min(70, 18 + 10 * len(runs))
    return styled(
        figure, height, xaxis=log_axis(title), yaxis=rows_axis([label(one) for one in keys])
    )


def _dots(pairing: Pairing, column: str) -> go.Figure:
    table = pairing.by_direction.dropna(subset=column)
    if column == "ratio":
        return _by_rows(
            pairing,
            table[table.run != pairing.baseline],
            "direction",
            column,
            "median margin / the baseline's",
        )
    return _by_rows(pairing, table, "direction", column, "median anisotropy")


def _classes(pairing: Pairing) -> go.Figure:
    table = pairing.by_class.dropna(subset="ratio")
    commonest = table.groupby("class").inputs.max().nlargest(_MOST_CLASSES).index
    return _by_rows(
        pairing,
        table[table["class"].isin(commonest)].sort_values("ratio"),
        "name",
        "ratio",
        "median margin / the baseline's",
    )


def _by_step(pairing: Pairing, table: pd.DataFrame, kind: str) -> go.Figure:
    figure, measures = go.Figure(), list(dict.fromkeys(table.measure))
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
        "margin": log_axis(f"median margin ε ({_units(pairing).symbol})"),
        "depth": {"title": "mean depth of clean inputs", "rangemode": "tozero"},
    }
    has_steps = "step" in pairing.runs[pairing.baseline].info["model"]["facts"]
    return styled(
        figure,
        340,
        xaxis={"title": "step" if has_steps else "run, in the order given"},
        yaxis=axes[kind],
    )


def _line(pairing: Pairing, run: Any, direction: Any) -> dict[str, str]:
    order = [NEAREST] * (NEAREST in set(pairing.accuracy.direction)) + pairing.directions
    dash = _DASHES[order.index(direction) % len(_DASHES)]
    return {"color": colour(run, list(pairing.runs)), "dash": dash}


def _accuracy(pairing: Pairing) -> go.Figure:
    figure, curves = go.Figure(), pairing.accuracy
    if NEAREST in set(curves.direction):
        curves = curves[curves.direction == NEAREST]
    for (direction, run), curve in curves.groupby(["direction", "run"], sort=False):
        figure.add_scatter(
            x=curve.eps.tolist()[1:],
            y=curve.accuracy.tolist()[1:],
            name=text(f"{run}, {direction} (n = {curve.inputs.iloc[0]:,})"),
            line=_line(pairing, run, direction),
        )
    share = {"title": "still correct", "tickformat": ".0%", "range": [0, 1.02]}
    return styled(figure, xaxis=log_axis(_units(pairing).axis), yaxis=share)


def _reentry(pairing: Pairing) -> go.Figure:
    figure, table = go.Figure(), pairing.by_direction[pairing.by_direction.direction != NEAREST]
    for name, rows in table.groupby("run", sort=False):
        figure.add_bar(
            x=[f"{text(row.direction)} (n = {row.rays:,})" for row in rows.itertuples()],
            y=rows.reenters.tolist(),
            name=text(name),
            marker_color=colour(str(name), list(pairing.runs)),
        )
    return styled(figure, 300, yaxis={"title": "rays seen to come back", "tickformat": ".0%"})


def _depth(pairing: Pairing) -> go.Figure:
    figure = make_subplots(2, shared_xaxes=True, row_heights=[0.65, 0.35], vertical_spacing=0.05)
    for (direction, run), curve in pairing.depth.groupby(["direction", "run"], sort=False):
        name = f"{run}, {direction}"
        style.depth_curves(figure, curve, name, _line(pairing, run, direction))
    return style.depth_axes(figure, "mean depth / layers", 1)


def comparison_page(pairing: Pairing) -> bytes:
    return page.render(
        "comparison.html.jinja",
        figures(pairing),
        runs={name: run.info for name, run in pairing.runs.items()},
        baseline=pairing.baseline,
        definition=_units(pairing).definition(),
        meanings={
            name: meaning for name in pairing.directions if (meaning := direction_meaning(name))
        },
        caveats=pairing.caveats,
        findings=list(findings(pairing)),
        about_inputs=list(about_inputs(pairing)),
        method=method(pairing),
        table=text_table(pairing),
        accuracies=accuracy_table(pairing),
        classes=class_table(pairing),
        worse=worse_table(pairing),
        more_worse=max(0, len(pairing.worse) - _MOST_WORSE),
    )


def comparison_text(pairing: Pairing) -> str:
    table = text_table(pairing)
    if len(pairing.runs) > 2:
        table = table[table.direction == pairing.measure]
    sentences = [*findings(pairing), *about_inputs(pairing)] if len(pairing.runs) == 2 else []
    blocks = [
        terminal.bullets(pairing.caveats, "Warning: "),
        terminal.bullets([_units(pairing).definition()], ""),
        *map(terminal.text_table, (accuracy_table(pairing), table)),
        terminal.bullets([*sentences, method(pairing)]),
    ]
    return "\n\n".join(filter(None, blocks))
