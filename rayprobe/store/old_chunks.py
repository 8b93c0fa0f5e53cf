"""Reads the chunks of formats 1 and 2 as the parts of today's stages.

Such a chunk holds a flat row for each ray, with all that was found about it and its input.

The provers that wrote them are known to have erred, so nothing in them reads as proved.
"""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from rayprobe.schema.outcomes import Guarantee, Status
from rayprobe.schema.records import (
    AttackRecord,
    DepthRecord,
    InputRecord,
    LadderRecord,
    PlaneRecord,
    RayRecord,
    Stage,
    StageRecord,
    Step,
    WitnessRecord,
)
from rayprobe.schema.run import RunRecord
from rayprobe.schema.settings import BASELINE_ATTACK
from rayprobe.store import archives
from rayprobe.store.entries import Arrays, Entry, Part
from rayprobe.store.part_files import POINTS

CHUNKS = "ladders"
_OF_A_POINT = "whole_"

Row = dict[str, Any]
Stored = tuple[Row, Arrays]
"""A row, and the arrays that were stored under it."""


class OldChunks:
    """`Parts` that are made from an earlier format whenever they are read."""

    def __init__(self, folder: Path, record: RunRecord) -> None:
        self._folder = folder
        self._record = record

    def numbers(self, step: Step) -> list[int]:
        return list(range(self._record.plan.chunks))

    def read(self, step: Step, number: int, *, with_points: bool = False) -> Part | None:
        arrays = self._archive(CHUNKS, number)
        if arrays is None:
            return None
        points: Arrays | None = {}
        if with_points and arrays.get("has_points"):
            points = self._archive(POINTS, number)
        samples = []
        entries: list[Entry[StageRecord]] = []
        try:
            rows = json.loads(arrays["rows"].tobytes())
            stored = zip(rows, archives.unpacked(arrays | (points or {}), len(rows)), strict=True)
            for sample, of_input in groupby(stored, key=lambda pair: pair[0]["sample"]):
                samples.append(sample)
                entries += self._entries(step.stage, list(of_input))
        except (KeyError, ValueError):
            archives.warn_of_damage(self._path(CHUNKS, number))
            return None
        return Part(samples, entries, was_stopped="stopped" in arrays, lacks_points=points is None)

    def _path(self, kind: str, number: int) -> Path:
        return self._folder / kind / f"{number:05d}.npz"

    def _archive(self, kind: str, number: int) -> Arrays | None:
        return archives.read_archive(self._path(kind, number), f"{self._record.id}/{number}")

    def _entries(self, stage: Stage, of_input: list[Stored]) -> list[Entry[StageRecord]]:
        first_row, first_arrays = of_input[0]
        status = _status_of_input([row for row, _ in of_input])
        if stage is Stage.INPUTS:
            return [_entry(_input(first_row, status), first_arrays, "x", "x_range")]
        if stage is Stage.ATTACKS:
            return [*self._attacks(of_input), *_witnesses(first_row, first_arrays)]
        if stage is Stage.LAYERS:
            return self._layers(of_input)
        if status is not None:
            return []
        plans = self._record.plan.directions
        through_witness = [plan.direction for plan in plans if plan.through_witness]
        rays: list[Entry[StageRecord]] = []
        for row, arrays in of_input:
            if (row["direction"] in through_witness) == (stage is Stage.WITNESS_RAYS):
                rays.append(_entry(_ray(row), arrays, "u", "u_range", "map"))
        return rays

    def _attacks(self, of_input: list[Stored]) -> list[Entry[StageRecord]]:
        row = of_input[0][0]
        label = self._record.settings.attack
        if label is None:
            return []
        # A ray's own error took the place of the attack's in its row.
        reasons = [one.get("reason") for one, _ in of_input if one["status"] != Status.FAILED]
        has_failed = bool(row.get("attack_failed"))
        own = AttackRecord(
            sample=row["sample"],
            attack=label,
            budgets=(),
            seeks_distance=True,
            distance=row.get("attack_margin"),
            failed=has_failed,
            error=reasons[0] if has_failed and reasons else None,
        )
        if label == BASELINE_ATTACK:
            return [Entry(own)]
        baseline = own.having(
            attack=BASELINE_ATTACK, distance=row.get("deepfool_margin"), failed=False, error=None
        )
        return [Entry(baseline), Entry(own)]

    def _layers(self, of_input: list[Stored]) -> list[Entry[StageRecord]]:
        first_row = of_input[0][0]
        entries: list[Entry[StageRecord]] = []
        if "clean_locks" in first_row:
            depth = DepthRecord(sample=first_row["sample"], depth=first_row["clean_depth"])
            entries.append(Entry(depth))
        names = "eps", "classes", "frozen", "moving", "crossings", "depth"
        for row, arrays in of_input:
            if "crossings" in row:
                entries.append(_entry(_ladder(row, self._record.settings.taps), arrays, *names))
        return entries


def _entry(record: StageRecord, stored: Arrays, *names: str) -> Entry[StageRecord]:
    """The record, with those of a row's arrays that belong to it."""
    arrays = {name: stored[name] for name in names if name in stored}
    points = {name: stored[_OF_A_POINT + name] for name in names if _OF_A_POINT + name in stored}
    return Entry(record, arrays, points)


def _status_of_input(rows: list[Row]) -> Status | None:
    """The status that the rows have from their input, and not from their own rays."""
    first = rows[0]
    status = Status(first["status"])
    is_without_a_ray = status is Status.TIE and "proved_to" not in first
    if first.get("prediction") is None or is_without_a_ray:
        return status
    if status in (Status.MISCLASSIFIED, Status.AT_TARGET):
        return status
    return None


def _unproved(guarantee: Guarantee | None) -> Guarantee | None:
    if guarantee == Guarantee.PROVED:
        return Guarantee.BRACKETED
    return guarantee


def without_proofs(plane: PlaneRecord) -> PlaneRecord:
    """A plane of format 2, as it reads today."""
    return plane.having(rays=[ray.having(guarantee=_unproved(ray.guarantee)) for ray in plane.rays])


def _input(row: Row, status: Status | None) -> InputRecord:
    has_failed = status in (Status.UNREADABLE, Status.FAILED)
    return InputRecord(
        sample=row["sample"],
        label=row["label"],
        path=row["path"],
        target=row.get("target"),
        is_usable=status not in (Status.UNREADABLE, Status.NON_FINITE),
        input_hash=row.get("input_hash"),
        prediction=row.get("prediction"),
        status=status,
        guarantee=None if status is None else _unproved(row.get("guarantee")),
        error=row.get("reason") if has_failed else None,
    )


def _ray(row: Row) -> RayRecord:
    return RayRecord(
        sample=row["sample"],
        direction=row["direction"],
        draw=row["draw"],
        status=row["status"],
        error=row.get("reason") if row["status"] == Status.FAILED else None,
        eps_max=row["eps_max"],
        margin=row.get("margin"),
        realised=row.get("realised"),
        realised_max=row.get("realised_max"),
        guarantee=_unproved(row.get("guarantee")),
        new_class=row.get("new_class"),
        proved_to=0.0 if "proved_to" in row else None,
        proof_passes=row.get("proof_passes"),
        outside=row.get("outside"),
    )


def _witnesses(row: Row, arrays: Arrays) -> list[Entry[StageRecord]]:
    if "witness_distance" not in row:
        return []
    witness = WitnessRecord(
        sample=row["sample"],
        distance=row["witness_distance"],
        new_class=row["witness_class"],
        outside=row["witness_outside"],
        quantised_distance=row.get("quantised_distance"),
    )
    return [_entry(witness, arrays, "witness", "quantised")]


def _ladder(row: Row, taps: list[str]) -> LadderRecord:
    return LadderRecord(
        sample=row["sample"],
        direction=row["direction"],
        draw=row["draw"],
        crossings=row["crossings"],
        reentry_eps=row["reentry_eps"],
        tap_crossings={tap: row[f"crossing_{tap}"] for tap in taps},
        reads={tap: row[f"reads_{tap}"] for tap in taps if f"reads_{tap}" in row},
        forms_at=row.get("forms_at"),
        forms_no_earlier=row.get("forms_no_earlier"),
    )
