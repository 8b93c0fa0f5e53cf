"""A run's tables by name, each with the threat, the attack and the doubts that it holds under."""

from collections.abc import Callable, Sequence

import pandas as pd

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.results import corruptions, robustness
from rayprobe.results.doubts import doubts_in_words
from rayprobe.results.growth import growth_table
from rayprobe.results.inputs import consistency, input_table
from rayprobe.results.reading import Results
from rayprobe.results.statistics import Statistics

_AT_BUDGETS = {
    "robust_accuracy": robustness.table,
    "by_attack": robustness.by_attack,
    "robust_accuracy_by_class": robustness.by_class,
    "margin_consistency": consistency,
}
_OF_THE_RUN: dict[str, Callable[[Results], pd.DataFrame]] = {
    "inputs": input_table,
    "growth": growth_table,
    "breaking_points": corruptions.breaking_points,
    "by_corruption": corruptions.by_corruption,
    "corruption_accuracy": corruptions.accuracy,
}
_OF_RAYS = ("by_direction", "by_class", "accuracy", "nearest_by_class", "direction_pairs")
_OF_LAYERS = ("depth", "tap_crossings", "first_loss", "formation")


def named_table(
    results: Results, statistics: Statistics, name: str, budgets: Sequence[float] | None = None
) -> pd.DataFrame:
    if name in _AT_BUDGETS:
        if budgets is None:
            budgets = robustness.default_budgets(results)
        table = _AT_BUDGETS[name](results, budgets)
    elif name in _OF_THE_RUN:
        table = _OF_THE_RUN[name](results)
    elif name in _OF_RAYS:
        table = getattr(statistics, name)
    elif name in _OF_LAYERS:
        table = getattr(statistics.layers, name)
    else:
        names = [*_AT_BUDGETS, *_OF_THE_RUN, *_OF_RAYS, *_OF_LAYERS]
        raise RayprobeError(f"There is no table {name!r}. {suggest(name, names)}")
    return with_provenance(table, results)


def with_provenance(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    """A table whose rows name their own attack keeps that column."""
    columns = {name: text for name, text in provenance(results).items() if name not in table}
    return table.assign(**columns)


def provenance(results: Results) -> dict[str, str | float | None]:
    """The columns that end every table. A stress test has no threat and no attack."""
    if results.curves:
        return {"doubts": doubts_in_words(results)}
    settings = results.settings
    of_smoothing = {}
    if settings.smoothing is not None:
        of_smoothing = {"smoothing": settings.smoothing, "alpha": settings.alpha}
    return {
        **of_smoothing,
        "norm": settings.norm,
        "domain": results.domain,
        "attack": " + ".join(results.searches),
        "doubts": doubts_in_words(results),
    }
