"""Computes every ray of a batch of inputs. A chunk depends on no other chunk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from rayprobe.data.sampling import groups, input_hash
from rayprobe.graph.isolation import isolated
from rayprobe.probes import readability
from rayprobe.probes.ladder import Ladder, prediction_depth
from rayprobe.probes.rungs import Rungs, gamma
from rayprobe.probes.scan import Scan, depth_by_ratio
from rayprobe.rays.geometry import Rays
from rayprobe.rays.measure import direction_faults, input_faults, measure, tie_guarantee
from rayprobe.rays.results import MEASURED, Margins, Status
from rayprobe.rays.threat import allowed, check_within, unit_in
from rayprobe.runs.boundaries import Boundaries, Start, excursion, failure, stacked
from rayprobe.runs.directions import is_nearest
from rayprobe.runs.job import DirectionPlan, Job, Task
from rayprobe.store.arrays import Arrays, Record, pack


@dataclass
class _Ray:
    start: Start
    plan: DirectionPlan
    record: Record
    u: Tensor


def compute(job: Job, rungs: Rungs, task: Task) -> Arrays:
    return _Chunk(job, rungs, task).compute()


class _Chunk:
    def __init__(self, job: Job, rungs: Rungs, task: Task) -> None:
        self.job = job
        self.rungs = rungs
        self.network = rungs.network
        self.task = task
        self.boundaries = Boundaries(job, self.network, task.threat)

    def compute(self) -> Arrays:
        network = self.network
        inputs = self._inputs()
        check_within(self.task.threat, self.task.batch.x)
        for part, error in isolated(
            network, self._classify, [one for one in inputs if "status" not in one.row]
        ):
            if error:
                part[0].row |= failure(error)
        self.boundaries.attack(
            [one for one in inputs if one.row.get("status") in (None, Status.TIE)]
        )
        rays = self._rays(inputs)
        # Enough to fill batches; few enough that all their points' logits fit in memory.
        at_once = (
            4 * network.group_size if network.is_heavy else min(512, 100_000 // network.classes + 1)
        )
        while group := list(islice(rays, at_once)):
            for some, error in isolated(network, self._measure, group):
                if error:
                    some[0].record.row |= failure(error)
        self.boundaries.conclude(inputs)
        arrays = pack([record for one in inputs for record in one.records])
        return arrays | ({"stopped": np.array(True)} if self.job.effort.watch.stopped else {})

    def _inputs(self) -> list[Start]:
        batch = self.task.batch
        inputs = []
        read = dict(zip(batch.readable, batch.x, strict=True))
        for place, sample in enumerate(batch.samples):
            label = batch.labels[sample]
            target = self.task.threat[[place]].target
            row = {
                "sample": sample,
                "label": None if label < 0 else label,
                "path": batch.paths.get(sample),
            }
            one = Start(place, sample, read.get(sample, torch.empty(0)), row)
            one.row["target"] = None if target is None else self.job.classes.kept[int(target)]
            if sample in batch.unreadable:
                one.row |= {"status": Status.UNREADABLE, "reason": batch.unreadable[sample]}
            else:
                one.row["input_hash"] = input_hash(one.x)
                if not one.x.isfinite().all():
                    one.row["status"] = Status.NON_FINITE
            inputs.append(one)
        return inputs

    def _classify(self, inputs: Sequence[Start]) -> None:
        threat, x, _ = stacked(self.task.threat, inputs)
        parts = [self.rungs.scores(part) for part in x.split(self.network.batch_size)]
        clean = torch.cat([logits for logits, _ in parts]).cpu().double()
        (moving,) = gamma(torch.cat([scores for _, scores in parts]), clean.argmax(1))
        columns = clean, input_faults(clean, threat), prediction_depth(moving.numpy()).tolist()
        for one, logits, fault, depth in zip(inputs, *columns, strict=True):
            one.clean = logits
            if fault is Status.NON_FINITE:
                one.row["status"] = fault
                continue
            label = one.row["label"]
            classes = self.job.classes
            one.row["prediction"] = classes.kept[int(logits.argmax())]
            if self.rungs.taps:
                locks = not math.isnan(depth)
                one.row |= {"clean_locks": locks, "clean_depth": int(depth) if locks else None}
            if label is not None and logits[classes.column(label)] < logits.max():
                one.row["status"] = Status.MISCLASSIFIED
            elif fault:
                one.row |= {
                    "status": fault,
                    "margin": 0.0,
                    "realised": 0.0,
                    "guarantee": tie_guarantee(self.network),
                }

    def _rays(self, inputs: Sequence[Start]) -> Iterator[_Ray]:
        """Gives every input its records, and yields those that have a ray."""
        starts = [one for one in inputs if "status" not in one.row]
        for plan in self.job.plans:
            for draw in range(plan.draws):
                named = {"direction": plan.direction, "draw": draw, "eps_max": plan.eps_max}
                for one in inputs:
                    one.records.append(Record(one.row | named))
                for group in groups(starts, self.network.group_size):
                    yield from self._aimed(group, plan, draw)
        for one in starts:
            one.records[0].keep_preview("x", one.x, self.job.witnesses)

    def _aimed(self, starts: Sequence[Start], plan: DirectionPlan, draw: int) -> Iterator[_Ray]:
        scene = self.job.scene(self.network)
        direction = self.job.directions[plan.direction]

        def work(part: Sequence[Start]) -> tuple[Tensor, Tensor | None]:
            threat, x, _ = stacked(self.task.threat, part)
            if is_nearest(direction):
                return self.boundaries.perturbations(part), None
            return scene.aim(threat, direction, x, [one.sample for one in part], draw)

        def control() -> None:
            if known := self.job.controls.get(plan.direction):
                scene.aim(known.threat, direction, known.batch.x, known.batch.samples)

        for part, result in isolated(self.network, work, starts, control):
            if isinstance(result, Exception):
                part[0].records[-1].row |= failure(result)
                continue
            (u, maps) = result
            threat = stacked(self.task.threat, part)[0]
            columns = (
                direction_faults(u, threat),
                unit_in(threat, u),
                threat.distance(allowed(threat, u)).tolist(),
            )
            for place, (one, fault, vector, length) in enumerate(zip(part, *columns, strict=True)):
                record = one.records[-1]
                if fault:
                    record.row["status"] = fault
                    continue
                if plan.eps_max is None:
                    record.row["eps_max"] = length if plan.path else 2 * length
                record.keep_preview("u", vector, self.job.witnesses and not draw)
                if maps is not None:
                    record.keep_preview("map", (maps[place] / maps[place].abs().max()).nan_to_num())
                yield _Ray(one, plan, record, vector)

    def _measure(self, group: Sequence[_Ray]) -> None:
        starts = [ray.start for ray in group]
        threat, x, clean = stacked(self.task.threat, starts)
        rays = Rays(self.network, threat, x, torch.stack([ray.u for ray in group]), clean)
        scan = Scan(self.rungs)
        eps_max = torch.tensor([ray.record.row["eps_max"] for ray in group], dtype=torch.float64)
        found = measure(rays, eps_max, self.job.effort, scan)
        columns = {
            "margin": found.distance.tolist(),
            "realised": found.realised.tolist(),
            "guarantee": found.guarantee,
            "proved_to": found.proved_to.tolist(),
            "proof_passes": found.proof_passes.tolist(),
            "realised_max": rays.realised(eps_max).tolist(),
            "outside": excursion(self.job, x, rays.at(rays.rows, found.distance)).tolist(),
        }
        self.boundaries.offer_rays(starts, rays, found)
        for place, (ray, status) in enumerate(zip(group, found.status, strict=True)):
            ray.record.row["status"] = status
            if status in (*MEASURED, Status.TIE):
                ray.record.row |= {name: column[place] for name, column in columns.items()}
            if status in MEASURED:
                self._describe(ray, scan.ladders[place], found, place)

    def _describe(self, ray: _Ray, ladder: Ladder, found: Margins, place: int) -> None:
        record = ray.record
        kept = self.job.classes.kept
        margin = ray.record.row["margin"]
        if math.isfinite(margin) and self.rungs.taps:
            self._read_layers(
                record, ladder, int(found.prediction[place]), int(found.new_class[place])
            )
        crossings = tuple((eps, kept[k]) for eps, k in ladder.crossings)
        ladder = replace(ladder, classes=np.take(kept, ladder.classes), crossings=crossings)
        returns = [eps for eps, k in crossings if k == record.row["prediction"]]
        record.keep_ladder(ladder)
        record.row |= {
            "new_class": kept[int(found.new_class[place])] if math.isfinite(margin) else None,
            "fraction": margin / record.row["eps_max"] if ray.plan.path else None,
            "crossings": len(crossings),
            "reenters": bool(returns),
            "reentry_eps": returns[0] if returns else None,
            "crossings_proved": record.row["proved_to"] >= record.row["eps_max"],
            **{f"crossing_{tap}": eps for tap, eps in ladder.tap_crossings.items()},
        }

    def _read_layers(self, record: Record, ladder: Ladder, old_class: int, new_class: int) -> None:
        taps = self.rungs.taps
        margin = record.row["margin"]
        reads = readability.correlations(self.job.held_out, old_class, new_class)
        record.row |= {f"reads_{tap}": value for tap, value in zip(taps, reads, strict=True)}
        record.arrays["depth"] = depth_by_ratio(ladder, margin).astype(np.int16)[None]
        if formed := readability.formation(
            ladder, margin, [value >= readability.READABLE for value in reads]
        ):
            record.row |= {"forms_at": taps[formed[0]], "forms_no_earlier": formed[1]}
