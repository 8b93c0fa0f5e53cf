"""Matches the shape in which the user has the inputs with the one that the file declares."""

import math
from pathlib import Path
from typing import NamedTuple

from rayprobe import RayprobeError

Declared = tuple[int | None, ...]


class Layout(NamedTuple):
    in_file: tuple[int, ...]
    moves_channels: bool = False


def match(declared: Declared, wanted: tuple[int, ...] | None, path: Path) -> Layout:
    sizes = tuple(size for size in declared if size)
    text = " × ".join(str(size or "any") for size in declared)
    if wanted is None:
        if sizes != declared:
            raise RayprobeError(
                f"{path} takes inputs of {text}. Choose the size, as in "
                '--plugin "onnx:input_shape=(3,224,224)".'
            )
        return Layout(sizes)
    if _fits(wanted, declared):
        return Layout(wanted)
    if _fits(channels_last := (*wanted[1:], wanted[0]), declared):
        return Layout(channels_last, moves_channels=True)
    # Any other reshaping would scramble a picture.
    mine, its = ([size for size in shape if size > 1] for shape in (wanted, sizes))
    same_order = mine == its or min(len(mine), len(its)) == 1
    if sizes == declared and math.prod(wanted) == math.prod(sizes) and same_order:
        return Layout(sizes)
    raise RayprobeError(f"{path} takes inputs of {text}, which input_shape {wanted} does not fit.")


def advice(shape: tuple[int, ...]) -> list[str]:
    """A note that suggests an `input_shape`, if the file seems to take its channels last.

    Pictures are read channels first, and files from TensorFlow take them last.
    """
    if len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > 4:
        first = f"({shape[2]},{shape[0]},{shape[1]})"
        return [f"The file takes its channels last. For pictures, set input_shape={first}."]
    return []


def _fits(shape: tuple[int, ...], declared: Declared) -> bool:
    return len(shape) == len(declared) and all(
        fixed in (None, size) for size, fixed in zip(shape, declared, strict=True)
    )
