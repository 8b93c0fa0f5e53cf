"""The first stage, which classifies the inputs, and how later stages get at them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.common.errors import describe
from rayprobe.common.faults import PassingFault
from rayprobe.data.classes import NO_LABEL
from rayprobe.data.sampling import input_hash
from rayprobe.graph.isolation import isolated
from rayprobe.rays.faults import clean_logits, guarantee_at_zero, input_faults
from rayprobe.rays.threat import Threat
from rayprobe.runs.execution.job import Bench, Chunk
from rayprobe.runs.stages.devices import check_on_the_cpu
from rayprobe.runs.stages.previews import add_preview
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import InputRecord
from rayprobe.store.entries import Entry

LOGITS = "logits"
"""The array that every later stage takes, in any round."""


@dataclass(frozen=True)
class Stacked:
    """Some classified inputs as one batch, with their threat and their clean logits."""

    samples: list[int]
    threat: Threat
    x: Tensor
    clean: Tensor


class Inputs:
    """A chunk after the first stage.

    Attributes:
        records: By sample, for the inputs that the model gave a class.
    """

    def __init__(self, chunk: Chunk, entries: Sequence[Entry[InputRecord]]) -> None:
        self._threat = chunk.threat
        self._places = {sample: place for place, sample in enumerate(chunk.batch.samples)}
        self._x: dict[int, Tensor] = {}
        self._clean: dict[int, Tensor] = {}
        self.records: dict[int, InputRecord] = {}
        for entry in entries:
            sample = entry.record.sample
            if entry.record.prediction is None:
                continue
            self._x[sample] = _read_again(chunk, sample)
            self.records[sample] = entry.record
            self._clean[sample] = torch.tensor(entry.arrays[LOGITS][0])

    def with_status(self, *statuses: Status | None) -> list[int]:
        """Their samples. Rays start from those whose status is `None`."""
        return [sample for sample, record in self.records.items() if record.status in statuses]

    def x(self, sample: int) -> Tensor:
        return self._x[sample]

    def stacked(self, samples: Sequence[int]) -> Stacked:
        return Stacked(
            samples=list(samples),
            threat=self._threat[[self._places[sample] for sample in samples]],
            x=torch.stack([self._x[sample] for sample in samples]),
            clean=torch.stack([self._clean[sample] for sample in samples]),
        )


def _read_again(chunk: Chunk, sample: int) -> Tensor:
    """An input that the first stage has classified."""
    batch = chunk.batch
    if sample in batch.unreadable:
        reason = batch.unreadable[sample]
        raise PassingFault(f"Sample {sample} was read earlier, and now cannot be: {reason}")
    return batch.x[batch.readable.index(sample)]


def classify(bench: Bench, chunk: Chunk) -> list[Entry[InputRecord]]:
    """A record for every input: its class, and whether rays can start from it."""
    batch = chunk.batch
    x = dict(zip(batch.readable, batch.x, strict=True))
    records = {
        sample: _as_read(bench, chunk, place, x.get(sample))
        for place, sample in enumerate(batch.samples)
    }
    entries = {sample: Entry(record) for sample, record in records.items()}

    def threat_of(samples: Sequence[int]) -> Threat:
        return chunk.threat[[batch.samples.index(sample) for sample in samples]]

    def logits_of(samples: Sequence[int]) -> Tensor:
        stacked = torch.stack([x[sample] for sample in samples])
        if bench.smoothed is None:
            return clean_logits(bench.network, stacked)
        columns = bench.plain.logits(stacked).argmax(1).tolist()
        for sample, column in zip(samples, columns, strict=True):
            plain_class = bench.job.classes.kept[column]
            records[sample] = records[sample].having(plain_prediction=plain_class)
        return bench.smoothed.logits(stacked, threat_of(samples), samples)

    usable = [sample for sample, record in records.items() if record.is_usable]
    for samples, logits in isolated(bench.network, logits_of, usable):
        if isinstance(logits, Exception):
            failed = records[samples[0]].having(status=Status.FAILED, error=describe(logits))
            entries[failed.sample] = Entry(failed)
            continue
        faults = input_faults(logits, threat_of(samples))
        for sample, own, fault in zip(samples, logits, faults, strict=True):
            record = _classified(bench, records[sample], own, fault)
            entries[sample] = Entry(record, arrays={LOGITS: own[None].numpy()})
            if record.status is not Status.NON_FINITE:
                keeps_full_size = bench.job.keeps_points and record.status is None
                add_preview(entries[sample], "x", x[sample], keeps_full_size)
    if bench.needs_device_check:
        classified = [x[one] for one, entry in entries.items() if entry.record.status is None]
        bench.needs_device_check = not check_on_the_cpu(bench.plain, classified)
    return list(entries.values())


def _as_read(bench: Bench, chunk: Chunk, place: int, x: Tensor | None) -> InputRecord:
    """What is known of an input before the model has seen it."""
    batch = chunk.batch
    sample = batch.samples[place]
    label = batch.labels[sample]
    target = chunk.threat[[place]].target
    status = None
    if x is None:
        status = Status.UNREADABLE
    elif not x.isfinite().all():
        status = Status.NON_FINITE
    return InputRecord(
        sample=sample,
        label=None if label == NO_LABEL else label,
        path=batch.paths.get(sample),
        target=None if target is None else bench.job.classes.kept[int(target)],
        is_usable=status is None,
        input_hash=None if x is None else input_hash(x),
        status=status,
        error=batch.unreadable.get(sample),
    )


def _classified(
    bench: Bench, record: InputRecord, logits: Tensor, fault: Status | None
) -> InputRecord:
    if fault is Status.NON_FINITE:
        return record.having(status=fault)
    classes = bench.job.classes
    best, runner_up = logits.topk(2).values.tolist()
    record = record.having(
        prediction=classes.kept[int(logits.argmax())], logit_gap=best - runner_up
    )
    if record.label is not None and logits[classes.column(record.label)] < logits.max():
        return record.having(status=Status.MISCLASSIFIED)
    if fault is None:
        return record
    return record.having(status=fault, guarantee=guarantee_at_zero(bench.network))
