"""The most fragile inputs and the most suspect labels, each with its picture or its features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rayprobe.report.encoding import Json, in_levels
from rayprobe.report.numbers import number
from rayprobe.report.subject import Reported
from rayprobe.results.showcase import shortest_rays

_LISTED = 8
_FEATURES_SHOWN = 30


@dataclass(frozen=True)
class Listing:
    """Some inputs. Pictures get `tiles` for the page's script, and the rest a `table`.

    Attributes:
        rays: By sample, the row of the shortest ray of each that has one.
    """

    tiles: list[Json]
    table: pd.DataFrame
    rays: dict[int, int]


def most_fragile(run: Reported) -> Listing | None:
    inputs = run.results.inputs
    return _listing(run, inputs[inputs.correct & inputs.has_distance & (inputs.signed_margin >= 0)])


def most_suspect(run: Reported) -> Listing | None:
    inputs = run.results.inputs
    return _listing(run, inputs[inputs.signed_margin < 0])


def _listing(run: Reported, inputs: pd.DataFrame) -> Listing | None:
    if not len(inputs) or not run.results.shows_inputs:
        return None
    tiles = []
    rows = []
    listed = inputs.nsmallest(_LISTED, "signed_margin")
    for one in listed.to_dict("records"):
        facts = _facts(run, one)
        preview = run.results.arrays.preview(one["sample"])
        if preview is not None and run.units.is_picture:
            caption = "\n".join(f"{name}: {value}" for name, value in facts)
            x = in_levels(preview, np.uint8)
            tiles.append({"sample": one["sample"], "caption": caption, "file": one["path"], "x": x})
        else:
            rows.append(facts + _features(run, preview))
    table = pd.DataFrame([[value for _, value in row] for row in rows]).fillna("")
    table.columns = pd.Index([name for name, _ in max(rows, key=len, default=[])])
    shortest = shortest_rays(run.results)
    rays = {sample: shortest[sample] for sample in listed["sample"].tolist() if sample in shortest}
    return Listing(tiles, table, rays)


def for_the_script(run: Reported, fragile: Listing | None, suspect: Listing | None) -> Json:
    rays = fragile.rays if fragile else {}
    return {
        "fragile": fragile.tiles if fragile else [],
        "suspect": suspect.tiles if suspect else [],
        "rays": {sample: ":".join(map(str, run.results.key(row))) for sample, row in rays.items()},
    }


def _facts(run: Reported, one: dict[Any, Any]) -> list[tuple[str, str]]:
    """Pairs, as a feature may have the name of one of these."""
    class_name = run.results.class_name
    facts = [("sample", str(one["sample"]))]
    if one["correct"]:
        facts.append(("class", class_name(one["prediction"])))
    else:
        facts.append(("label", class_name(one["label"])))
        facts.append(("answer", class_name(one["prediction"])))
    facts.append(("margin", number(one["signed_margin"])))
    return facts


def _features(run: Reported, values: Any) -> list[tuple[str, str]]:
    if values is None:
        return []
    names = run.record.data.feature_names or [f"feature {place}" for place in range(len(values))]
    shown = values[:_FEATURES_SHOWN].tolist()
    return [(name, f"{value:.7g}") for name, value in zip(names, shown, strict=False)]
