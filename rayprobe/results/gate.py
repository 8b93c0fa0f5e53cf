"""Decides whether a run is known to reach an accuracy. `--fail-under` asks this."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.results import corruptions, robustness
from rayprobe.results.doubts import doubts_about
from rayprobe.results.reading import Results


def reasons_to_fail(results: Results, least_share: float, budgets: Sequence[float]) -> list[str]:
    """Empty if it passes. A figure that is too low is said first, and then every doubt."""
    if not 0 <= least_share <= 1:
        raise RayprobeError(f"The gate takes a share from 0 to 1, not {least_share}.")
    if results.curves:
        table = corruptions.accuracy(results)
    elif budgets:
        table = robustness.table(results, budgets)
    else:
        raise RayprobeError("The gate needs a budget. Run with --at.")

    if results.settings.smoothing is not None and "certified" in table:
        table = table.assign(robust=table.certified, accuracy=table.certified_accuracy)

    reasons = []
    worst = table.sort_values("accuracy", na_position="first", kind="stable").iloc[0]
    if not worst.accuracy >= least_share or not (worst.correct or results.curves):
        reasons.append(f"{_in_words(worst)}, which is under {least_share:g}.")
    return reasons + [str(doubt) for doubt in doubts_about(results) if doubt.may_flatter]


def _in_words(row: "pd.Series[Any]") -> str:
    if "corruption" in row:
        where = f"{row.corruption} at severity {row.severity}"
        return f"{row.correct} of {row.n} inputs are correct under {where}"
    what = "certified" if "abstained" in row else "robust"
    return f"{row.robust:.0f} of {row.n:.0f} inputs are {what} at ε = {row.eps:.4g}"
