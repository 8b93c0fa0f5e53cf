"""What the stage of attacks does with a random model, where a single flip may be a lucky draw.

1. Each attack aims at the mean of many draws, and its point is stretched to the budget.
2. One set of draws chooses the worst of the points. The input itself is among them.
3. Another set judges them, so that luck in the choice does not count against the model.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.common.errors import describe
from rayprobe.graph.isolation import isolated
from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import seed_from
from rayprobe.rays.threat import stretched_to
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs, Stacked
from rayprobe.schema.defaults import JUDGED_DRAWS
from rayprobe.schema.records import AttackRecord, DrawsRecord

_CHOOSING_DRAWS = 40
_LEAD_OF_A_LABEL = 1e-3  # Over the mean logits' best, where the model is wrong on average.


def attack_by_draws(bench: Bench, inputs: Inputs) -> list[AttackRecord | DrawsRecord]:
    """For each input, how often it stays correct as it is, and under each attack at each budget."""

    def judged(samples: Sequence[int]) -> list[DrawsRecord]:
        with global_seed(seed_from(bench.job.seed, *samples)):
            return _judged(bench, _led_by_own_classes(bench, inputs, samples))

    records: list[AttackRecord | DrawsRecord] = []
    for samples, found in isolated(bench.network, judged, list(inputs.records)):
        if not isinstance(found, Exception):
            records += found
            continue
        for attack in bench.job.attacks:
            error = describe(found)
            records.append(
                AttackRecord(sample=samples[0], attack=attack.label, failed=True, error=error)
            )
    return records


def _led_by_own_classes(bench: Bench, inputs: Inputs, samples: Sequence[int]) -> Stacked:
    """An input that is wrong on average is still right in some draws, which an attack can spoil."""
    some = inputs.stacked(samples)
    for row, sample in enumerate(samples):
        record = inputs.records[sample]
        if record.is_wrong and record.label is not None:
            column = bench.job.classes.column(record.label)
            some.clean[row, column] = some.clean[row].max() + _LEAD_OF_A_LABEL
    return some


def _judged(bench: Bench, some: Stacked) -> list[DrawsRecord]:
    clean = _times_correct(bench, some, some.x, JUDGED_DRAWS)
    records = _records(some, None, 0.0, clean, is_worst=torch.ones_like(clean).bool())
    for eps in bench.job.budgets:
        labels: list[str | None] = [attack.label for attack in bench.job.attacks]
        points = [_attacked(bench, some, attack, eps) for attack in bench.job.attacks]
        labels.append(None)
        points.append(some.x)
        trials = [_times_correct(bench, some, point, _CHOOSING_DRAWS) for point in points]
        worst = torch.stack(trials).argmin(0)
        for place, (label, point) in enumerate(zip(labels, points, strict=True)):
            correct = clean if label is None else _times_correct(bench, some, point, JUDGED_DRAWS)
            records += _records(some, label, eps, correct, is_worst=worst == place)
    return records


def _attacked(bench: Bench, some: Stacked, attack: Choice, eps: float) -> Tensor:
    """The attack's points, at the budget. An input for which it gives none stays as it is."""
    aimer = replace(bench.aimer, budgets=[eps])
    change = aimer.aim(some.threat, attack, some.x, some.samples, clean=some.clean).u
    change = change.nan_to_num(nan=0, posinf=0, neginf=0).to(some.x.dtype)
    return some.threat.clip(some.x + stretched_to(some.threat, some.x, change, eps))


def _times_correct(bench: Bench, some: Stacked, points: Tensor, draws: int) -> Tensor:
    network = bench.network

    def of_a_batch(batch: slice) -> Tensor:
        placed = network.place(points[batch])
        logits = torch.stack([network.module(placed) for _ in range(draws)]).cpu()
        is_correct = logits.argmax(2) == some.clean[batch].argmax(1)
        return (is_correct & logits.isfinite().all(2)).sum(0)

    return torch.cat(network.passes.over(len(points), of_a_batch))


def _records(
    some: Stacked, attack: str | None, eps: float, correct: Tensor, is_worst: Tensor
) -> list[DrawsRecord]:
    return [
        DrawsRecord(
            sample=sample,
            attack=attack,
            eps=eps,
            correct=int(correct[row]),
            draws=JUDGED_DRAWS,
            is_worst=bool(is_worst[row]),
        )
        for row, sample in enumerate(some.samples)
    ]
