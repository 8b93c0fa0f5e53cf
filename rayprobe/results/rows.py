"""Reads a run folder's chunks into one table, and gives access to single rays."""

import json
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_object_dtype, is_string_dtype

from rayprobe.common.errors import RayprobeError, suggest, warn
from rayprobe.probes.ladder import Ladder
from rayprobe.probes.rungs import NETWORK_RUNG
from rayprobe.probes.scan import AFTER, BEFORE, NOT_SCANNED
from rayprobe.rays.fan import Fan, Spoke
from rayprobe.rays.results import MEASURED, Guarantee, Status
from rayprobe.store.arrays import BULKY, Arrays, Record, rows_of, unpack
from rayprobe.store.folder import BULK, CHUNKS, PLANES, Store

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
    "norm": "object",
    "domain": "object",
    "target": "Int64",
    "fraction": "float64",
    "outside": "float64",
    "proof_passes": "float64",
    "witness_distance": "float64",
    "witness_class": "Int64",
    "witness_outside": "float64",
    "quantised_distance": "float64",
    "attack_failed": "boolean",
    "forms_at": "object",
    "forms_no_earlier": "boolean",
}
NEAREST = "nearest boundary"
_OF_THE_INPUT = ("x", f"{BULKY}x", f"{BULKY}x_range")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class Results:
    """Attributes:
    depths: For each ray, its depth at each of `BEFORE` and `AFTER` times its margin.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.info = store.read_info()
        self.taps: list[str] = self.info["settings"]["taps"]
        self.directions: list[str] = [
            course["direction"] for course in self.info["plan"]["courses"]
        ]
        types = _COLUMNS | {
            f"{kind}_{tap}": "float64" for kind in ("crossing", "reads") for tap in self.taps
        }
        tables = [pd.DataFrame(columns=list(types)).astype(types)]
        places = []
        depths = [np.empty((0, len(BEFORE + AFTER)), np.int16)]
        self.chunks_read = 0
        self.stopped = False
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
            self.stopped |= "stopped" in arrays
        self.rays = pd.concat(tables[1:] or tables, ignore_index=True)
        self.depths: NDArray[np.int16] = np.concatenate(depths)
        self._places = places
        self._last_read: dict[str, tuple[int, Arrays]] = {}
        self.norm = self.info["settings"]["norm"]
        self.domain = domain_of(self.info["settings"])
        self.rays["norm"], self.rays["domain"] = (
            pd.Series(text, self.rays.index, object) for text in (self.norm, self.domain)
        )
        if names := self.info["model"]["class_names"]:
            for column in ("label", "prediction", "new_class"):
                named = self.rays[column].astype(object).map(dict(enumerate(names)))
                self.rays[f"{column}_name"] = named.astype(object)

    @property
    def complete(self) -> bool:
        return self.chunks_read == self.info["plan"]["chunks"] and not self.stopped

    @cached_property
    def courses(self) -> Mapping[str, Mapping[str, Any]]:
        """Where each ray has its own end, `eps_max` is the furthest and `least_end` the nearest."""
        courses = {}
        for course in self.info["plan"]["courses"]:
            ends = self.rays.eps_max[self.rays.direction == course["direction"]].dropna()
            least, most = (
                course["eps_max"] or float(end)
                for end in ((ends.min(), ends.max()) if len(ends) else (1, 1))
            )
            courses[course["direction"]] = course | {"eps_max": most, "least_end": least}
        return courses

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """A row per input.

        `flips_at` is 0 if it is wrong already, and `inf` if no flip was found.
        """
        rays = self.rays
        inputs = rays.drop_duplicates("sample").set_index("sample", drop=False).rename_axis(None)
        by_ray = rays.realised.where(np.isfinite(rays.realised)).groupby(rays["sample"]).min()
        flips_at = (
            inputs.witness_distance.fillna(inputs.isotropic_margin).fillna(by_ray).fillna(np.inf)
        )
        is_wrong = (inputs.label != inputs.prediction).fillna(False).astype(bool)
        tried = rays.status.isin((*MEASURED, Status.TIE)).groupby(rays["sample"]).any()
        tried |= bool(self.info["settings"]["isotropic"])
        failed = (
            inputs.prediction.isna()
            | inputs.attack_failed.fillna(False).astype(bool)
            | (~tried & ~is_wrong)
        )
        own_class = inputs.label.fillna(inputs.prediction)
        return inputs.assign(
            flips_at=flips_at.where(~is_wrong & (inputs.status != Status.TIE), 0),
            correct=inputs.prediction.notna() & ~is_wrong,
            failed=failed,
            own_class=own_class,
        )

    @property
    def finest(self) -> float:
        """About the margins' absolute tolerance."""
        return 1e-4 / (
            math.sqrt(math.prod(self.info["model"]["input_shape"])) if self.norm == "linf" else 1
        )

    @property
    def finest_level(self) -> float:
        """Half a grey level of the model's range. Less than this outside it is not worth a word."""
        low, high = map(float, self.info["model"]["bounds"])
        return (high - low) / 510 if math.isfinite(high - low) else 0

    def class_name(self, k: int) -> str:
        names = self.info["model"]["class_names"]
        return str(names[k] if names else k)

    def find(self, sample: int, direction: str | None = None, draw: int = 0) -> int:
        """The row of a ray that has a ladder. Without `direction`, the run's first is meant."""
        row = self._row(sample, direction, draw)
        if pd.isna(self.rays.crossings[row]):
            raise RayprobeError(self._why_no_ray(row))
        return row

    def find_or_skip(self, sample: int, direction: str | None = None, draw: int = 0) -> int | None:
        row = self._row(sample, direction, draw)
        if pd.isna(self.rays.crossings[row]):
            warn(f"{self._why_no_ray(row)} It is skipped.")
            return None
        return row

    def _why_no_ray(self, row: int) -> str:
        ray = self.rays.loc[row]
        return f"Sample {ray['sample']} has no {ray.direction} ray: {ray.status}."

    def _row(self, sample: int, direction: str | None, draw: int) -> int:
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
        return int(same.to_numpy().argmax())

    def _chunk(self, index: int, folder: str) -> Arrays | None:
        if self._last_read.get(folder, (None,))[0] != index:
            if (arrays := self.store.read_chunk(self.info["id"], index, folder)) is None:
                return None
            self._last_read[folder] = index, arrays
        return self._last_read[folder][1]

    @cached_property
    def _first_rows(self) -> dict[int, int]:
        firsts = self.rays.drop_duplicates("sample")
        return dict(zip(firsts["sample"].tolist(), firsts.index.tolist(), strict=True))

    def record(self, row: int, bulky: bool = False) -> Record:
        """With the pictures of its input, which only the input's first ray stores."""
        index, place = self._places[row]
        if (arrays := self._chunk(index, CHUNKS)) is None:
            raise RayprobeError(f"The ladders in {self.store.folder} have been removed or damaged.")
        arrays = arrays | ((self._chunk(index, BULK) or {}) if bulky else {})
        first = self._places[self._first_rows[int(self.rays["sample"][row])]][1]
        shared = {
            name: part
            for name, part in unpack(arrays, first).arrays.items()
            if name in _OF_THE_INPUT
        }
        record = unpack(arrays, place)
        return Record(record.row, record.arrays | shared)

    def stored_point(self, sample: int, name: str) -> NDArray[Any]:
        """An input's `witness` or its `quantised` form."""
        index, place = self._places[self._first_rows[sample]]
        arrays = self._chunk(index, BULK) or {}
        name = BULKY + name
        if name not in arrays or place not in arrays[f"{name}_row"]:
            raise RayprobeError(
                f"The points in {self.store.folder} have been removed or damaged. The same command "
                "restores them."
            )
        return arrays[name][arrays[f"{name}_row"] == place][0]

    @cached_property
    def planes(self) -> dict[int, dict[str, Any]]:
        """By row."""
        if not (path := self.store.folder / PLANES).exists():
            return {}
        try:
            stored = json.loads(path.read_bytes())
            planes = stored["planes"] if stored["id"] == self.info["id"] else []
            return {self.find(one["sample"], one["direction"], one["draw"]): one for one in planes}
        except RayprobeError:  # Their chunks are missing, which is said elsewhere.
            return {}
        except (OSError, ValueError, KeyError, TypeError):
            warn(f"{path} is damaged, so the planes are left out.")
            return {}

    def fan(self, row: int) -> Fan:
        stored = self.planes[row]
        rays = (
            Spoke(
                one["angle"],
                tuple(map(tuple, one["crossings"])),
                one["guarantee"] and Guarantee(one["guarantee"]),
            )
            for one in stored["rays"]
        )
        return Fan(stored["extent"], stored["prediction"], tuple(rays))

    def ladder(self, row: int) -> Ladder:
        return self.record(row).ladder([*self.taps, NETWORK_RUNG])


def domain_of(settings: Mapping[str, Any]) -> str:
    """The threat, but for its norm, in a few words."""
    box = settings["clip"]
    parts = [
        "unclipped"
        if not box
        else f"bounds {box}"
        if isinstance(box, str)
        else f"[{float(box[0]):g}, {float(box[1]):g}]"
    ]
    parts += [
        f"{name} {settings[name]}"
        for name in ("scale", "mask", "target")
        if settings[name] is not None
    ]
    return "; ".join(parts)


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = {
        str(name): table[name].map(as_text)
        for name in table
        if is_object_dtype(table[name]) or is_string_dtype(table[name])
    }
    content = table.assign(**text).to_csv(index=False, lineterminator="\r\n")
    return content.encode(errors="backslashreplace")
