"""Reads a run folder, finished or not, into a table of rays and a table of inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rayprobe.common.doubts import Doubt
from rayprobe.common.errors import RayprobeError, suggest
from rayprobe.common.wording import listed
from rayprobe.probes.scan import NOT_SCANNED, RATIOS
from rayprobe.rays.geometry import USUAL_TOLERANCE
from rayprobe.rays.norms import NORMS
from rayprobe.results.arrays import ChunkPlace, StoredArrays
from rayprobe.results.evidence import gathered, nearest_known
from rayprobe.results.rows import InputRow, input_row, ray_rows
from rayprobe.schema.outcomes import MEASURED
from rayprobe.schema.records import (
    GrowthRecord,
    LadderRecord,
    PlaneRecord,
    RayKey,
    SeverityRecord,
    Stage,
    Step,
)
from rayprobe.schema.rows import RayRow, column_types, pandas_types
from rayprobe.schema.run import Identity
from rayprobe.schema.settings import BASELINE_ATTACK
from rayprobe.store.entries import Part, of_kind
from rayprobe.store.folder import Store

NEAREST = "nearest boundary"
"""Stands in a table's column of directions for the closest flip in any direction."""

_HALF_GREY_LEVELS = 2 * 255
_SAMPLES_LISTED = 8


@dataclass(frozen=True)
class Ends:
    """The nearest and the furthest ε at which a direction's rays end."""

    least: float
    most: float


class Results:
    """What a folder held when it was read.

    Attributes:
        plans: By direction.
        domain: The threat, but for its norm, in a few words.
        rays: A `RayRow` for each ray, by sample, direction and draw.
        inputs: An `InputRow` for each input whose margins are done, indexed by its sample.
        depths: For each ray, its depth at each of `RATIOS` times its margin.
        growth: The record of each ray whose growth was measured.
        curves: In a stress test, each corruption by its label.
        severities: The model's classes at their severities.
        inputs_done: How many inputs have been through each step.
        raised: The doubts that were raised while its chunks were worked on.
        stopped: Whether the user stopped some of its proofs.
        shows_inputs: Whether a page may show the inputs.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.record = store.read_record()
        self.settings = self.record.settings
        self.taps = self.settings.taps
        self.plans = {plan.direction: plan for plan in self.record.plan.directions}
        self.directions = list(self.plans)
        self.norm = NORMS[self.settings.norm]
        self.domain = domain_of(self.settings)
        self.inputs_done = dict.fromkeys(self.record.plan.steps, 0)
        self.raised: list[Doubt] = []
        self.stopped = False
        self.shows_inputs = True
        self.growth: list[GrowthRecord] = []
        self.curves = {plan.corruption: plan for plan in self.record.plan.curves}
        self.severities: dict[RayKey, SeverityRecord] = {}
        self._places: dict[int, ChunkPlace] = {}
        self._read_chunks()
        self.arrays = StoredArrays(store, self.record, self._places)

    def _read_chunks(self) -> None:
        ray_types = column_types(self.taps)
        ray_tables = []
        input_rows = []
        depths: dict[RayKey, NDArray[Any]] = {}
        for place, parts in self._chunks():
            stages = [step.stage for step in place.steps]
            if Stage.MARGINS not in stages:
                continue
            entries = [entry for part in parts for entry in part.entries]
            rows: list[RayRow] = []
            for evidence in gathered((entry.record for entry in entries), stages):
                self._places[evidence.input.sample] = place
                nearest = nearest_known(evidence, self.record)
                input_rows.append(vars(input_row(evidence, nearest, self.record)))
                rows += ray_rows(evidence, nearest, self.record, self.domain)
            if rows:
                ray_tables.append(_table([row.cells() for row in rows], ray_types))
            self.growth += [entry.record for entry in of_kind(entries, GrowthRecord)]
            for measured in of_kind(entries, SeverityRecord):
                self.severities[measured.record.key] = measured.record
            for entry in of_kind(entries, LadderRecord):
                if "depth" in entry.arrays:
                    depths[entry.record.key] = entry.arrays["depth"][0]

        rays = pd.concat(ray_tables or [_table([], ray_types)])
        self.rays = rays.sort_values("sample", kind="stable", ignore_index=True)
        inputs = _table(input_rows, pandas_types(InputRow)).sort_values("sample")
        self.inputs = inputs.set_index("sample", drop=False).rename_axis(None)
        self.depths = np.full((len(rays), len(RATIOS)), NOT_SCANNED, np.int16)
        for key, depth in depths.items():
            self.depths[self._rows[key]] = depth

    def _chunks(self) -> Iterable[tuple[ChunkPlace, list[Part]]]:
        """Each chunk's parts, as far as its steps go without a gap. It counts them as it goes."""
        stored = self.store.parts(self.record)
        steps = self.record.plan.steps
        numbers = {step: set(stored.numbers(step)) for step in steps}
        for number in sorted(numbers[steps[0]]):
            parts: dict[Step, Part] = {}
            for step in steps:
                part = stored.read(step, number) if number in numbers[step] else None
                if part is None:
                    break
                part = part.about(parts.get(steps[0], part).samples)
                parts[step] = part
                self.inputs_done[step] += len(part.samples)
                self.stopped |= part.was_stopped
                self.raised += [doubt for doubt in part.doubts if doubt not in self.raised]
            yield ChunkPlace(number, tuple(parts)), list(parts.values())

    def move_to(self, store: Store) -> None:
        """From now on, arrays are fetched from this copy of the folder."""
        self.store = store
        self.arrays = StoredArrays(store, self.record, self._places)

    @property
    def complete(self) -> bool:
        return min(self.inputs_done.values()) >= self.record.plan.samples and not self.stopped

    @property
    def attack_labels(self) -> list[str]:
        """Of the attacks that were asked for."""
        return [] if self.record.attack is None else self.record.attack.labels

    @property
    def searches(self) -> list[str]:
        """Everything whose flips count towards the nearest boundary, the run's attacks first."""
        found = list(self.attack_labels)
        attack = self.record.attack
        if attack is not None and self.directions and BASELINE_ATTACK not in attack.with_included:
            found.append(BASELINE_ATTACK)
        directions = [name for name, plan in self.plans.items() if not plan.through_witness]
        if directions and not self.curves:
            found.append(f"rays along {listed(directions)}")
        return found

    @cached_property
    def searched(self) -> pd.DataFrame:
        """The inputs whose nearest boundary an attack has sought."""
        inputs = self.inputs
        if self.record.attack is None:
            return inputs[:0]
        return inputs[inputs.is_attacked & inputs.has_distance & inputs.status.isna()]

    @property
    def exact_taps(self) -> list[str]:
        """Those that the model's own head reads. They agree with it by construction."""
        probes = self.record.probes
        return [] if probes is None else [tap.tap for tap in probes.taps if tap.is_exact]

    @cached_property
    def has_labels(self) -> bool:
        return bool(self.inputs.label.notna().any())

    @cached_property
    def ends(self) -> dict[str, Ends]:
        """By direction."""
        ends = {}
        for name, plan in self.plans.items():
            own = self.rays.eps_max[self.rays.direction == name].dropna()
            if plan.eps_max is not None:
                ends[name] = Ends(plan.eps_max, plan.eps_max)
            elif len(own):
                ends[name] = Ends(float(own.min()), float(own.max()))
            else:
                ends[name] = Ends(1.0, 1.0)  # It has no ray, so any end serves for its axes.
        return ends

    @property
    def tolerance(self) -> float:
        """About the most by which a margin may be off."""
        return self.norm.per_feature(USUAL_TOLERANCE, math.prod(self.record.model.input_shape))

    @property
    def half_a_grey_level(self) -> float:
        """Of the model's range. Less than this outside that range is not worth a word."""
        low, high = self.record.model.bounds
        if not math.isfinite(high - low):
            return 0.0
        return (high - low) / _HALF_GREY_LEVELS

    @property
    def pixel_range(self) -> tuple[float, float]:
        """Black and white."""
        return self.settings.common_box or self.record.model.bounds

    def frames_name(self, key: RayKey) -> str:
        """Under which a curve's frames are stored. A label may hold any character."""
        sample, label, draw = key
        return f"{sample}-{self.directions.index(label)}-{draw}"

    def class_name(self, k: int) -> str:
        names = self.record.model.class_names
        return names[k] if names else str(k)

    @cached_property
    def _rows(self) -> dict[RayKey, int]:
        columns = [self.rays[name].tolist() for name in ("sample", "direction", "draw")]
        return {key: row for row, key in enumerate(zip(*columns, strict=True))}

    def key(self, row: int) -> RayKey:
        rays = self.rays
        return int(rays["sample"][row]), rays.direction[row], int(rays.draw[row])

    def row(self, sample: int, direction: str | None = None, draw: int = 0) -> int:
        """A ray's place in `rays`. Without `direction`, the run's first is meant."""
        if not self.directions:
            raise RayprobeError("The run only decided its budgets, so it has no rays.")
        direction = direction or self.directions[0]
        if direction not in self.directions:
            raise RayprobeError(
                f"The run has no direction {direction!r}. {suggest(direction, self.directions)}"
            )
        key = (int(sample), direction, int(draw))
        if key not in self._rows:
            analysed = ", ".join(map(str, self.inputs["sample"][:_SAMPLES_LISTED]))
            raise RayprobeError(
                f"The run has no ray from sample {sample} with draw {draw}. Its samples begin "
                f"{analysed}; rays.csv lists them all."
            )
        return self._rows[key]

    def why_no_ladder(self, row: int) -> str | None:
        """A sentence, or `None` if the ray has one."""
        if pd.notna(self.rays.crossings[row]):
            return None
        sample, direction, _ = self.key(row)
        status = self.rays.status[row]
        if status in MEASURED:
            return f"The layers along the {direction} ray of sample {sample} have not been read."
        return f"Sample {sample} has no {direction} ray: {status}."

    def row_with_ladder(self, sample: int, direction: str | None = None, draw: int = 0) -> int:
        row = self.row(sample, direction, draw)
        if reason := self.why_no_ladder(row):
            raise RayprobeError(reason)
        return row

    @cached_property
    def planes(self) -> dict[int, PlaneRecord]:
        """By the row of their ray."""
        planes = {}
        for plane in self.store.read_planes(self.record) or []:
            row = self._rows.get((plane.sample, plane.direction, plane.draw))
            if row is not None:
                planes[row] = plane
        return planes


def _table(rows: list[dict[str, Any]], types: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(types), dtype=object).astype(types)


def domain_of(settings: Identity) -> str:
    if settings.clip is None:
        parts = ["unclipped"]
    elif settings.common_box is None:
        parts = [f"bounds {settings.clip}"]
    else:
        low, high = settings.common_box
        parts = [f"[{low:g}, {high:g}]"]
    limits = {"scale": settings.scale, "mask": settings.mask, "target": settings.target}
    parts += [f"{name} {value}" for name, value in limits.items() if value is not None]
    return "; ".join(parts)
