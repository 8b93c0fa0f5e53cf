"""Sets a run beside the essay's figures and claims."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from rayprobe import Run, Section

_LEAST_PER_DIGIT = 20


class Figure(NamedTuple):
    """`low` and `high` hold 95% of samples of 50 per digit from the essay's network."""

    name: str
    essay: float
    low: float
    high: float


FIGURES = (
    Figure("M-FGM median, smallest digit", 0.8, 0.73, 1.21),
    Figure("M-FGM median, largest digit", 2.8, 2.28, 3.98),
    Figure("Gaussian median, smallest digit", 11.0, 10.0, 11.6),
    Figure("Gaussian median, largest digit", 19.1, 17.8, 23.6),
    Figure("Gaussian / M-FGM, median digit", 8.3, 7.9, 11.5),
    Figure("Gaussian / M-FGM, digit 1", 5.2, 4.3, 8.6),
    Figure("Gaussian / M-FGM, digit 4", 21.5, 13.0, 26.9),
    Figure("M-FGM censored, mean over digits (%)", 3.6, 2.6, 5.8),
    Figure("M-FGM censored, largest (%)", 8.2, 6, 20),
    Figure("Gaussian censored, mean over digits (%)", 18.6, 15.8, 22.0),
    Figure("Gaussian censored, digit 8 (%)", 61, 48, 74),
)


def _by_digit(run: Run) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """The M-FGM and the Gaussian statistics, if the run follows the essay's protocol."""
    info = run.info
    settings = run.info["settings"]
    ours = info["model"]["plugin"] == "lenet_mnist" and info["data"]["own"]
    if not ours or info["model"]["facts"]["network"] == "robust":
        return None
    if settings["eps_max"] != 30 or settings["clip"] or settings["classes"]:
        return None
    if settings["norm"] != "l2" or any(
        settings[name] is not None for name in ("scale", "mask", "target")
    ):
        return None
    table = run.table("by_class").set_index("class")
    mfgm, gaussian = (table[table.direction == name] for name in ("mfgm", "gaussian"))
    enough = all(
        len(rows) == 10 and rows.inputs.min() >= _LEAST_PER_DIGIT for rows in (mfgm, gaussian)
    )
    return (mfgm, gaussian) if enough else None


def _is_the_essays(run: Run) -> bool:
    return run.info["model"]["facts"]["network"] == "essay"


def _values(mfgm: pd.DataFrame, gaussian: pd.DataFrame) -> list[float]:
    aimed = mfgm.median_crossed
    random = gaussian.median_crossed
    ratio = random / aimed
    shares = (
        mfgm.censored.mean(),
        mfgm.censored.max(),
        gaussian.censored.mean(),
        gaussian.censored[8],
    )
    medians = aimed.min(), aimed.max(), random.min(), random.max()
    return [*medians, ratio.median(), ratio[1], ratio[4], *(100 * share for share in shares)]


def figures(run: Run) -> Section | None:
    if (digits := _by_digit(run)) is None:
        return None
    rows = list(zip(FIGURES, _values(*digits), strict=True))
    table = pd.DataFrame(
        {"figure": figure.name, "essay": f"{figure.essay:g}", "this run": f"{value:#.3g}"}
        for figure, value in rows
    )
    text = "As in the essay, these medians leave out censored rays, which makes them too low."
    if _is_the_essays(run):
        inside = [figure.low <= value <= figure.high for figure, value in rows]
        table["95% band at 50 per digit"] = [f"{f.low:g} to {f.high:g}" for f in FIGURES]
        table["in band"] = ["yes" if holds else "no" for holds in inside]
        text = f"{sum(inside)} of {len(inside)} lie in their sampling bands. {text}"
    else:
        text = f"This is not the essay's network, so its sampling bands do not apply. {text}"
    return Section("The essay's figures", text, table, _is_the_essays(run))


def claims(run: Run) -> Section | None:
    if (digits := _by_digit(run)) is None:
        return None
    found = [*_about_margins(*digits), *(_about_depth(run) if run.info["probes"] else ())]
    rows = [(claim, "yes" if holds else "no", evidence) for claim, holds, evidence in found]
    text = (
        'Here "never locks" counts as one past the deepest tap. Depth jumps at the flip by '
        "definition, so a jump is judged by whether most probes switch within 10% of the margin m."
    )
    table = pd.DataFrame(rows, columns=["claim", "holds", "this run"])
    return Section(
        "The essay's claims", text if run.info["probes"] else "", table, _is_the_essays(run)
    )


def _about_margins(mfgm: pd.DataFrame, gaussian: pd.DataFrame) -> Iterator[tuple[str, bool, str]]:
    aimed = mfgm.median_crossed
    random = gaussian.median_crossed
    ranges = (f"{medians.min():#.3g} to {medians.max():#.3g}" for medians in (aimed, random))
    yield "Per-digit medians are disjoint", aimed.max() < random.min(), " and ".join(ranges)
    ratio = (random / aimed).median()
    yield "They differ by an order of magnitude", 10**0.5 < ratio < 10**1.5, f"{ratio:#.3g} times"


def _about_depth(run: Run) -> Iterator[tuple[str, bool, str]]:
    accuracy = pd.Series([100 * tap["accuracy"] for tap in run.info["probes"]["taps"]])
    dip = (accuracy.cummax() - accuracy).max()
    course = f"{accuracy.iloc[0]:.1f}% to {accuracy.iloc[-1]:.1f}%, largest dip {dip:.1f} points"
    yield "Probe accuracy rises monotonically", dip == 0, course

    table = run.table("depth").set_index(["direction", "ratio"])
    locked = table.mean_depth.fillna(0) * (1 - table.never_locks)
    depth: Any = locked + len(accuracy) * table.never_locks
    for name in ("mfgm", "gaussian"):
        start, half, late = (depth[name, ratio] for ratio in (0.0, 0.5, 0.9))
        rise = f"{start:.1f} at 0, {half:.1f} at 0.5 m, {late:.1f} at 0.9 m"
        yield (
            f"Depth suffers before the flip ({name})",
            half >= 2 * start and late >= start + 1,
            rise,
        )
    for name in ("mfgm", "gaussian"):
        rays = run.rays[(run.rays.direction == name) & (run.rays.status == "crossed")]
        ratios = rays.filter(like="crossing_").div(rays.margin, axis=0).to_numpy()
        together = (abs(ratios[ratios > 0] - 1) <= 0.1).mean()
        jump = (
            f"{depth[name, 0.99]:.1f} to {depth[name, 1.01]:.1f}; {together:.0%} of probes near m"
        )
        yield f"The wrong answer jumps in ({name})", together > 0.5, jump
