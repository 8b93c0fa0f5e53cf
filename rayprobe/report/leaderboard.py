"""The leaderboard as people read it: a table, sentences, a chart and LaTeX."""

import math

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from rayprobe.common.wording import count, listed
from rayprobe.report import latex_tables, notes, style
from rayprobe.report.numbers import MISSING, Row, interval, number, percent
from rayprobe.report.units import Units
from rayprobe.results.doubts import doubts_in_words
from rayprobe.results.figures_of_merit import MEAN, Merit
from rayprobe.results.leaderboard import BestRun, Leaderboard

_MOST_NAMES = 6
_MOST_FIGURES_ACROSS = 3  # With more, the figures go down the side, and the models across.
_MARK = "*"


def some_of(names: list[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return listed(names)
    return listed([*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} others"])


def heading(board: Leaderboard, merit: Merit) -> str:
    if merit is board.clean:
        return "clean accuracy"
    if merit.direction is not None:
        return f"margin along {merit.direction}"
    if merit.eps is not None:
        what = "certified" if merit.is_certified else "robust"
        return f"{what} at {Units(next(iter(board.runs.values()))).budget(merit.eps)}"
    return "mean accuracy" if merit.name == MEAN else merit.name


def _cell(row: Row, merit: Merit) -> str:
    name = merit.name
    if math.isnan(row[name]):
        return MISSING
    if merit.direction is not None:
        text = f"{number(row[name])} [{interval(row, name)}]"
    else:
        low, high = (f"{100 * row[f'{name}_{end}']:.0f}" for end in ("low", "high"))
        text = f"{percent(row[name])} [{low}, {high}]"
        if merit.eps and row[name] and not merit.is_certified:
            text = f"≤ {text}"
    return text + (_MARK if row.get(f"{name}_may_be_best") else " ")


def _as_text(board: Leaderboard) -> pd.DataFrame:
    rows = []
    for row in board.table.to_dict("records"):
        cells = {"model": row["model"]}
        cells |= {heading(board, one): _cell(row, one) for one in (board.clean, *board.merits)}
        if "mce" in row:
            cells["mCE"] = MISSING if math.isnan(row["mce"]) else f"{row['mce']:.1f}"
        cells["parameters"] = f"{row['parameters']:,}"
        cells["ms a pass"] = number(row["ms_per_pass"])
        rows.append(cells)
    return pd.DataFrame(rows)


def table(board: Leaderboard) -> pd.DataFrame:
    cells = _as_text(board)
    if len(board.merits) <= _MOST_FIGURES_ACROSS:
        return cells
    return cells.set_index("model").T.reset_index(names="").rename_axis(columns=None)


def note(board: Leaderboard) -> str:
    first = next(iter(board.runs.values()))
    inputs = count(len(board.clean.scores), "input")
    sentences = [f"All are measured on the same {inputs}, with 95% intervals in brackets."]
    if board.merits:
        sentences.append(
            f"{_MARK} marks the best, and those that a paired test cannot tell from it."
        )
    if first.curves:
        sentences.append("A corruption's figure is the accuracy over its five severities.")
        return " ".join(sentences)
    if first.settings.smoothing is not None:
        for name, run in board.runs.items():
            sentences.append(f"{name}: {notes.on_smoothing(run)}")
        return " ".join(sentences)
    searches = {name: listed(run.searches) for name, run in board.runs.items()}
    if len(set(searches.values())) == 1:
        sentences.append(f"Flips were sought by {listed(first.searches)}.")
    else:
        sentences += [f"In {name}, flips were sought by {own}." for name, own in searches.items()]
    return " ".join(sentences)


def about_the_best(board: Leaderboard) -> list[str]:
    """For each budget, or for a stress test's main figure."""
    merits = [merit for merit in board.merits if merit.eps or merit is board.merits[0]]
    bests = [(merit, board.best(merit)) for merit in merits]
    return [_about_one_best(board, merit, best) for merit, best in bests if best is not None]


def _about_one_best(board: Leaderboard, merit: Merit, best: BestRun) -> str:
    noun = "checkpoint" if board.is_series else "model"
    inputs = count(len(merit.scores), "input")
    if merit.direction is not None:
        measure = f"By the margin along {merit.direction}"
        value = "past the rays' end" if math.isinf(best.value) else f"of {number(best.value)}"
        result = f"a median {value} over {inputs}, where a misclassified one counts as 0"
    elif merit.eps is not None:
        measure = f"At ε = {Units(board.runs[best.run]).budget(merit.eps)}"
        what = "certified accuracy of" if merit.is_certified else "robust accuracy of at most"
        result = f"a {what} {percent(best.value)} on {inputs}"
    else:
        measure = "Over all corruptions" if merit.name == MEAN else f"Under {merit.name}"
        result = f"an accuracy of {percent(best.value)} on {inputs}"

    if len(board.runs) == 1:
        return f"{measure}, {best.run} has {result}."
    if len(best.tied) + 1 == len(board.runs):
        return f"{measure}, no {noun} is best: each has {result}."
    if best.tied:
        sentence = f"{measure}, {some_of([*best.tied, best.run])} tie as the best, with {result}."
    else:
        sentence = f"{measure}, the best {noun} is {best.run}, with {result}."
    if best.rivals:
        return f"{sentence} Within sampling error, {some_of(best.rivals)} may be as good."
    return f"{sentence} The lead over the others is more than sampling error."


def against_clean_accuracy(board: Leaderboard) -> go.Figure | None:
    """A model above the line is more robust than its accuracy foretells."""
    if not board.merits or board.merits[0].direction is not None:
        return None
    main = board.merits[0]
    rows = board.table.dropna(subset=[board.clean.name, main.name])
    if len(rows) < 2:
        return None
    figure = go.Figure()
    for name, own in rows.groupby("model", sort=False):
        across = style.whiskers(own, board.clean.name)
        up = style.whiskers(own, main.name)
        figure.add_scatter(
            x=across.values,
            y=up.values,
            error_x=across.bars,
            error_y=up.bars,
            name=style.text(name),
            mode="markers",
            marker={"size": 11, "color": style.colour(str(name), list(board.runs))},
            hovertemplate="%{x:.1%} clean, %{y:.1%}",
        )
    if board.trend is not None:
        ends = np.array([rows.clean_accuracy_low.min(), rows.clean_accuracy_high.max()])
        heights = np.polyval(board.trend, ends)
        figure.add_scatter(
            x=ends.tolist(), y=heights.tolist(), name="trend", mode="lines", line=style.DASHED
        )
    return style.styled(
        figure,
        xaxis={"title": "clean accuracy", "tickformat": ".0%"},
        yaxis={"title": style.text(heading(board, main)), "tickformat": ".0%"},
    )


def as_latex(board: Leaderboard) -> bytes:
    sentences = [note(board)]
    sentences += dict.fromkeys(filter(None, map(doubts_in_words, board.runs.values())))
    return latex_tables.plain_table(table(board), sentences, label="tab:leaderboard")
