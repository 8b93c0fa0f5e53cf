"""Reads the binary files of CIFAR-10 and CIFAR-100. Their Python version is never unpickled."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from rayprobe import Data, Model, RayprobeError, Split, digest
from rayprobe_standard.readers import pictures, pixels
from rayprobe_standard.readers.classes import listed_class_indices
from rayprobe_standard.readers.files import cifar_files, stamp
from rayprobe_standard.readers.own_classes import with_own_classes
from rayprobe_standard.readers.places import Places
from rayprobe_standard.readers.reading import Reading
from rayprobe_standard.readers.splits import gathered

_SHAPE = (3, 32, 32)
_PIXELS = 3 * 32 * 32
_ARCHIVE = re.compile(r"cifar-100?-(python|binary|matlab)\.tar(\.gz)?", re.IGNORECASE)
_OTHER_FORMS = (
    "Unpack the binary version (cifar-10-binary.tar.gz or cifar-100-binary.tar.gz) and give its "
    "folder, or give the data set as Parquet files."
)


@dataclass(frozen=True)
class _Kind:
    """A record is `label_bytes` of labels and then the picture, one colour after another."""

    label_bytes: int
    label_at: int
    classes: int
    names_file: str

    @property
    def record(self) -> int:
        return self.label_bytes + _PIXELS


_CIFAR_10 = _Kind(1, 0, 10, "batches.meta.txt")
_CIFAR_100 = {
    "coarse": _Kind(2, 0, 20, "coarse_label_names.txt"),
    "fine": _Kind(2, 1, 100, "fine_label_names.txt"),
}


def read(path: Path, model: Model, *, label: str = "fine") -> Data | None:
    """A binary batch of CIFAR-10 or CIFAR-100, or the folder that holds them."""
    if _ARCHIVE.fullmatch(path.name) and path.is_file():
        raise RayprobeError(f"{path} is an archive. {_OTHER_FORMS}")
    found = cifar_files(path)
    if not found:
        return None
    files = [file.absolute() for file in found if file.suffix.lower() == ".bin"]
    if not files:
        raise RayprobeError(
            f"{path} is CIFAR's Python version. That is pickled, and is never loaded, because a "
            f"pickle can run code. {_OTHER_FORMS}"
        )
    ten = "batch" in files[0].name.lower()
    if label not in (["fine"] if ten else _CIFAR_100):
        raise RayprobeError(f"{path} has no label {label!r}. CIFAR-100 has 'fine' and 'coarse'.")
    pictures.require_picture_model(model, path)
    reading = Reading()
    if model.prepare_image is None:
        pixels.note_model_range(model, reading)
    held_out = [file for file in files if file.name.lower().startswith("test")]
    parts = filter(None, [held_out, [file for file in files if file not in held_out]])
    kind = _CIFAR_10 if ten else _CIFAR_100[label]
    listing = files[0].with_name(kind.names_file)
    try:
        names = listing.read_text(encoding="utf-8-sig").split() if listing.exists() else []
        model = with_own_classes(model, [names], reading)
        splits = [_split(part, kind, names, model, reading) for part in parts]
    except (OSError, UnicodeDecodeError) as error:
        raise RayprobeError(f"Cannot read the batches or names of {path}: {error}.") from error
    return gathered(splits, model, reading)


def _split(
    files: list[Path], kind: _Kind, names: list[str], model: Model, reading: Reading
) -> Split:
    batches = [_labels(file, kind) for file in files]
    numbers = [str(number) for batch in batches for number in batch]
    labels = listed_class_indices(numbers, names, model, files[0].parent, reading)
    starts = [0, *accumulate(map(len, batches))]

    def locate(index: int) -> tuple[Path, int]:
        batch = bisect_right(starts, index) - 1
        return files[batch], index - starts[batch]

    def place(index: int) -> str:
        file, row = locate(index)
        return f"{file.name} row {row}"

    def picture(index: int) -> Tensor:
        file, row = locate(index)
        colours = np.fromfile(file, np.uint8, _PIXELS, offset=row * kind.record + kind.label_bytes)
        if len(colours) < _PIXELS:
            raise RayprobeError(f"{file} has been cut short.")
        return pictures.to_input(Image.fromarray(colours.reshape(_SHAPE).transpose(1, 2, 0)), model)

    stamps = [(file.name, stamp(file)) for file in files]
    fingerprint = pixels.fingerprint(digest(stamps, labels), model)
    return Split(len(numbers), picture, fingerprint, labels, Places(range(len(numbers)), place))


def _labels(file: Path, kind: _Kind) -> list[int]:
    size = file.stat().st_size
    if not size or size % kind.record:
        raise RayprobeError(
            f"{file} is truncated or damaged: it has {size:,} bytes, and each picture with its "
            f"label takes {kind.record:,}."
        )
    labels: list[int] = np.memmap(file, np.uint8, "r")[kind.label_at :: kind.record].tolist()
    if max(labels) >= kind.classes:
        raise RayprobeError(f"{file} is no batch of CIFAR: it has labels above {kind.classes - 1}.")
    return labels
