"""A stress test as people read it: sentences, tables and charts."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rayprobe.common.wording import count, listed
from rayprobe.report import style
from rayprobe.report.numbers import MISSING, Row, percent
from rayprobe.report.subject import Reported
from rayprobe.results import corruptions
from rayprobe.schema.outcomes import Guarantee
from rayprobe.schema.run import CurvePlan

_MOST_SENTENCES = 8
_MOST_FEATURES_NAMED = 3
_MOST_LINES = 15
_MEANINGS = {
    Guarantee.PROVED: "proved, so that no earlier flip exists",
    Guarantee.EXHAUSTIVE: "exhaustive, as every step was tried",
    Guarantee.BRACKETED: "bracketed: the flip is real, but an earlier one may have been missed",
}


def _plain(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.12g}"


def strength_at(plan: CurvePlan, eps: float) -> str:
    """On a curve that goes both ways, a distance from its start stands for either."""
    if math.isnan(eps):
        return MISSING
    if math.isinf(eps):
        return f"past {strength_at(plan, plan.reach)}"
    if plan.whole_steps:
        eps = math.floor(eps)  # A median may lie between two steps.
    if not plan.both_ways:
        return _plain(plan.strength(eps))
    if plan.start == 0:
        return _plain(eps)
    return f"{_plain(plan.start)} ± {_plain(eps)}"


def _in_words(plan: CurvePlan, eps: float) -> str:
    return plan.wording.replace("{}", strength_at(plan, eps))


def _ranked(run: Reported) -> list[Row]:
    """The most harmful first: columns by their median in deviations, others by their flips."""
    table = run.by_corruption[run.by_corruption.n > 0]
    in_deviations = table.assign(
        half=table["median"] / table.deviation, first=table.tenth / table.deviation
    )
    return list(
        in_deviations.sort_values(["half", "first", "never"], kind="stable").to_dict("records")
    )


def lowest_accuracy(run: Reported) -> Iterator[str]:
    table = run.corruption_accuracy
    if not table.n.max():
        return
    worst = table.nsmallest(1, "accuracy").to_dict("records")[0]
    plan = run.results.curves[worst["corruption"]]
    where = plan.wording.replace("{}", _plain(worst["strength"]))
    yield (
        f"Accuracy is lowest under {where}: {percent(worst['accuracy'])} (95% interval "
        f"{percent(worst['accuracy_low'], 0)} to {percent(worst['accuracy_high'], 0)})."
    )
    mce = corruptions.mean_corruption_error(run.results, run.counted)
    if not math.isnan(mce):
        yield f"The mean corruption error (mCE) is {mce:.1f}, where AlexNet has 100."


def easiest_features(run: Reported) -> Iterator[str]:
    columns = [row for row in _ranked(run) if row["deviation"] > 0 and row["never"] < 1]
    if columns:
        names = listed([row["corruption"] for row in columns[:_MOST_FEATURES_NAMED]])
        yield f"In standard deviations, these features flip a decision most easily: {names}."


def breaking_points(run: Reported) -> Iterator[str]:
    things = "pictures" if run.units.is_picture else "inputs"
    for row in _ranked(run)[:_MOST_SENTENCES]:
        plan = run.results.curves[row["corruption"]]
        if row["never"] == 1:
            yield f"No flip was found up to {_in_words(plan, plan.reach)}."
        elif math.isinf(row["tenth"]):
            yield f"Under a tenth of the {things} break by {_in_words(plan, plan.reach)}."
        elif math.isinf(row["median"]):
            yield (
                f"A tenth of the {things} break by {_in_words(plan, row['tenth'])}, and "
                f"{percent(row['never'], 0)} last to the end."
            )
        else:
            yield (
                f"A tenth of the {things} break by {_in_words(plan, row['tenth'])}, and half by "
                f"{_in_words(plan, row['median'])}."
            )


def guarantees(run: Reported) -> Iterator[str]:
    rays = corruptions.nearer_ways(run.results)
    parts = []
    for guarantee, meaning in _MEANINGS.items():
        if n := int((rays.guarantee == guarantee).sum()):
            parts.append(f"{n:,} {'is' if n == 1 else 'are'} {meaning}")
    if parts:
        yield f"Of {count(len(rays), 'curve')}, {'; '.join(parts)}."


def breaking_table(run: Reported) -> pd.DataFrame:
    rows = []
    for row in _ranked(run):
        plan = run.results.curves[row["corruption"]]
        ends = [strength_at(plan, row[f"median_{end}"]) for end in ("low", "high")]
        cells = {
            "corruption": plan.corruption,
            "unit": plan.unit,
            "a tenth by": strength_at(plan, row["tenth"]),
            "half by": strength_at(plan, row["median"]),
            "95% interval": " to ".join(dict.fromkeys(ends)),
        }
        if plan.deviation is not None:
            cells["in std"] = _plain(row["half"]) if math.isfinite(row["half"]) else MISSING
        cells["no flip"] = percent(row["never"], 0)
        cells["comes back"] = percent(row["comes_back"], 0)
        rows.append(cells)
    table = pd.DataFrame(rows).fillna("")
    return table.loc[:, (table != "").any()]


def on_breaking_points(run: Reported) -> str:
    if not _ranked(run):
        return ""
    inputs = count(int(run.by_corruption.n.max()), "correct input")
    return (
        f"Where the answer first changes, among {inputs}. A curve that goes both ways breaks at "
        "the nearer of its flips. More may come back unseen."
    )


def accuracy_table(run: Reported, with_intervals: bool = False) -> pd.DataFrame:
    rows: dict[str, dict[str, str]] = {}
    for row in run.corruption_accuracy.to_dict("records"):
        text = f"{percent(row['accuracy'], 0)} at {_plain(row['strength'])}"
        if with_intervals:
            text += f"\n[{100 * row['accuracy_low']:.0f}, {100 * row['accuracy_high']:.0f}]"
        if with_intervals and not math.isnan(row["held"]):
            text += f", {percent(row['held'], 0)} held"
        cells = rows.setdefault(row["corruption"], {"accuracy under": row["corruption"]})
        cells[f"severity {row['severity']}"] = text
    table = pd.DataFrame(rows.values())
    return table[sorted(table.columns)].fillna(MISSING)


def on_accuracy(run: Reported) -> str:
    table = run.corruption_accuracy
    widest = max(
        (table.accuracy_high - table.accuracy).max(), (table.accuracy - table.accuracy_low).max()
    )
    text = f"Each is measured at that strength, on {count(len(run.counted), 'input')}"
    if math.isfinite(widest):
        text += f", and its 95% interval lies within {100 * widest:.0f} points"
    if any(plan.both_ways for plan in run.results.curves.values()):
        return f"{text}. Of two ways, the worse is given."
    return f"{text}."


def by_severity(run: Reported) -> go.Figure | None:
    table = run.corruption_accuracy
    if not table.n.max():
        return None
    means = table.groupby("corruption", sort=False).accuracy.mean()
    labels = list(run.results.curves)
    figure = go.Figure()
    for label in means.nsmallest(_MOST_LINES).index:
        own = table[table.corruption == label]
        figure.add_scatter(
            x=own.severity.tolist(),
            y=own.accuracy.tolist(),
            customdata=own.strength.tolist(),
            name=style.label(label),
            mode="lines+markers",
            line={"color": style.colour(label, labels)},
            hovertemplate="%{y:.1%} at %{customdata:.3g}",
        )
    return style.styled(
        figure,
        xaxis={"title": "severity", "dtick": 1},
        yaxis={"title": "accuracy", "tickformat": ".0%", "range": [0, 1.02]},
    )


def held_so_far(run: Reported) -> go.Figure | None:
    """Corruptions have their own units, so each is drawn against the share of its range."""
    rays = corruptions.nearer_ways(run.results)
    if not len(rays):
        return None
    figure = go.Figure()
    for row in _ranked(run)[:_MOST_LINES]:
        plan = run.results.curves[row["corruption"]]
        margins = rays.margin[rays.direction == plan.corruption].to_numpy(float)
        eps = np.unique([0, *margins[np.isfinite(margins)], plan.reach])
        figure.add_scatter(
            x=(eps / plan.reach).tolist(),
            y=(margins[:, None] > eps).mean(0).tolist(),
            text=[style.text(_in_words(plan, one)) for one in eps],
            name=f"{style.label(plan.corruption)}, to {strength_at(plan, plan.reach)}",
            mode="lines",
            line={"color": style.colour(plan.corruption, list(run.results.curves)), "shape": "hv"},
            hovertemplate="%{y:.1%} hold to %{text}<extra></extra>",
        )
    return style.styled(
        figure,
        xaxis={"title": "share of the corruption's range", "tickformat": ".0%"},
        yaxis={"title": "correct inputs that have held", "tickformat": ".0%", "range": [0, 1.02]},
    )
