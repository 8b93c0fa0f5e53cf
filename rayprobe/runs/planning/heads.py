"""Gives a model that has only features a linear head, fitted on inputs that are not analysed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.progress import track
from rayprobe.data import sampling
from rayprobe.data.classes import NO_LABEL, check_classes
from rayprobe.graph.devices import default_for_the_model
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network, open_network
from rayprobe.plugging import registry
from rayprobe.plugging.fingerprints import operations_hash
from rayprobe.plugging.interfaces import Data, Model, Split, digest
from rayprobe.probes import cache
from rayprobe.rays.vectors import finite_rows
from rayprobe.runs.planning.regression import logistic_regression
from rayprobe.schema.settings import Preset
from rayprobe.zoo.classes import folded
from rayprobe.zoo.heads import AboutHead, Head, backbone_hash, read_head, with_head

MOST_INPUTS = 5000
"""The most inputs that a head is fitted on. Each costs one pass, as a probe's input does."""

_CACHED_AS = "heads"
_INPUTS_AT_ONCE = 32
_NAMES_LISTED = 5


@dataclass(frozen=True)
class Reserved:
    """The labelled inputs that a head is fitted on, and the classes that it tells apart.

    Attributes:
        origin: Says where `samples` of `split` come from.
    """

    split: Split
    samples: list[int]
    origin: str
    classes: int
    class_names: list[str] | None


def with_shared_classes(data: Data, probe_data: Data) -> tuple[Data, Data]:
    """A reader numbers only the classes that it sees, so the two are matched by name."""
    if data.class_names is None or probe_data.class_names is None:
        return data, probe_data
    names = list(data.class_names)
    known = {folded(name): index for index, name in enumerate(names)}
    if not any(folded(name) in known for name in probe_data.class_names):
        raise RayprobeError(
            f"The head would be fitted on the classes {_some(probe_data.class_names)} of "
            f"--probe-data, but the data's are {_some(names)}. Name them alike in both."
        )
    numbers = []
    for name in probe_data.class_names:
        if folded(name) not in known:
            known[folded(name)] = len(names)
            names.append(name)
        numbers.append(known[folded(name)])
    new_labels = torch.tensor([*numbers, NO_LABEL])  # No label is -1, and so reads the last entry.

    split = probe_data.training or probe_data.analysed
    if split.labels is not None:
        split = replace(split, labels=new_labels[split.labels])
    return replace(data, class_names=names), Data(split, class_names=names)


def reserve(data: Data, probe_data: Data | None, seed: int) -> Reserved:
    """The choice does not depend on how many inputs are analysed, so a run can grow."""
    if probe_data is not None:
        split = probe_data.training or probe_data.analysed
        order = sampling.shuffled(split, seed)
        origin = "the probe data"
    elif data.training is not None:
        split = data.training
        order = sampling.shuffled(split, seed)
        origin = "the training split"
    else:
        split = data.analysed
        order = sampling.far_half(split, seed)
        origin = "a reserved half of the data"
    if split.labels is None:
        raise RayprobeError(
            f"A linear head is fitted on labels, and {origin} has none. Give labelled data, such "
            "as a folder for each class, as --data or as the --probe-data of `analyze`."
        )
    labels = split.labels.tolist()
    samples = [sample for sample in order if labels[sample] != NO_LABEL][:MOST_INPUTS]

    names = data.class_names
    if names is None and probe_data is not None:
        names = probe_data.class_names
    if names is not None:
        return Reserved(split, samples, origin, len(names), [str(name) for name in names])
    if data.analysed.labels is not None:
        labels += data.analysed.labels.tolist()
    return Reserved(split, samples, origin, max(labels) + 1, None)


def with_fitted_head(
    model: Model,
    reserved: Reserved,
    example: Tensor,
    settings: Preset,
    device: torch.device | None,
    stored: Iterable[Path],
) -> Model:
    """`stored` are files that may hold this very head already.

    Those come before the cache and before a new fit, because another device rounds otherwise, and
    a head that differs in its last bit makes a different run.
    """
    check_classes(replace(model, class_names=None), reserved.classes, [reserved.split])
    backbone = backbone_hash(model.module)
    opening = open_network(
        model.module, example, device, batch_size=settings.batch_size, taught=registry.taught_rule
    )
    with opening as network:
        recipe = digest(
            backbone,
            operations_hash(network),
            sampling.input_hash(example),  # It shows a change in how pictures are prepared.
            reserved.split.fingerprint,
            reserved.split.labels,
            reserved.samples,
            reserved.classes,
            reserved.class_names,
        )
        head = _recalled(recipe, [*stored, cache.path_for(_CACHED_AS, recipe)])
        if head is None:
            about = AboutHead(backbone=backbone, class_names=reserved.class_names, recipe=recipe)
            head = _fitted(network, reserved, example, about, settings.progress)
            cache.write(_CACHED_AS, recipe, head.as_bytes())
    return with_head(model, head)


def _recalled(recipe: str, files: Sequence[Path]) -> Head | None:
    for file in filter(os.path.isfile, files):
        try:
            head = read_head(file)
        except RayprobeError:
            warn(f"The head in {file} is damaged, so it is not used.")
            continue
        if head.about.recipe == recipe:
            return head
    return None


@dataclass(frozen=True)
class _Row:
    """One input's features, on the CPU."""

    features: Tensor
    label: int
    input_hash: str


def _fitted(
    network: Network, reserved: Reserved, example: Tensor, about: AboutHead, progress: bool
) -> Head:
    _features(network, example[None])  # A module that gives no rows is refused at once.
    rows = []
    failures = []
    for outcome in _rows(network, reserved, example, progress):
        if isinstance(outcome, _Row):
            rows.append(outcome)
        else:
            failures.append(outcome)
    present = {row.label for row in rows}
    if len(present) < 2:
        message = (
            f"A head needs labelled inputs of at least two classes, and {reserved.origin} has "
            f"{len(rows):,} usable ones, of {len(present)}. Give more labelled data."
        )
        if failures:
            message += f" {len(failures):,} failed, such as {failures[0]}"
        raise RayprobeError(message)
    notes = [f"The linear head was fitted on {len(rows):,} inputs of {reserved.origin}."]
    if failures:
        skipped = f"{len(failures):,} inputs for the head are skipped: {'; '.join(failures[:3])}"
        notes.append(skipped)
        warn(skipped)

    features = torch.stack([row.features for row in rows])
    labels = torch.tensor([row.label for row in rows])
    weight, bias = logistic_regression(features, labels, reserved.classes)

    names = reserved.class_names or [str(label) for label in range(reserved.classes)]
    if absent := [name for label, name in enumerate(names) if label not in present]:
        notes.append(f"It saw no input of these classes, and never answers them: {_some(absent)}.")
        warn(notes[-1])
    seen = [row.input_hash for row in rows]
    return Head(weight, bias, about.model_copy(update={"notes": notes, "seen": seen}))


def _rows(
    network: Network, reserved: Reserved, example: Tensor, progress: bool
) -> Iterator[_Row | str]:
    """A row for each reserved input, or the reason why it has none."""
    precision = torch.promote_types(network.dtype, torch.float32)  # As the plan reads its inputs.
    reader = sampling.Reader(reserved.split, example.to(precision))
    blocks = sampling.groups(sorted(reserved.samples), max(_INPUTS_AT_ONCE, network.batch_size))
    for block in track(blocks, "Fitting the head", len(blocks), progress):
        batch = reader.read(block)
        for sample, reason in batch.unreadable.items():
            yield f"{batch.paths.get(sample, sample)} ({reason})"
        samples = batch.readable
        work = partial(_features_at, network, batch.x)
        for places, result in isolated(network, work, range(len(samples))):
            for row, place in enumerate(places):
                sample = samples[place]
                name = batch.paths.get(sample, sample)
                if isinstance(result, Exception):
                    yield f"{name} ({describe(result)})"
                elif not finite_rows(result[row, None]):
                    yield f"{name} (its features are not finite)"
                else:
                    key = sampling.input_hash(batch.x[place])
                    yield _Row(result[row], batch.labels[sample], key)


def _features_at(network: Network, x: Tensor, places: Sequence[int]) -> Tensor:
    return _features(network, x[list(places)])


def _features(network: Network, x: Tensor) -> Tensor:
    # Not `network.logits`, which would read beneath a sigmoid that the features end in.
    backbone = network.module.module

    def of_a_batch(batch: slice) -> Tensor:
        with default_for_the_model(network.device):
            output = backbone(network.place(x[batch]).clone())
        if not isinstance(output, Tensor) or output.ndim != 2:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise RayprobeError(
                f"A head reads one row of features per input, but the model returns {found}. "
                "End the module with its pooling, and flatten the result."
            )
        return output.cpu()

    return torch.cat(network.passes.over(len(x), of_a_batch))


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(names[:_NAMES_LISTED])
    if len(names) > _NAMES_LISTED:
        return f"{listed} and {len(names) - _NAMES_LISTED:,} more"
    return listed
