"""Chooses the rays that a report shows in full."""

from collections.abc import Iterator
from itertools import zip_longest

import pandas as pd

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.rays.results import Status
from rayprobe.results.rows import Results
from rayprobe.results.statistics import measured

MOST_CHOSEN = 24


def _telling(rays: pd.DataFrame) -> Iterator[tuple[int, str]]:
    crossed = rays[rays.status == Status.CROSSED].sort_values("margin")
    returning = crossed[crossed.reenters.astype(bool)]
    censored = rays[rays.status == Status.CENSORED]
    # Where most rays never flip, the typical one does not either.
    if len(rays):
        yield (
            (crossed.index[len(rays) // 2] if len(crossed) > len(rays) // 2 else censored.index[0]),
            "typical",
        )
    if len(crossed):
        yield crossed.index[0], "most fragile"
    if len(returning):
        stays = (returning.reentry_eps - returning.margin).sort_values()
        yield stays.index[len(stays) // 2], "comes back"
        yield stays.index[0], "briefest flip"
    if len(censored):
        yield censored.index[0], "never flips"


def telling_rays(results: Results) -> dict[int, list[str]]:
    """Why each row is shown. Directions take turns, so that all appear within the bound."""
    rays = measured(results.rays)
    chosen = dict[int, list[str]]()
    turns = zip_longest(*(_telling(rays[rays.direction == name]) for name in results.directions))
    for row, why in [pick for turn in turns for pick in turn if pick][:MOST_CHOSEN]:
        chosen.setdefault(int(row), []).append(why)
    return chosen


def by_rule(results: Results, fragile: int, of_class: int | str | None) -> list[int]:
    """Each input's shortest ray, for the most `fragile` inputs of a class or of all."""
    rays = measured(results.rays)
    if of_class is not None:
        names = {results.class_name(k): k for k in rays.prediction.unique().tolist()}
        k = names.get(str(of_class), int(of_class) if str(of_class).isdecimal() else None)
        if k not in names.values():
            raise RayprobeError(
                f"No ray starts from class {of_class!r}. {suggest(str(of_class), names)}"
            )
        rays = rays[rays.prediction == k]
    order = rays.assign(nearest=rays["sample"].map(results.inputs.flips_at)).sort_values(
        ["nearest", "realised"]
    )
    return order.drop_duplicates("sample").index[:fragile].tolist()
