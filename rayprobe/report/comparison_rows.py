"""Chooses the rows that a comparison shows, so that its words, tables and charts agree."""

import pandas as pd

from rayprobe.report.findings.robustness import LEAST_IN_A_CLASS
from rayprobe.report.style import MOST_CLASSES
from rayprobe.results.differences import Differences
from rayprobe.schema.settings import NEAREST_RAY


def directions(differences: Differences) -> list[str]:
    """The ray that points at the nearest boundary would only repeat that boundary's figures."""
    if differences.attack is None:
        return differences.directions
    return [name for name in differences.directions if name != NEAREST_RAY]


def by_direction(differences: Differences) -> pd.DataFrame:
    table = differences.by_direction
    hidden = set(differences.directions) - set(directions(differences))
    return table[~table.direction.isin(hidden)]


def by_class(differences: Differences) -> pd.DataFrame:
    """The commonest classes, where they have enough pairs for a ratio. The lowest is first."""
    table = differences.by_class
    if not len(table):
        return table
    table = table[table.inputs >= LEAST_IN_A_CLASS].dropna(subset="ratio")
    commonest = table.groupby("class").inputs.max().nlargest(MOST_CLASSES).index
    return table[table["class"].isin(commonest)].sort_values("ratio")
