"""Words what a stage has found as soon as it ends, while the run goes on."""

import math

from rayprobe.common.wording import count
from rayprobe.results.doubts import doubts_about_the_model
from rayprobe.results.reading import Results
from rayprobe.results.statistics import Statistics
from rayprobe.schema.records import Stage
from rayprobe.store.folder import Store


def first_results(store: Store, stage: Stage) -> list[str]:
    """Lines for the terminal, from what the folder holds now."""
    if stage not in (Stage.MARGINS, Stage.ATTACKS) or not store.read_record().settings.curve:
        return []
    results = Results(store)
    lines = _margins(results) if stage is Stage.MARGINS else _nearest_boundary(results)
    return [*lines, *(doubt.text for doubt in doubts_about_the_model(results))]


def _margins(results: Results) -> list[str]:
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
