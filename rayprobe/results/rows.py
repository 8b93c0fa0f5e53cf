"""Reads a run folder's chunks into one table, and gives access to single rays."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.errors import RayprobeError, suggest
from rayprobe.probes.ladder import Ladder
from rayprobe.probes.rungs import NETWORK_RUNG
from rayprobe.probes.scan import AFTER, BEFORE, NOT_SCANNED
from rayprobe.results.store import Store
from rayprobe.runs.records import Record, rows_of, unpack

_COLUMNS = {
    "sample": "int64",
    "label": "Int64",
    "prediction": "Int64",
    "direction": "object",
    "draw": "int64",
    "status": "object",
    "margin": "float64",
    "guarantee": "object",
    "new_class": "Int64",
    "crossings": "Int64",
    "reenters": "boolean",
    "eps_max": "float64",
    "deepfool_margin": "float64",
    "isotropic_margin": "float64",
    "anisotropy": "float64",
    "clean_depth": "Int64",
    "clean_locks": "boolean",
    "realised": "float64",
    "realised_max": "float64",
    "proved_to": "float64",
    "crossings_proved": "boolean",
    "reentry_eps": "float64",
    "attack_margin": "float64",
    "isotropic_from": "object",
    "label_name": "object",
    "prediction_name": "object",
    "new_class_name": "object",
    "path": "object",
    "input_hash": "object",
    "reason": "object",
}
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Results:
    """Attributes:
    depths: For each ray, its depth at each of `BEFORE` and `AFTER` times its margin.
    """

    def __init__(self, store: Store) -> None:
        self.store, self.info = store, store.read_info()
        self.taps: list[str] = self.info["settings"]["taps"]
        self.directions: list[str] = [
            course["direction"] for course in self.info["plan"]["courses"]
        ]
        types = _COLUMNS | {f"crossing_{tap}": "float64" for tap in self.taps}
        tables, places = [pd.DataFrame(columns=list(types)).astype(types)], []
        depths = [np.empty((0, len(BEFORE + AFTER)), np.int16)]
        self.chunks_read = 0
        for index in range(self.info["plan"]["chunks"]):
            if (arrays := store.read_chunk(self.info["id"], index)) is None:
                continue
            rows = rows_of(arrays)
            tables.append(pd.DataFrame(rows, columns=list(types)).astype(types))
            places += [(index, row) for row in range(len(rows))]
            depths.append(np.full((len(rows), len(BEFORE + AFTER)), NOT_SCANNED, np.int16))
            if "depth" in arrays:
                depths[-1][arrays["depth_row"]] = arrays["depth"]
            self.chunks_read += 1
        self.rays = pd.concat(tables[1:] or tables, ignore_index=True)
        self.depths: NDArray[np.int16] = np.concatenate(depths)
        self._places = places
        if names := self.info["model"]["class_names"]:
            for column in ("label", "prediction", "new_class"):
                named = self.rays[column].astype(object).map(dict(enumerate(names)))
                self.rays[f"{column}_name"] = named.astype(object)

    @property
    def complete(self) -> bool:
        return self.chunks_read == self.info["plan"]["chunks"]

    @cached_property
    def courses(self) -> Mapping[str, Mapping[str, Any]]:
        return {course["direction"]: course for course in self.info["plan"]["courses"]}

    def class_name(self, k: int) -> str:
        names = self.info["model"]["class_names"]
        return str(names[k] if names else k)

    def find(self, sample: int, direction: str | None = None, draw: int = 0) -> int:
        """The row of a ray that has a ladder. Without `direction`, the run's first is meant."""
        direction = direction or self.directions[0]
        if direction not in self.directions:
            raise RayprobeError(
                f"The run has no direction {direction!r}. {suggest(direction, self.directions)}"
            )
        rays = self.rays
        same = (rays["sample"] == sample) & (rays.direction == direction) & (rays.draw == draw)
        if not same.any():
            analysed = ", ".join(map(str, rays["sample"].unique()[:8]))
            raise RayprobeError(
                f"The run has no ray from sample {sample} with draw {draw}. Its samples begin "
                f"{analysed}; rays.csv lists them all."
            )
        row = int(same.to_numpy().argmax())
        if pd.isna(rays.crossings[row]):
            raise RayprobeError(f"Sample {sample} has no {direction} ray: {rays.status[row]}.")
        return row

    def record(self, row: int) -> Record:
        """With the preview of its input, which only the input's first ray stores."""
        index, place = self._places[row]
        arrays = self.store.read_chunk(self.info["id"], index)
        if arrays is None:
            raise RayprobeError(f"The ladders in {self.store.folder} have been removed or damaged.")
        first = int((self.rays["sample"] == self.rays["sample"][row]).to_numpy().argmax())
        record = unpack(arrays, place)
        record.arrays["x"] = arrays["x"][arrays["x_row"] == self._places[first][1]]
        return record

    def ladder(self, row: int) -> Ladder:
        return self.record(row).ladder([*self.taps, NETWORK_RUNG])


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = {str(name): table[name].map(as_text) for name in table.select_dtypes("object")}
    content = table.assign(**text).to_csv(index=False, lineterminator="\r\n")
    return content.encode(errors="backslashreplace")
