"""Fits one probe per tap on clean inputs that are not analysed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rayprobe.common.doubts import Doubt, raise_doubt
from rayprobe.common.errors import RayprobeError, blamed, describe, warn
from rayprobe.common.faults import PassingFault
from rayprobe.common.progress import track
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import Reader, groups, input_hash
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.fingerprints import code_hash
from rayprobe.plugging.interfaces import ProbeData, digest
from rayprobe.probes import cache as probe_cache
from rayprobe.probes.augmentation import GROUPS, varied
from rayprobe.probes.rungs import read_features
from rayprobe.rays.vectors import finite_rows

MAX_FEATURE_BYTES = 4 * 2**30
_CONTROL_ROWS = 1000
_CONTROL = "shuffled/"
NO_PROBE_DATA = (
    "No inputs are left to fit probes on, as they are never fitted on the analysed ones. Give "
    "--probe-data PATH, analyse fewer --samples, or use --probe none for margins only."
)


@dataclass(frozen=True)
class ProbeSet:
    """The inputs that probes are fitted on.

    Attributes:
        columns: Each input's label as a column of the network, -1 for none.
    """

    reader: Reader
    samples: list[int]
    hashes: list[str]
    columns: list[int]

    @property
    def fingerprint(self) -> str:
        return digest(self.hashes)[:16]


def doubt_the_probes(text: str) -> None:
    """They bear only on the findings about layers."""
    raise_doubt(Doubt("probes", text, may_flatter=False))


def gather(
    reader: Reader,
    order: Sequence[int],
    limit: int,
    analysed: Collection[str],
    classes: Classes,
) -> ProbeSet:
    """The first `limit` usable inputs in `order`. `analysed` holds the hashes to leave out."""
    found = ProbeSet(reader, [], [], [])
    overlap = 0
    unreadable = []
    for batch in reader.batches(order, 32):
        unreadable += [f"{batch.paths.get(i, i)} ({why})" for i, why in batch.unreadable.items()]
        for sample, x, finite in zip(batch.readable, batch.x, finite_rows(batch.x), strict=True):
            label = batch.labels[sample]
            key = input_hash(x)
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
        doubt_the_probes(
            f"{len(unreadable)} probe inputs are unreadable and skipped: "
            f"{'; '.join(unreadable[:3])}"
        )
    if len(found.samples) < 2:
        raise RayprobeError(NO_PROBE_DATA)
    if overlap:
        warn(f"{overlap:,} probe inputs are also analysed, so the probes leave them out.")
    return found


@dataclass(frozen=True)
class Fitter:
    """Fits a probe and its shuffled control at each tap, or takes them from the cache."""

    network: Network
    taps: Sequence[str]
    features: Choice
    probe: Choice
    seed: int
    progress: bool
    made: int = 0  # Rows to add by cropping, flipping and mixing.

    def widths(self, example: Tensor) -> list[int]:
        with blamed(f"The features {self.features.label!r}"):
            return [matrix.shape[1] for matrix in self._features(example[None])[1]]

    def fitted(
        self, data: ProbeSet, model_key: object
    ) -> tuple[probe_cache.States, probe_cache.States, bool]:
        """Each tap's state, its control's, and whether they came from the cache."""
        if not self.taps:
            return {}, {}, False
        # A plain object may hold anything, so only installed plugins are cached.
        cacheable = self.features.installed and self.probe.installed
        choices = [(choice.label, code_hash(choice)) for choice in (self.features, self.probe)]
        key = digest(
            model_key,
            self.taps,
            choices,
            self.seed,
            data.hashes,
            data.columns,
            self.made,
            _CONTROL_ROWS,
        )
        logits = self.network.logits(data.reader.example[None]).float()
        cached = probe_cache.recall(key, logits) if cacheable else None
        states = cached or self._fit(data)
        if cacheable and not cached:
            probe_cache.remember(key, logits, states)
        own, controls = (
            {tap: states.get(prefix + tap, {}) for tap in self.taps} for prefix in ("", _CONTROL)
        )
        return own, controls, bool(cached)

    def _fit(self, data: ProbeSet) -> probe_cache.States:
        logits, matrices, columns, folds = self._extract(data)
        labels = columns.where(columns >= 0, logits.argmax(1))
        source = torch.Generator().manual_seed(self.seed)
        few = torch.randperm(len(labels), generator=source)[:_CONTROL_ROWS]
        others = few[torch.randperm(len(few), generator=source)]
        states = {}
        controls = {}
        for tap in track(self.taps, "Fitting probes", len(self.taps), self.progress):
            features = matrices.pop(0)
            # The control is the same probe fitted to shuffled targets (Hewitt and Liang 2019).
            controls[tap] = ProbeData(features[few], labels[others], logits[others], self.seed)
            states[tap] = self._state(
                tap, ProbeData(features, labels, logits, self.seed, folds if self.made else None)
            )
        return states | {
            _CONTROL + tap: self._state(tap, shuffled) for tap, shuffled in controls.items()
        }

    def _state(self, tap: str, data: ProbeData) -> dict[str, Tensor]:
        with torch.enable_grad(), blamed(f"The probe {self.probe.label!r}, at {tap},"):
            state = self.probe.value.fit(data)
        if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
            raise RayprobeError(
                f"The probe {self.probe.label!r} must return a dict of tensors from `fit`."
            )
        return {name: tensor.detach() for name, tensor in state.items()}

    def _extract(self, data: ProbeSet) -> tuple[Tensor, list[Tensor], Tensor, Tensor]:
        """The logits, each tap's features, the labels and the groups, for what the model takes."""
        widths = self.widths(data.reader.example)
        count = len(data.samples) + self.made
        if (size := 4 * count * sum(widths)) > MAX_FEATURE_BYTES:
            raise RayprobeError(
                f"The features of {count:,} probe inputs would take {size / 2**30:.1f} GiB, and "
                f"the limit is {MAX_FEATURE_BYTES >> 30} GiB. Use --features pool, fewer taps, or "
                "fewer --probe-samples."
            )
        tables = [torch.empty(count, width) for width in (self.network.classes, *widths)]
        kept = torch.empty(0, dtype=torch.long)
        failure = "its logits are not finite"
        for numbers, result in self._passes(data):
            if isinstance(result, Exception):
                failure = describe(result)
                continue
            finite = finite_rows(result[0])
            rows = slice(len(kept), len(kept) + int(finite.sum()))
            for table, part in zip(tables, (result[0], *result[1]), strict=True):
                table[rows] = part if finite.all() else part[finite]
            kept = torch.cat([kept, numbers[finite]])
        if len(kept) < 2:
            raise RayprobeError(f"The model fails on the probe data: {failure}")
        if len(kept) < count:
            doubt_the_probes(f"The model fails on {count - len(kept)} probe inputs: {failure}")
        logits, *matrices = (table[: len(kept)] for table in tables)
        columns = torch.tensor(data.columns + [-1] * self.made)
        return logits, matrices, columns[kept], kept % len(data.samples) % GROUPS

    def _passes(
        self, data: ProbeSet
    ) -> Iterable[tuple[Tensor, tuple[Tensor, list[Tensor]] | Exception]]:
        """By the numbers of the rows. Those past the inputs' own are made from them, in turn."""
        source = torch.Generator().manual_seed(self.seed)
        count = len(data.samples)
        blocks = groups(range(count), 40 if self.made else max(40, self.network.batch_size))
        for block in track(blocks, "Reading probe data", len(blocks), self.progress):
            batch = data.reader.read([data.samples[place] for place in block])
            if batch.unreadable:
                raise PassingFault.of(RayprobeError(next(iter(batch.unreadable.values()))))
            for first in range(0, count + self.made, count):
                places = torch.tensor(block)
                x = varied(batch.x, places % GROUPS, source) if first else batch.x
                wanted = (first + places < count + self.made).nonzero()[:, 0].tolist()
                for some in groups(wanted, self.network.batch_size):
                    for part, result in isolated(self.network, partial(self._of_rows, x), some):
                        yield first + places[list(part)], result

    def _of_rows(self, x: Tensor, rows: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        return self._features(x[list(rows)])

    def _features(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        batches = self.network.passes.over(len(x), lambda batch: self._of_a_batch(x[batch]))
        logits, matrices = zip(*batches, strict=True)
        return torch.cat(logits), [torch.cat(tap) for tap in zip(*matrices, strict=True)]

    def _of_a_batch(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        read = partial(read_features, self.features.value)
        # Copied, because an in-place operation may overwrite the layer's output.
        logits, matrices = self.network.tapped(
            x, self.taps, lambda name, value: read(name, value).to("cpu", copy=True)
        )
        return logits.float().cpu(), matrices
