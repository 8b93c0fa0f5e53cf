"""Words what a stage has found as soon as it ends, while the run goes on."""

import math

from rayprobe.common.wording import count
from rayprobe.results.doubts import doubts_about
from rayprobe.results.reading import Results
from rayprobe.results.statistics import Statistics
from rayprobe.schema.records import Stage, Step
from rayprobe.store.folder import Store


def first_results(store: Store, step: Step) -> list[str]:
    """Lines for the terminal, from what the folder holds now. Doubts are best learnt early."""
    if step not in (Step(Stage.MARGINS), Step(Stage.ATTACKS)):
        return []
    results = Results(store)
    lines = _margins(results) if step.stage is Stage.MARGINS else _nearest_boundary(results)
    doubts = [doubt for doubt in doubts_about(results) if doubt.kind != "partial"]
    return [*lines, *(doubt.text for doubt in doubts if doubt.may_flatter)]


def _margins(results: Results) -> list[str]:
    if not results.directions or results.curves:
        return []
    lines = []
    for row in Statistics(results).by_direction.to_dict("records"):
        if not row["rays"]:
            continue
        median = f"{row['median']:.3g}" if math.isfinite(row["median"]) else "past the rays' end"
        lines.append(
            f"So far, {row['direction']}: median margin {median} over {count(row['rays'], 'ray')}, "
            f"{row['proved']:.0%} proved."
        )
    return [*lines, f"For a report at any time: rayprobe report {results.store.folder}"]


def _nearest_boundary(results: Results) -> list[str]:
    nearest = Statistics(results).nearest
    if not math.isfinite(nearest.median.value):
        return []
    return [
        f"So far, the nearest boundary: median at most {nearest.median.value:.3g} over "
        f"{count(nearest.n, 'input')}."
    ]
