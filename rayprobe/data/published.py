"""Finds the published files of ImageNet-C and CIFAR-C, and reads single pictures from them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import torch
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError
from rayprobe.curves.corruption import SEVERITIES
from rayprobe.data.sources import as_data
from rayprobe.plugging.interfaces import Data, Model, Split, digest
from rayprobe.schema.benchmarks import CIFAR_C, EXTRA_KINDS, IMAGENET_C, KINDS
from rayprobe.zoo.classifiers import Preprocessing

_PLACES = (
    "{}",
    "*/{}",
    "*/*/{}",
)  # Archives unpack side by side, or under noise/, blur/ and so on.


@dataclass(frozen=True)
class StoredKind:
    """The function of a corruption whose pictures are read from files, by their samples.

    Attributes:
        names: For folders, where each sample's file lies within one severity's. Empty for an array.
    """

    path: Path
    model: Model
    names: Sequence[str]

    takes_samples = True

    @property
    def missing(self) -> list[int]:
        if not self.names:
            return []
        return [one for one in range(1, SEVERITIES + 1) if not (self.path / str(one)).is_dir()]

    @property
    def fingerprint(self) -> str:
        """By sizes and times, as the data's is."""
        paths = sorted(self.path.iterdir()) if self.names else [self.path]
        return digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths])

    def __call__(self, x: Tensor, severities: Tensor, samples: Sequence[int]) -> Tensor:
        wanted = list(zip(severities.long().tolist(), samples, strict=True))
        if not self.names:
            split = as_data(self.path, self.model).analysed
            size = split.size // SEVERITIES
            return torch.stack(
                [split.read((level - 1) * size + sample) for level, sample in wanted]
            )
        missing = self.missing
        pictures = []
        for clean, (level, sample) in zip(x.cpu(), wanted, strict=True):
            file = self.path / str(level) / self.names[sample]
            pictures.append(
                clean if level in missing else as_data(file, self.model).analysed.read(0)
            )
        return torch.stack(pictures)


class Published:
    """One benchmark's folder.

    Attributes:
        paths: Of each kind that is there, in the benchmark's order.
    """

    def __init__(self, folder: str | os.PathLike[str], model: Model) -> None:
        self.folder = Path(folder).expanduser()
        # The pictures are cropped already, so a zoo's model gets them whole, at its own size.
        is_cropping = isinstance(model.prepare_image, Preprocessing)
        prepare = None if is_cropping else model.prepare_image
        self._model = replace(model, module=nn.Identity(), data=None, prepare_image=prepare)
        arrays = self._found(".npy")
        self.paths = arrays or self._found("")
        self.benchmark = CIFAR_C if arrays else IMAGENET_C
        if not self.paths:
            raise RayprobeError(
                f"{self.folder} holds no published corruption. It should have folders such as "
                "fog/1/n01440764/, or files such as fog.npy beside labels.npy."
            )
        self.first = self._first_array() if arrays else self._first_folder()

    def _found(self, suffix: str) -> dict[str, Path]:
        found = {}
        for kind in (*KINDS, *EXTRA_KINDS):
            paths = [
                path for place in _PLACES for path in self.folder.glob(place.format(kind + suffix))
            ]
            if len(paths) > 1:
                raise RayprobeError(
                    f"{kind} lies in both {paths[0]} and {paths[1]}. Give one folder."
                )
            if paths:
                found[kind] = paths[0]
        return found

    def _first_folder(self) -> Data:
        for path in self.paths.values():
            if levels := sorted(path.glob(f"[1-{SEVERITIES}]")):
                return as_data(levels[0], self._model)
        raise RayprobeError(f"No kind in {self.folder} has a folder for a severity, from 1 to 5.")

    def _first_array(self) -> Data:
        first = next(iter(self.paths.values()))
        file = first.with_name("labels.npy")
        try:
            labels = torch.from_numpy(np.load(file, allow_pickle=False).astype(np.int64))
        except (OSError, ValueError) as error:
            raise RayprobeError(f"Cannot read the labels in {file}: {error}") from error
        splits = {path: as_data(path, self._model).analysed for path in self.paths.values()}
        for path, split in splits.items():
            if split.size != len(labels) or split.size % SEVERITIES:
                raise RayprobeError(
                    f"{path} has {split.size:,} pictures and {file.name} has {len(labels):,} "
                    "labels. Each should hold the same pictures at five severities in turn."
                )
        size = len(labels) // SEVERITIES
        fingerprint = digest(splits[first].fingerprint, labels)
        return Data(Split(size, splits[first].read, fingerprint, labels[:size]))

    def kinds_for(self, clean: Split) -> dict[str, StoredKind]:
        """With each of the run's samples matched to its file or its row."""
        names = self._names_of(clean) if self.benchmark == IMAGENET_C else []
        own = self.first.analysed
        if not names and (clean.size != own.size or not _have_the_same_labels(clean, own)):
            raise RayprobeError(
                f"The data is not the {own.size:,} pictures that {self.folder} was made from, in "
                "their order. Give the whole test set, or leave out --data."
            )
        return {kind: StoredKind(path, self._model, names) for kind, path in self.paths.items()}

    def _names_of(self, clean: Split) -> list[str]:
        by_stem = {PurePath(path).stem: path for path in self.first.analysed.paths or ()}
        stems = [PurePath(path).stem for path in clean.paths or ()]
        unmatched = [stem for stem in stems if stem not in by_stem]
        if unmatched or not stems or len(set(stems)) < len(stems):
            example = f", which lacks {unmatched[0]}" if unmatched else ""
            raise RayprobeError(
                f"The data's pictures cannot be matched by name to those in {self.folder}"
                f"{example}. Give the pictures that it was made from, or leave out --data."
            )
        return [by_stem[stem] for stem in stems]


def _have_the_same_labels(first: Split, second: Split) -> bool:
    return first.labels is None or second.labels is None or torch.equal(first.labels, second.labels)
