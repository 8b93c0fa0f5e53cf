"""Fits one probe per tap on clean inputs that are not analysed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rayprobe.data.classes import Classes
from rayprobe.data.sampling import groups, input_hash, read_batch, read_batches
from rayprobe.errors import RayprobeError, blamed, describe, warn
from rayprobe.fingerprints import code_hash
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network
from rayprobe.interfaces import ProbeData, Split, digest
from rayprobe.options import Choice
from rayprobe.probes import cache as probe_cache
from rayprobe.probes.rungs import read_features
from rayprobe.progress import track
from rayprobe.rays.vectors import finite_rows

MAX_FEATURE_BYTES = 4 * 2**30


@dataclass(frozen=True)
class ProbeSet:
    """The inputs that probes are fitted on.

    Attributes:
        columns: Each input's label as a column of the network, -1 for none.
    """

    split: Split
    example: Tensor
    samples: list[int]
    hashes: list[str]
    columns: list[int]


def gather(
    split: Split,
    order: Sequence[int],
    limit: int,
    analysed: Collection[str],
    classes: Classes,
    example: Tensor,
) -> ProbeSet:
    """The first `limit` usable inputs in `order`. `analysed` holds the hashes to leave out."""
    found = ProbeSet(split, example, [], [], [])
    overlap, unreadable = 0, []
    for batch in read_batches(split, order, example, 32):
        unreadable += [f"{batch.paths.get(i, i)} ({why})" for i, why in batch.unreadable.items()]
        for sample, x, finite in zip(batch.readable, batch.x, finite_rows(batch.x), strict=True):
            label, key = batch.labels[sample], input_hash(x)
            overlap += key in analysed
            in_kept_class = label < 0 or classes.column(label) >= 0
            if finite and in_kept_class and key not in analysed and len(found.samples) < limit:
                found.samples.append(sample)
                found.hashes.append(key)
                found.columns.append(classes.column(label))
        if len(found.samples) == limit:
            break
    if unreadable and len(found.samples) < 2:
        raise RayprobeError(f"The probe data cannot be read: {unreadable[0]}")
    if unreadable:
        warn(
            f"{len(unreadable)} probe inputs are unreadable and skipped: "
            f"{'; '.join(unreadable[:3])}"
        )
    if len(found.samples) < 2:
        raise RayprobeError(
            "No inputs are left to fit probes on, as they are never fitted on the analysed ones. "
            "Give --probe-data PATH, analyse fewer --samples, or use --probe none for margins only."
        )
    if overlap:
        warn(f"{overlap:,} probe inputs are also analysed, so the probes leave them out.")
    return found


@dataclass(frozen=True)
class Fitter:
    network: Network
    taps: Sequence[str]
    features: Choice
    probe: Choice
    seed: int
    progress: bool

    def widths(self, example: Tensor) -> list[int]:
        with blamed(f"The features {self.features.label!r}"):
            return [matrix.shape[1] for matrix in self._features(example[None])[1]]

    def fitted(self, data: ProbeSet, model_key: object) -> tuple[probe_cache.States, bool]:
        """Each tap's state, and whether it came from the cache."""
        # A plain object may hold anything, so only installed plugins are cached.
        cacheable = self.features.installed and self.probe.installed
        choices = [(choice.label, code_hash(choice)) for choice in (self.features, self.probe)]
        key = digest(model_key, self.taps, choices, self.seed, data.hashes, data.columns)
        logits = self.network.logits(data.example[None]).float()
        if cacheable and (cached := probe_cache.recall(key, logits)):
            return {tap: cached.get(tap, {}) for tap in self.taps}, True
        states = self.fit(data)
        if cacheable:
            probe_cache.remember(key, logits, states)
        return states, False

    def fit(self, data: ProbeSet) -> probe_cache.States:
        logits, matrices, columns = self.extract(data)
        labels = columns.where(columns >= 0, logits.argmax(1))
        states = {}
        for tap in track(self.taps, "Fitting probes", len(self.taps), self.progress):
            with torch.enable_grad(), blamed(f"The probe {self.probe.label!r}, at {tap},"):
                state = self.probe.value.fit(ProbeData(matrices.pop(0), labels, logits, self.seed))
            if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
                raise RayprobeError(
                    f"The probe {self.probe.label!r} must return a dict of tensors from `fit`."
                )
            states[tap] = {name: tensor.detach() for name, tensor in state.items()}
        return states

    def extract(self, data: ProbeSet) -> tuple[Tensor, list[Tensor], Tensor]:
        """The logits, each tap's features and the labels, for the inputs that the model takes."""
        widths, count = self.widths(data.example), len(data.samples)
        if (size := 4 * count * sum(widths)) > MAX_FEATURE_BYTES:
            raise RayprobeError(
                f"The features of {count:,} probe inputs would take {size / 2**30:.1f} GiB, and "
                f"the limit is {MAX_FEATURE_BYTES >> 30} GiB. Use --features pool, fewer taps, or "
                "fewer --probe-samples."
            )
        tables = [torch.empty(count, width) for width in (self.network.classes, *widths)]
        column_of, columns = dict(zip(data.samples, data.columns, strict=True)), list[int]()
        failure = "its logits are not finite"
        for samples, result in self._passes(data):
            if isinstance(result, Exception):
                failure = describe(result)
                continue
            finite = finite_rows(result[0])
            rows = slice(len(columns), len(columns) + int(finite.sum()))
            for table, part in zip(tables, (result[0], *result[1]), strict=True):
                table[rows] = part if finite.all() else part[finite]
            columns += [column_of[i] for i, ok in zip(samples, finite.tolist(), strict=True) if ok]
        if len(columns) < 2:
            raise RayprobeError(f"The model fails on the probe data: {failure}")
        if len(columns) < count:
            warn(f"The model fails on {count - len(columns)} probe inputs: {failure}")
        logits, *matrices = (table[: len(columns)] for table in tables)
        return logits, matrices, torch.tensor(columns)

    def _passes(
        self, data: ProbeSet
    ) -> Iterable[tuple[Sequence[int], tuple[Tensor, list[Tensor]] | Exception]]:
        def work(samples: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
            batch = read_batch(data.split, samples, data.example)
            if batch.unreadable:
                raise RayprobeError(next(iter(batch.unreadable.values())))
            return self._features(batch.x)

        batches = groups(data.samples, self.network.batch_size)
        for samples in track(batches, "Reading probe data", len(batches), self.progress):
            yield from isolated(self.network, work, samples)

    def _features(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        read = partial(read_features, self.features.value)
        # Copied, because an in-place operation may overwrite the layer's output.
        logits, matrices = self.network.tapped(
            x, self.taps, lambda name, value: read(name, value).to("cpu", copy=True)
        )
        return logits.float().cpu(), matrices
