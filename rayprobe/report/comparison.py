"""A comparison of runs as tables, a page and a summary."""

import pandas as pd
import plotly.graph_objects as go

from rayprobe.report import comparison_findings as findings
from rayprobe.report import comparison_rows, leaderboard, page, series_figures, terminal
from rayprobe.report.comparison_figures import figures
from rayprobe.report.numbers import (
    Row,
    anisotropy,
    at_most,
    interval,
    number,
    percent,
    ratio,
    reentry,
)
from rayprobe.report.units import Units, meanings_of
from rayprobe.results.differences import Differences
from rayprobe.results.leaderboard import Leaderboard
from rayprobe.results.reading import NEAREST

_MOST_WORSE = 200
_OF_RAYS = ["no flip", "comes back", "anisotropy"]


def margin_table(differences: Differences) -> pd.DataFrame:
    rows = []
    for row in comparison_rows.by_direction(differences).to_dict("records"):
        is_baseline = row["run"] == differences.baseline
        rows.append(
            {
                "direction": row["direction"],
                "run": row["run"],
                "pairs": f"{row['rays']:,}",
                "median": _median(row, "median"),
                "baseline": "" if is_baseline else _median(row, "baseline"),
                "ratio": "" if is_baseline else ratio(row),
                "95% interval": "" if is_baseline else interval(row, "ratio"),
                "no flip": percent(row["censored"]),
                "comes back": reentry(row),
                "anisotropy": anisotropy(row),
            }
        )
    return pd.DataFrame(rows)


def _median(row: Row, column: str) -> str:
    if row["direction"] == NEAREST and row["rays"]:
        return at_most(row[column])
    return number(row[column], row["eps_max"])


def _without_empty_columns(margins: pd.DataFrame) -> pd.DataFrame:
    if (margins.direction == NEAREST).all():
        return margins.drop(columns=_OF_RAYS)
    return margins


def class_table(differences: Differences) -> pd.DataFrame:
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
        for row in differences.by_class.to_dict("records")
    )


def worse_table(differences: Differences) -> pd.DataFrame:
    """Each run has an equal share of its rows."""
    most = max(1, _MOST_WORSE // len(differences.others))
    rows = []
    for row in differences.worse.groupby("run").head(most).to_dict("records"):
        cells = {
            "sample": row["sample"],
            "class": differences.runs[row["run"]].class_name(row["class"]),
            "run": row["run"],
            "baseline ε": number(row["before"]),
            "its ε": number(row["after"]) if row["after"] else "misclassified",
        }
        if isinstance(row["path"], str):
            cells["file"] = row["path"]
        rows.append(cells)
    return pd.DataFrame(rows)


def figures_of(board: Leaderboard, differences: Differences | None) -> dict[str, go.Figure]:
    drawn = {} if differences is None else figures(differences)
    drawn |= series_figures.figures(board, differences)
    if chart := leaderboard.against_clean_accuracy(board):
        drawn["leaderboard"] = chart
    return drawn


def _definition(board: Leaderboard) -> str:
    first = next(iter(board.runs.values()))
    return "" if first.curves else Units(first).definition()


def comparison_page(
    board: Leaderboard, differences: Differences | None, caveats: list[str]
) -> bytes:
    drawn = figures_of(board, differences)
    common = {"board": board, "runs": board.runs, "leaderboard": leaderboard, "caveats": caveats}
    common["definition"] = _definition(board)
    common["findings"] = findings
    verdicts = [findings.more_robust(differences), *leaderboard.about_the_best(board)]
    common["verdicts"] = list(filter(None, verdicts))
    if differences is None:
        return page.render("leaderboard.html.jinja", drawn, **common)
    worse = worse_table(differences)
    return page.render(
        "comparison.html.jinja",
        drawn,
        **common,
        differences=differences,
        baseline=differences.baseline,
        meanings=meanings_of(comparison_rows.directions(differences)),
        table=_without_empty_columns(margin_table(differences)),
        classes=class_table(differences),
        worse=worse,
        more_worse=len(differences.worse) - len(worse),
    )


def comparison_text(board: Leaderboard, differences: Differences | None, caveats: list[str]) -> str:
    """Mere differences between the runs come last, as notes."""
    notes = [caveat for caveat in caveats if caveat in board.differences]
    blocks = [
        terminal.paragraphs([one for one in caveats if one not in notes], terminal.WARNING),
        terminal.paragraphs([findings.more_robust(differences)]),
        terminal.paragraphs([_definition(board)]),
        terminal.text_table(leaderboard.table(board), leaderboard.note(board)),
    ]
    sentences = leaderboard.about_the_best(board)
    if differences is not None:
        margins = margin_table(differences)
        sentences += findings.about_margins(differences)
        if len(differences.runs) > 2:
            margins = margins[margins.direction == differences.measure]
        else:
            sentences += findings.about_classes(differences)
            sentences += findings.about_worse(differences)
        sentences += [findings.about_steps(board.runs), findings.method(differences)]
        blocks.append(terminal.text_table(_without_empty_columns(margins)))
    return terminal.blocks(
        [*blocks, terminal.bullets(sentences), terminal.paragraphs(notes, terminal.NOTE)]
    )
