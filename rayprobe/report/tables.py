"""A run's tables, as text for people, and as CSV and LaTeX for papers."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from rayprobe.probes.readability import READABLE
from rayprobe.report.findings import Findings
from rayprobe.report.numbers import (
    anisotropy,
    interval,
    number,
    percent,
    ratio,
    reentry,
    share_interval,
)
from rayprobe.report.units import Units
from rayprobe.results import robustness
from rayprobe.results.rows import NEAREST, Results, as_csv
from rayprobe.results.statistics import share

ROBUST_FILES = {
    "csv": "robust_accuracy.csv",
    "latex": "robust_accuracy.tex",
    "classes": "robust_accuracy_by_class.csv",
    "classes latex": "robust_accuracy_by_class.tex",
    "curve": "robust_accuracy_curve.csv",
}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "\n": " ",
}


def directions(findings: Findings) -> pd.DataFrame:
    """Ranked by median margin, under the nearest boundary."""
    settings = findings.info["settings"]
    nearest = findings.statistics.nearest
    has_paths = any(row["path"] for row in findings.ranked)

    def of_direction(row: Mapping[Any, Any]) -> dict[str, str]:
        cap = row["least_end"]
        survives = row["path"] and math.isinf(row["median"])
        return {
            "direction": row["direction"],
            "rays": f"{row['rays']:,}",
            "median ε": "survives" if survives else number(row["median"], cap),
            "95% interval": ""
            if survives
            else interval(row, "median", None if row["path"] else cap),
            **({"distance": number(row["median_realised"])} if settings["clip"] else {}),
            **(
                {
                    "of the path": percent(row["median_fraction"], 0)
                    if row["path"] and not survives
                    else ""
                }
                if has_paths
                else {}
            ),
            "no flip": percent(row["censored"]),
            "comes back": reentry(row),
            **({"anisotropy": anisotropy(row)} if settings["isotropic"] else {}),
        }

    rows = [of_direction(row) for row in findings.ranked]
    if nearest["n"]:
        median = (
            f"≤ {number(nearest['median'])}" if math.isfinite(nearest["median"]) else "not found"
        )
        rows.insert(
            0,
            {
                "direction": NEAREST,
                "rays": f"{nearest['n']:,}",
                "median ε": median,
                "95% interval": interval(nearest, "median"),
            },
        )
    return pd.DataFrame(rows).fillna("")


def robust_accuracy(findings: Findings) -> pd.DataFrame:
    inputs = robustness.attackable(findings.results.inputs)
    units = findings.units
    rows: list[Any] = [
        robustness.row(inputs, 0),
        *findings.robust_accuracy.query("eps > 0").to_dict("records"),
    ]
    return pd.DataFrame(
        {
            f"ε ({units.symbol})": units.budget(row["eps"]) if row["eps"] else "0 (clean)",
            "robust": f"{row['robust']:,} of {row['n']:,}",
            "accuracy": "≤ " * bool(row["eps"]) + percent(row["accuracy"]),
            "95% interval": share_interval(row, "accuracy"),
            **({"failed": f"{row['failed']:,}"} if row["failed"] else {}),
        }
        for row in rows
    )


def classes(findings: Findings) -> pd.DataFrame:
    """The weakest first."""
    results = findings.results
    rows = []
    budgets = list(findings.robust_accuracy.eps)
    counts = {
        (row["class"], row["eps"]): row["accuracy"]
        for row in robustness.by_class(results, [0, *budgets]).to_dict("records")
    }
    sizes = results.inputs.own_class.value_counts()
    nearest = {row["class"]: row for row in findings.statistics.nearest_by_class.to_dict("records")}
    for k in sorted({k for k, _ in counts}, key=lambda k: nearest.get(k, {}).get("median", 0)):
        found = {
            "class": results.class_name(k),
            "inputs": f"{sizes[k]:,}",
            "correct": percent(counts[k, 0], 0),
        }
        found["median ε"], found["95% interval"] = (
            (number(nearest[k]["median"]), interval(nearest[k], "median"))
            if k in nearest
            else ("", "")
        )
        rows.append(
            found
            | {
                f"robust at {findings.units.budget(eps)}": percent(counts[k, eps], 0)
                for eps in budgets
            }
        )
    return pd.DataFrame(rows)


def direction_pairs(findings: Findings) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "direction": row["direction"],
            "against": row["against"],
            "inputs": f"{row['inputs']:,}",
            "ratio": ratio(row),
            "95% interval": interval(row, "ratio"),
        }
        for row in findings.statistics.direction_pairs.to_dict("records")
    )


def probes(findings: Findings) -> pd.DataFrame:
    rays = findings.results.rays
    return pd.DataFrame(
        {
            "layer": tap["tap"] + f" (read at {tap['read_at']})" * (tap["read_at"] != tap["tap"]),
            "features": f"{tap['features']:,}",
            "agrees with the model": percent(tap["agreement"]),
            "shuffled control": percent(tap["control_agreement"]),
            "right label": percent(tap["accuracy"]),
            "its control": percent(tap["control_accuracy"]),
            "rays unreadable": percent(share(rays[f"reads_{tap['tap']}"].dropna() < READABLE), 0),
            "converged": {True: "yes", False: "no", None: "closed form"}[tap["converged"]],
        }
        for tap in findings.info["probes"]["taps"]
    )


def robust_files(results: Results, whole: pd.DataFrame, by_class: pd.DataFrame) -> dict[str, bytes]:
    curve = robustness.curve(results).assign(norm=results.norm, domain=results.domain)
    named = [(results.info["model"]["name"], whole)]
    of_classes = [(str(rows["name"].iloc[0]), rows) for _, rows in by_class.groupby("class")]
    contents = (
        as_csv(whole),
        _latex([results], "Model", named),
        as_csv(by_class),
        _latex([results], "Class", of_classes),
        as_csv(curve),
    )
    return dict(zip(ROBUST_FILES.values(), contents, strict=True))


def robust_series(tables: Mapping[Results, pd.DataFrame], form: str) -> bytes:
    """The robust accuracy of runs under one threat, as one table of `csv` or `latex`."""
    named = [(results.info["model"]["name"], table) for results, table in tables.items()]
    if form == "latex":
        return _latex(list(tables), "Model", named)
    return as_csv(pd.concat(dict(named), names=["model"]).reset_index("model"))


def _escaped(text: str) -> str:
    return re.sub(r"[\\~^<>\n&%$#_{}]", lambda found: _LATEX.get(found[0], f"\\{found[0]}"), text)


def _latex(runs: list[Results], heading: str, groups: list[tuple[str, pd.DataFrame]]) -> bytes:
    """A row for each group, and a column for each budget. It needs the package booktabs."""
    results = runs[0]
    units = Units(results)
    budgets = list(groups[0][1].eps) if groups else []
    norm = r"$\ell_2$" if results.norm == "l2" else r"$\ell_\infty$"
    rows = [
        [heading, "$n$", "Clean", *(rf"$\varepsilon = {units.budget(eps)}$" for eps in budgets)]
    ]
    for name, table in groups:
        if len(table) and (n := table.n.iloc[0]):
            cells = (
                "{:.1f} [{:.1f}, {:.1f}]".format(*shares)
                for shares in 100 * table.filter(like="accuracy").to_numpy()
            )
            rows.append(
                [f"{{{_escaped(name)}}}", f"{n}", f"{100 * table.correct.iloc[0] / n:.1f}", *cells]
            )
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    masked = " The gradients look masked, so these figures are probably too high." * any(
        map(robustness.masking_signs, runs)
    )
    partial = " The run is partial." * (not all(run.complete for run in runs))
    attack = _escaped(str(results.info["settings"]["isotropic"]))
    domain = _escaped(re.sub(r" \([0-9a-f]{8}\)", "", results.domain))  # Less its fingerprints.
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{Robust accuracy (\%) in {norm}, {domain}, under rayprobe's",
        rf"attack \texttt{{{attack}}}, with 95\% intervals.",
        f"It is an upper bound on true robustness.{masked}{partial}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
