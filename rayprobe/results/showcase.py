"""Chooses the rays that a report shows in full."""

from collections.abc import Iterator
from itertools import zip_longest

import pandas as pd

from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.results.corruptions import nearer_ways
from rayprobe.results.reading import Results
from rayprobe.schema.outcomes import Status

MOST_CHOSEN = 24


def _with_ladders(results: Results) -> pd.DataFrame:
    return results.rays.dropna(subset="crossings")


def _telling(rays: pd.DataFrame) -> Iterator[tuple[int, str]]:
    """Rows of one direction, each with the reason for showing it."""
    crossed = rays[rays.status == Status.CROSSED].sort_values("margin")
    censored = rays[rays.status == Status.CENSORED]
    middle = len(rays) // 2
    if len(crossed) > middle:
        yield crossed.index[middle], "typical"
    elif len(censored):
        yield censored.index[0], "typical"
    if len(crossed):
        yield crossed.index[0], "most fragile"
    returning = crossed[crossed.reenters.astype(bool)]
    if len(returning):
        stays = (returning.reentry_eps - returning.margin).sort_values()
        yield stays.index[len(stays) // 2], "comes back"
        yield stays.index[0], "briefest flip"
    if len(censored):
        yield censored.index[0], "never flips"


def _adversarial(results: Results, rays: pd.DataFrame) -> Iterator[tuple[int, str]]:
    """Of the inputs that flip within a budget that was asked for, the middle one."""
    if results.curves or not results.settings.at:
        return
    crossed = rays[rays.status == Status.CROSSED]
    within = crossed[crossed.realised <= max(results.settings.at)]
    shortest = within.sort_values("realised").drop_duplicates("sample")
    if len(shortest):
        yield shortest.index[len(shortest) // 2], "adversarial example"


def telling_rays(results: Results) -> dict[int, list[str]]:
    """Why each row is shown. The page opens on the first.

    Directions take turns, so that all appear within the bound.
    """
    rays = _with_ladders(results)
    if results.curves:  # Of a curve's two ways, only the nearer has the breaking point.
        rays = rays[rays.index.isin(nearer_ways(results).index)]
    by_direction = [_telling(rays[rays.direction == name]) for name in results.directions]
    picks = list(_adversarial(results, rays))
    picks += [pick for turn in zip_longest(*by_direction) for pick in turn if pick is not None]
    chosen: dict[int, list[str]] = {}
    for row, why in picks[:MOST_CHOSEN]:
        chosen.setdefault(int(row), []).append(why)
    return chosen


def shortest_rays(results: Results) -> dict[int, int]:
    """By sample, the row of the ray that flips soonest."""
    shortest = _with_ladders(results).sort_values("realised").drop_duplicates("sample")
    return dict(zip(shortest["sample"].tolist(), shortest.index.tolist(), strict=True))


def most_fragile(results: Results, inputs: int, of_class: int | str | None) -> list[int]:
    """The row of the shortest ray of each of the most fragile inputs, of one class or of all."""
    rays = _with_ladders(results)
    if of_class is not None:
        rays = rays[rays.prediction == _class_named(results, rays, str(of_class))]
    rays = rays.assign(nearest=rays["sample"].map(results.inputs.flips_at))
    shortest = rays.sort_values(["nearest", "realised"]).drop_duplicates("sample")
    return shortest.index[:inputs].tolist()


def _class_named(results: Results, rays: pd.DataFrame, text: str) -> int:
    classes = {results.class_name(k): k for k in rays.prediction.unique().tolist()}
    if text in classes:
        return classes[text]
    if text.isdecimal() and int(text) in classes.values():
        return int(text)
    raise RayprobeError(f"No ray starts from class {text!r}. {suggest(text, classes)}")
