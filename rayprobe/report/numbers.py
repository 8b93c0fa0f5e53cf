"""Writes numbers so that they claim no more than was established."""

import math
from collections.abc import Mapping
from typing import Any

MISSING = "–"
LEAST_RAYS = 6  # Fewer support no finding.


def number(value: float | None, cap: float | None = None) -> str:
    """Three significant digits. A censored value is written as past its `cap`."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if cap is None or math.isinf(cap) else f"> {float(f'{cap:.3g}'):g}"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def percent(share: float | None, digits: int = 1) -> str:
    """Never rounded to all or none."""
    if share is None or math.isnan(share):
        return MISSING
    step = 10.0**-digits
    shown = min(max(100 * share, step), 100 - step) if 0 < share < 1 else 100 * share
    return f"{shown:.{digits if 0 < share < 1 else 0}f}%"


def interval(row: Mapping[Any, Any], name: str, cap: float | None = None) -> str:
    low = row[f"{name}_low"]
    high = row[f"{name}_high"]
    if math.isnan(low) or math.isinf(low):
        return number(low, cap)
    return f"{number(low)} to {number(high, cap)}"


def share_interval(row: Mapping[Any, Any], name: str, digits: int = 1) -> str:
    return f"{percent(row[f'{name}_low'], digits)} to {percent(row[f'{name}_high'], digits)}"


def ratio(row: Mapping[Any, Any]) -> str:
    bound = {"estimate": "", "at least": "> ", "at most": "< "}
    return (
        MISSING if math.isnan(row["ratio"]) else f"{bound[row['ratio_is']]}{number(row['ratio'])}"
    )


def anisotropy(row: Mapping[Any, Any]) -> str:
    """It is a lower bound only if no margin can be shorter than it was found."""
    bound = row["proved"] == 1 and not math.isnan(row["anisotropy"])
    return "≥ " * bound + number(row["anisotropy"])


def reentry(row: Mapping[Any, Any]) -> str:
    if row["crossings_proved"] < 1 and not row["reenters"]:
        return "none seen"
    return "≥ " * (row["crossings_proved"] < 1) + percent(row["reenters"])


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
