"""Computes every ray of a batch of inputs. A chunk depends on no other chunk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayprobe.attacks.aiming import choose_attack
from rayprobe.attacks.nearest import nearest_boundary
from rayprobe.data.sampling import Batch, groups, input_hash
from rayprobe.errors import describe
from rayprobe.graph.isolation import isolated
from rayprobe.probes.ladder import Ladder, prediction_depth
from rayprobe.probes.rungs import Rungs, gamma
from rayprobe.probes.scan import depth_by_ratio, scan
from rayprobe.rays.geometry import Rays, is_heavy
from rayprobe.rays.measure import direction_faults, input_faults, measure, tie_guarantee
from rayprobe.rays.results import MEASURED, Status
from rayprobe.rays.vectors import finite_rows, unit
from rayprobe.runs.job import DirectionPlan, Job
from rayprobe.runs.records import Arrays, Record, pack


@dataclass
class _Input:
    sample: int
    x: Tensor
    row: dict[str, Any]
    clean: Tensor = field(default_factory=lambda: torch.empty(0))
    attacks: dict[str, float] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)


@dataclass
class _Ray:
    start: _Input
    course: DirectionPlan
    record: Record
    u: Tensor


def rays_at_once(rungs: Rungs) -> int:
    """Enough to fill batches; few enough that all their points' logits fit in memory."""
    network = rungs.network
    return 4 * network.group_size if is_heavy(network) else min(512, 100_000 // network.classes + 1)


def compute(job: Job, rungs: Rungs, batch: Batch) -> Arrays:
    return _Chunk(job, rungs).compute(batch)


def _failure(error: Exception) -> dict[str, str]:
    return {"status": Status.FAILED, "reason": describe(error)}


class _Chunk:
    def __init__(self, job: Job, rungs: Rungs) -> None:
        self.job, self.rungs, self.network = job, rungs, rungs.network

    def compute(self, batch: Batch) -> Arrays:
        inputs = self._inputs(batch)
        waiting = [one for one in inputs if "status" not in one.row]
        for part, error in isolated(self.network, self._classify, waiting):
            if error:
                part[0].row |= _failure(error)
        rays = self._rays(inputs)
        while group := list(islice(rays, rays_at_once(self.rungs))):
            for some, error in isolated(self.network, self._measure, group):
                if error:
                    some[0].record.row |= _failure(error)
        if self.job.isotropic:
            self._compare_with_nearest([one for one in inputs if "status" not in one.row])
        return pack([record for one in inputs for record in one.records])

    def _inputs(self, batch: Batch) -> list[_Input]:
        inputs, read = [], dict(zip(batch.readable, batch.x, strict=True))
        for sample in batch.samples:
            label = batch.labels[sample]
            row = {"sample": sample, "label": None if label < 0 else label}
            one = _Input(sample, read.get(sample, torch.empty(0)), row)
            one.row["path"] = batch.paths.get(sample)
            if sample in batch.unreadable:
                one.row |= {"status": Status.UNREADABLE, "reason": batch.unreadable[sample]}
            else:
                one.row["input_hash"] = input_hash(one.x)
                if not one.x.isfinite().all():
                    one.row["status"] = Status.NON_FINITE
            inputs.append(one)
        return inputs

    def _classify(self, inputs: Sequence[_Input]) -> None:
        x = torch.stack([one.x for one in inputs])
        self.job.threat.check(x)
        parts = [self.rungs.scores(part) for part in x.split(self.network.batch_size)]
        clean = torch.cat([logits for logits, _ in parts]).cpu().double()
        (moving,) = gamma(torch.cat([scores for _, scores in parts]), clean.argmax(1))
        columns = clean, input_faults(clean), prediction_depth(moving.numpy()).tolist()
        for one, logits, fault, depth in zip(inputs, *columns, strict=True):
            one.clean = logits
            if fault is Status.NON_FINITE:
                one.row["status"] = fault
                continue
            label, classes = one.row["label"], self.job.classes
            one.row["prediction"] = classes.kept[int(logits.argmax())]
            if self.rungs.taps:
                locks = not math.isnan(depth)
                one.row |= {"clean_locks": locks, "clean_depth": int(depth) if locks else None}
            if label is not None and logits[classes.column(label)] < logits.max():
                one.row["status"] = Status.MISCLASSIFIED
            elif fault:
                proved = tie_guarantee(self.network)
                one.row |= {"status": fault, "margin": 0.0, "realised": 0.0, "guarantee": proved}

    def _rays(self, inputs: Sequence[_Input]) -> Iterator[_Ray]:
        """Gives every input its records, and yields those that have a ray."""
        starts = [one for one in inputs if "status" not in one.row]
        for course in self.job.courses:
            for draw in range(course.draws):
                named = {"direction": course.direction, "draw": draw, "eps_max": course.eps_max}
                for one in inputs:
                    one.records.append(Record(one.row | named))
                for group in groups(starts, self.network.group_size):
                    yield from self._aimed(group, course, draw)
        for one in starts:
            one.records[0].keep_preview("x", one.x)

    def _aimed(self, starts: Sequence[_Input], course: DirectionPlan, draw: int) -> Iterator[_Ray]:
        job, direction = self.job, self.job.directions[course.direction]

        def work(part: Sequence[_Input]) -> tuple[Tensor, Tensor | None]:
            x = torch.stack([one.x for one in part])
            return job.scene(self.network).aim(direction, x, [one.sample for one in part], draw)

        for part, result in isolated(self.network, work, starts):
            if isinstance(result, Exception):
                part[0].records[-1].row |= _failure(result)
                continue
            (u, maps), faults = result, direction_faults(result[0])
            for place, (one, fault, vector) in enumerate(zip(part, faults, unit(u), strict=True)):
                record = one.records[-1]
                if fault:
                    record.row["status"] = fault
                    continue
                record.keep_preview("u", vector)
                if maps is not None:
                    record.keep_preview("map", (maps[place] / maps[place].abs().max()).nan_to_num())
                yield _Ray(one, course, record, vector)

    def _measure(self, group: Sequence[_Ray]) -> None:
        job = self.job
        x, u = torch.stack([ray.start.x for ray in group]), torch.stack([ray.u for ray in group])
        rays = Rays(self.network, job.threat, x, u, torch.stack([ray.start.clean for ray in group]))
        eps_max = torch.tensor([ray.course.eps_max for ray in group], dtype=torch.float64)
        provable, ladders = torch.tensor([ray.course.provable for ray in group]), list[Ladder]()
        found = measure(
            rays,
            eps_max,
            job.effort,
            lambda search: ladders.extend(scan(search, self.rungs)),
            provable,
        )
        columns = {
            "margin": found.distance.tolist(),
            "realised": found.realised.tolist(),
            "guarantee": found.guarantee,
            "proved_to": found.proved_to.tolist(),
            "realised_max": rays.realised(eps_max).tolist(),
        }
        for place, (ray, status) in enumerate(zip(group, found.status, strict=True)):
            ray.record.row["status"] = status
            if status in (*MEASURED, Status.TIE):
                ray.record.row |= {name: column[place] for name, column in columns.items()}
            if status in MEASURED:
                self._describe(ray.record, ladders[place])

    def _describe(self, record: Record, ladder: Ladder) -> None:
        kept = self.job.classes.kept
        crossings = tuple((eps, kept[k]) for eps, k in ladder.crossings)
        ladder = replace(ladder, classes=np.take(kept, ladder.classes), crossings=crossings)
        returns = [eps for eps, k in crossings if k == record.row["prediction"]]
        record.keep_ladder(ladder)
        record.row |= {
            "new_class": crossings[0][1] if crossings else None,
            "crossings": len(crossings),
            "reenters": bool(returns),
            "reentry_eps": returns[0] if returns else None,
            "crossings_proved": record.row["proved_to"] >= record.row["eps_max"],
            **{f"crossing_{tap}": eps for tap, eps in ladder.tap_crossings.items()},
        }
        if crossings and self.rungs.taps:
            record.arrays["depth"] = depth_by_ratio(ladder).astype(np.int16)[None]

    def _compare_with_nearest(self, starts: Sequence[_Input]) -> None:
        for method in dict.fromkeys(["deepfool", str(self.job.isotropic)]):
            self._attack(starts, method)
        for one in starts:
            rows = [record.row for record in one.records if record.row["status"] in MEASURED]
            # Any ray that flips sooner than the attack is a tighter bound on the nearest boundary.
            bounds = {row["direction"]: math.inf for row in rows} | one.attacks
            for row in rows:
                bounds[row["direction"]] = min(bounds[row["direction"]], row["realised"])
            source = min(bounds, key=bounds.__getitem__, default="")
            nearest = bounds.get(source, math.inf)
            for record in one.records:
                record.row["deepfool_margin"] = one.attacks.get("deepfool")
                record.row["attack_margin"] = one.attacks.get(str(self.job.isotropic))
                if 0 < nearest < math.inf:
                    record.row |= {"isotropic_margin": nearest, "isotropic_from": source}
                    if record.row["status"] in MEASURED:
                        record.row["anisotropy"] = record.row["realised"] / nearest

    def _attack(self, starts: Sequence[_Input], method: str) -> None:
        def work(part: Sequence[_Input]) -> None:
            x, clean = (
                torch.stack([one.x for one in part]),
                torch.stack([one.clean for one in part]),
            )
            distances = nearest_boundary(
                self.job.scene(self.network), x, clean, choose_attack(method)
            ).distance
            for one, distance, found in zip(part, distances, finite_rows(distances), strict=True):
                if found:
                    one.attacks[method] = float(distance)

        for part, error in isolated(self.network, work, starts):
            if error:
                for record in part[0].records:
                    record.row.setdefault("reason", f"{method} failed: {describe(error)}")
