"""A run's tables as people read them. Every cell is text."""

import math

import pandas as pd

from rayprobe.probes.readability import READABLE
from rayprobe.report.numbers import (
    MISSING,
    Row,
    accuracy,
    accuracy_ends,
    anisotropy,
    at_most,
    interval,
    number,
    percent,
    percent_range,
    ratio,
    reentry,
)
from rayprobe.report.subject import Reported
from rayprobe.results import robustness
from rayprobe.results.measures import share
from rayprobe.results.reading import NEAREST

_CONVERGED = {True: "yes", False: "no", None: "closed form"}


def directions(run: Reported) -> pd.DataFrame:
    """Ranked by median margin, under the nearest boundary."""
    rows = [_direction(run, row) for row in run.ranked]
    nearest = run.statistics.nearest
    if nearest.n:
        first = {
            "direction": NEAREST,
            "rays": f"{nearest.n:,}",
            "median ε": at_most(nearest.median.value),
            "95% interval": interval(nearest.median.columns("median"), "median"),
        }
        rows.insert(0, first)
    if nearest.certified_median > 0:
        radius = {"rays": f"{nearest.n:,}", "median ε": number(nearest.certified_median)}
        rows.insert(0, {"direction": "certified radius", **radius})
    return pd.DataFrame(rows).fillna("")


def _direction(run: Reported, row: Row) -> dict[str, str]:
    survives = row["path"] and math.isinf(row["median"])
    cap = None if row["path"] else row["least_end"]
    cells = {
        "direction": row["direction"],
        "rays": f"{row['rays']:,}",
        "median ε": "survives" if survives else number(row["median"], cap),
        "95% interval": "" if survives else interval(row, "median", cap),
    }
    if run.settings.clip is not None:
        cells["distance"] = number(row["median_realised"])
    if any(other["path"] for other in run.ranked):
        has_a_fraction = row["path"] and not survives
        cells["of the path"] = percent(row["median_fraction"], 0) if has_a_fraction else ""
    cells["no flip"] = percent(row["censored"])
    cells["comes back"] = reentry(row)
    if run.record.attack is not None:
        cells["anisotropy"] = anisotropy(row)
    return cells


def robust_accuracy(run: Reported) -> pd.DataFrame:
    """The worst case, and beside it each attack alone if there are several."""
    labels = run.results.attack_labels
    rows = []
    for eps in dict.fromkeys([0, *run.budgets]):
        row = run.robust_row(eps)
        cells = {
            f"ε ({run.units.symbol})": run.units.budget(eps) if eps else "0 (clean)",
            "robust": f"{row['robust']:,} of {row['n']:,}" if row["robust"] >= 0 else MISSING,
            "accuracy": accuracy(row),
            "95% interval": percent_range(*accuracy_ends(row)),
        }
        if "certified" in row:
            cells["certified"] = f"{row['certified']:,}" if eps else ""
        if len(labels) > 1:
            for label in labels:
                cells[f"by {label}"] = accuracy(run.robust_row(eps, label)) if eps else ""
        if row["failed"]:
            cells["failed"] = f"{row['failed']:,}"
        if row["untried"] and labels:
            cells["untried"] = f"{row['untried']:,}"
        rows.append(cells)
    return pd.DataFrame(rows).fillna("")


def classes(run: Reported) -> pd.DataFrame:
    """The weakest first. A class with no correct input is the weakest of all."""
    nearest = {row["class"]: row for row in run.statistics.nearest_by_class.to_dict("records")}
    rows: dict[int, dict[str, str]] = {}
    for row in robustness.by_class(run.results, [0, *run.budgets]).to_dict("records"):
        k = row["class"]
        if row["eps"]:
            budget = run.units.budget(row["eps"])
            if run.settings.smoothing is None:
                rows[k][f"robust at {budget}"] = percent(row["accuracy"], 0)
            else:
                rows[k][f"certified at {budget}"] = percent(row["certified_accuracy"], 0)
            continue
        rows[k] = {
            "class": row["name"],
            "inputs": f"{row['n']:,}",
            "correct": percent(row["accuracy"], 0),
        }
        if nearest:
            rows[k]["median ε"] = number(nearest[k]["median"]) if k in nearest else ""
            rows[k]["95% interval"] = interval(nearest[k], "median") if k in nearest else ""
    order = sorted(rows, key=lambda k: nearest[k]["median"] if k in nearest else 0)
    return pd.DataFrame([rows[k] for k in order])


def direction_pairs(run: Reported) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "against": row["against"],
            "inputs": f"{row['inputs']:,}",
            "ratio": ratio(row),
            "95% interval": interval(row, "ratio"),
        }
        for row in run.statistics.direction_pairs.to_dict("records")
    )


def probes(run: Reported) -> pd.DataFrame:
    assert run.record.probes is not None
    rows = []
    for tap in run.record.probes.taps:
        layer = tap.tap
        if tap.read_at != tap.tap:
            layer += f" (read at {tap.read_at})"
        if tap.is_exact:
            layer += " (the model's own head)"
        is_unreadable = run.results.rays[f"reads_{tap.tap}"].dropna() < READABLE
        rows.append(
            {
                "layer": layer,
                "features": MISSING if tap.is_exact else f"{tap.features:,}",
                "agrees with the model": percent(tap.agreement),
                "shuffled control": percent(tap.control_agreement),
                "right label": percent(tap.accuracy),
                "its control": percent(tap.control_accuracy),
                "rays unreadable": percent(share(is_unreadable), 0),
                "converged": MISSING if tap.is_exact else _CONVERGED[tap.converged],
            }
        )
    return pd.DataFrame(rows)


def growth(run: Reported) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "layer": row["tap"],
            "moved": number(row["moved"]),
            "95% interval": interval(row, "moved"),
            "by noise": number(row["noise"]),
            "growth": number(row["growth"]),
            "of noise": number(row["noise_growth"]),
        }
        for row in run.growth.to_dict("records")
    )


def consistency(run: Reported) -> pd.DataFrame:
    return pd.DataFrame(
        {
            f"ε ({run.units.symbol})": run.units.budget(row["eps"]),
            "nearer": f"{row['near']:,} of {row['n']:,}",
            "AUROC": number(row["auroc"]),
            "95% interval": interval(row, "auroc"),
        }
        for row in run.consistency.to_dict("records")
    )
