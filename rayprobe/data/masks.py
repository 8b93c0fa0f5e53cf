"""Masks as people have them: pictures, folders of pictures, and the names of columns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from rayprobe.common.errors import RayprobeError, describe, suggest
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.data.sampling import Reader
from rayprobe.plugging.interfaces import Model, digest


def listed_columns(text: str, names: Sequence[str]) -> list[str]:
    """Commas separate the names, unless the whole text is one."""
    return [text] if text in names else [part.strip() for part in text.split(",")]


def feature_mask(text: str, reader: Reader) -> Tensor:
    names = list(reader.split.feature_names or ())
    wanted = listed_columns(text, names)
    if unknown := [name for name in wanted if name not in names]:
        raise RayprobeError(
            f"The mask names no column {unknown[0]!r}. {suggest(unknown[0], names)}"
        )
    mask = torch.tensor([name in wanted for name in names])
    if len(names) == reader.example.numel():  # The model may take a row in another shape.
        return mask.reshape(reader.example.shape)
    return mask


def picture_mask(path: Path, model: Model, example: Tensor) -> Tensor:
    """Marks what is bright, opaque, or not a palette's first entry. It is cropped as inputs are."""
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        stop_if_of_the_machine(error)
        raise RayprobeError(
            f"The mask {path} cannot be read as a picture: {describe(error)}"
        ) from error
    if "A" in picture.getbands() and np.ptp(np.asarray(picture.getchannel("A"))):
        picture = picture.getchannel("A")
    values = np.asarray(picture.convert("L") if len(picture.getbands()) > 1 else picture).astype(
        float
    )
    marked = values > (0 if picture.mode == "P" else values.max() / 2)
    if model.prepare_image is None:
        if marked.shape != example.shape[-2:]:
            raise RayprobeError(
                f"The mask {path} has shape {marked.shape}, but the inputs have "
                f"{tuple(example.shape)}."
            )
        return torch.tensor(marked).expand(example.shape)
    # Set against a blank one, since preparing a picture may invert or rescale it.
    prepared, dark, bright = (
        model.prepare_image(Image.fromarray(255 * part.astype(np.uint8)))
        for part in (marked, marked & False, marked | True)
    )
    return (prepared - bright).abs() < (prepared - dark).abs()


def folder_masks(
    folder: Path, reader: Reader, model: Model, samples: Sequence[int], invert: bool
) -> tuple[Callable[[int], Tensor], str]:
    """What reads each sample's mask, and a fingerprint.

    A mask has its input's name, but for the suffix.
    """
    paths = reader.split.paths
    if not paths:
        raise RayprobeError(
            "A folder of masks needs data from picture files. Give a .npy file of masks."
        )
    by_stem = defaultdict(list)
    for file in sorted(folder.rglob("[!.]*")):
        if file.suffix.lower() in Image.registered_extensions():
            by_stem[file.stem].append(file)

    def find(sample: int) -> Path:
        own = Path(paths[sample])
        matches = by_stem[own.stem]
        for depth in range(2, len(own.parts) + 1):  # Folders tell apart files of one name.
            narrower = [file for file in matches if file.parts[-depth:-1] == own.parts[-depth:-1]]
            matches = narrower if len(matches) > 1 and narrower else matches
        if len(matches) != 1:
            raise RayprobeError(
                f"{folder} has {'several masks' if matches else 'no mask'} for {own}."
            )
        return matches[0]

    fingerprint = digest(
        [(str(file.relative_to(folder)), digest(file.read_bytes())) for file in map(find, samples)]
    )
    return lambda sample: picture_mask(find(sample), model, reader.example) ^ invert, fingerprint
