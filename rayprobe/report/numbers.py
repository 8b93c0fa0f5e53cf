"""Writes numbers so that they claim no more than was established."""

import math
from collections.abc import Mapping
from typing import Any

Row = Mapping[Any, Any]
"""One row of a table of statistics."""

MISSING = "–"
_WHOLE_FROM = 99.95  # From here, three significant digits leave no decimal.
_WHOLE_UP_TO = 1e9
_SIGN_OF_A_RATIO = {"estimate": "", "at least": "> ", "at most": "< "}


def number(value: float | None, cap: float | None = None) -> str:
    """Three significant digits. A censored value is written as past its `cap`."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        if cap is None or math.isinf(cap):
            return "∞"
        return f"> {float(f'{cap:.3g}'):g}"
    if _WHOLE_FROM <= abs(value) < _WHOLE_UP_TO:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


def at_most(value: float) -> str:
    """A distance that a search found."""
    if math.isfinite(value):
        return f"≤ {number(value)}"
    return "not found"


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounded to all or none."""
    if share is None or math.isnan(share):
        return MISSING
    if not 0 < share < 1:
        return f"{100 * share:.0f}%"
    step = 10.0**-digits
    shown = min(max(100 * share, step), 100 - step)
    return f"{shown:.{digits}f}%"


def percent_range(low: float, high: float, digits: int = 1) -> str:
    """Ends within a step of 0% or 100% go outwards, where `percent` would pull them in."""
    step = 10.0**-digits / 100
    if low < step:
        low = 0
    if high > 1 - step:
        high = 1
    return f"{percent(low, digits)} to {percent(high, digits)}"


def accuracy(row: Row) -> str:
    """Under an attack, it is an upper bound. Certificates give it a lower one."""
    if is_only_certified(row):
        return f"≥ {percent(row['certified_accuracy'])}"
    if row["untried"] and math.isnan(row["accuracy"]):
        return MISSING
    if is_exact(row) and "abstained" in row:  # Smoothing is sure of nothing.
        return percent(row["accuracy"])
    if is_exact(row):
        return f"exactly {percent(row['accuracy'])}"
    if has_both_bounds(row):
        return percent_range(row["certified_accuracy"], row["accuracy"])
    if row["eps"] and row["n"] and row["accuracy"] and not row["untried"]:
        return f"≤ {percent(row['accuracy'])}"
    return percent(row["accuracy"])


def has_both_bounds(row: Row) -> bool:
    return bool(row["eps"]) and "certified" in row


def is_only_certified(row: Row) -> bool:
    """Whether it has a lower bound, and no attack to give it an upper one."""
    return has_both_bounds(row) and bool(row["n"]) and math.isnan(row["accuracy"])


def is_exact(row: Row) -> bool:
    """Whether every input is either certified or flipped."""
    if not has_both_bounds(row) or not row["n"] or row["failed"] or row["untried"]:
        return False
    return bool(row["certified"] == row["robust"])


def accuracy_ends(row: Row) -> tuple[float, float]:
    """Of its 95% interval. With both bounds, that holds the true robust accuracy."""
    if is_only_certified(row):
        return row["certified_accuracy_low"], row["certified_accuracy_high"]
    low = row["certified_accuracy_low"] if has_both_bounds(row) else row["accuracy_low"]
    return low, row["accuracy_high"]


def interval(row: Row, name: str, cap: float | None = None) -> str:
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    if not math.isfinite(low):
        return number(low, cap)
    return f"{number(low)} to {number(high, cap)}"


def ratio(row: Row) -> str:
    if math.isnan(row["ratio"]):
        return MISSING
    return _SIGN_OF_A_RATIO[row["ratio_is"]] + number(row["ratio"])


def anisotropy(row: Row) -> str:
    """It is a lower bound only if no margin can be shorter than it was found."""
    if math.isfinite(row["anisotropy_at_most"]):
        return f"{number(row['anisotropy'])} to {number(row['anisotropy_at_most'])}"
    if row["proved"] == 1 and not math.isnan(row["anisotropy"]):
        return f"≥ {number(row['anisotropy'])}"
    return number(row["anisotropy"])


def reentry(row: Row) -> str:
    """Unless every crossing is proved, more rays may come back than were seen to."""
    if not row["crossings_proved"] < 1:
        return percent(row["reenters"])
    if not row["reenters"]:
        return "none seen"
    return f"≥ {percent(row['reenters'])}"
