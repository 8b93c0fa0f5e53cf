"""A run's threat options, which may name files, classes, columns and statistics of the data."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError, did_you_mean
from rayprobe.data.classes import Classes
from rayprobe.data.masks import feature_mask, folder_masks, picture_mask
from rayprobe.data.sampling import Reader
from rayprobe.plugging.interfaces import Model, digest
from rayprobe.rays.threat import Threat, build_threat
from rayprobe.rays.vectors import finite_rows


@dataclass(frozen=True)
class Threats:
    """Gives any batch of the data its threat.

    Attributes:
        whole: With a row of `mask` and `target` for every input of the data, or one for all.
        mask_of: Reads an input's mask, where those are files.
        about: What identifies and describes it, by the names of the options.
    """

    whole: Threat
    mask_of: Callable[[int], Tensor] | None
    about: dict[str, Any]

    def of(self, samples: Sequence[int]) -> Threat:
        threat = self.whole[list(samples)]
        if self.mask_of is None or not samples:
            return threat
        mask = torch.stack([self.mask_of(sample) for sample in samples])
        return replace(threat, mask=mask if threat.mask is None else mask & threat.mask)


def run_threats(
    reader: Reader, model: Model, classes: Classes, samples: Sequence[int], options: Any
) -> Threats:
    """`options` has the threat options as attributes."""
    shape = torch.Size([reader.split.size, *reader.example.shape])
    clip = options.clip if options.bounds is None else _bounds(options.bounds, reader)
    mask = options.mask
    mask_of = None
    mask_key = None
    if _is_text(mask) and (folder := Path(mask).expanduser()).is_dir():
        mask = None
        (mask_of, mask_key) = folder_masks(folder, reader, model, samples, options.invert_mask)
    elif _is_text(mask):
        mask = _named_mask(os.fspath(mask), reader, model)
    if mask is not None and options.invert_mask:
        mask = build_threat(shape, mask=mask).mask.logical_not()  # type: ignore[union-attr]
    target = None if options.target is None else _target(options.target, model)
    whole = build_threat(
        shape, model.bounds, options.norm, clip, _scale(options.scale, reader), mask, target
    )
    about = {
        "norm": whole.norm,
        "clip": _described(whole.box),
        "scale": None if whole.scale is None else _named(options.scale, whole.scale),
        "mask": None
        if options.mask is None
        else "outside " * options.invert_mask + _named(options.mask, mask_key or whole.mask),
        "target": None
        if whole.target is None
        else int(whole.target)
        if len(whole.target) == 1
        else _named(options.target, whole.target),
    }
    if whole.target is not None:
        columns = torch.tensor([classes.column(k) for k in whole.target.tolist()])
        if (columns < 0).any():
            raise RayprobeError(
                f"The target {int(whole.target[columns < 0][0])} is not one of the model's classes."
            )
        whole = replace(whole, target=columns)
    return Threats(whole, mask_of, about)


def _named_mask(text: str, reader: Reader, model: Model) -> Any:
    if text.lower().endswith(".npy"):
        return _array(text)
    if (path := Path(text).expanduser()).is_file() or not reader.split.feature_names:
        return picture_mask(path, model, reader.example)
    return feature_mask(text, reader.split)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _named(given: Any, content: object) -> str:
    name = Path(given).name[:40] if _is_text(given) else "given"
    return f"{name} ({digest(content)[:8]})"


def _described(box: tuple[Any, Any] | None) -> Any:
    return f"per feature ({digest(*box)[:8]})" if box and isinstance(box[0], Tensor) else box


def _array(path: Any) -> Any:
    try:
        return np.load(Path(path).expanduser(), allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise RayprobeError(f"{path} cannot be read as a NumPy array: {error}") from error


def _numbers(text: Any, option: str, words: str) -> Any:
    if os.fspath(text).lower().endswith(".npy"):
        return _array(text)
    try:
        return [float(part) for part in os.fspath(text).strip("()[] ").split(",")]
    except ValueError:
        raise RayprobeError(
            f"--{option} takes {words}, numbers with commas between, or a .npy file, not "
            f"{str(text)!r}."
        ) from None


def _bounds(bounds: Any, reader: Reader) -> Any:
    if isinstance(bounds, str) and bounds == "data":
        return _statistics(reader)[:2]
    return list(_numbers(bounds, "bounds", "data")) if _is_text(bounds) else bounds


def _scale(scale: Any, reader: Reader) -> Any:
    if isinstance(scale, str) and scale in ("std", "range"):
        low, high, spread = _statistics(reader)
        return spread.where(high > low, 0) if scale == "std" else high - low
    return _numbers(scale, "scale", "std, range") if _is_text(scale) else scale


def _statistics(reader: Reader) -> tuple[Tensor, Tensor, Tensor]:
    """Each feature's least and greatest value and its standard deviation, over the whole split."""
    origin = reader.example.double().nan_to_num(0, 0, 0)  # Sums about it lose no digits.
    low = torch.full_like(origin, torch.inf)
    high = torch.full_like(origin, -torch.inf)
    total = torch.zeros_like(origin)
    squares = torch.zeros_like(origin)
    count = 0
    for batch in reader.batches(range(reader.split.size), 256):
        if len(x := batch.x[finite_rows(batch.x)].double()):
            low = low.minimum(x.amin(0))
            high = high.maximum(x.amax(0))
            total = total + (x - origin).sum(0)
            squares = squares + (x - origin).square().sum(0)
            count = count + len(x)
    return low, high, ((squares - total**2 / count).clamp(min=0) / max(1, count - 1)).sqrt()


def _target(target: Any, model: Model) -> Any:
    if not _is_text(target):
        return target
    text = os.fspath(target)
    if text.lower().endswith(".npy"):
        return _array(text)
    known = {
        **model.class_aliases,
        **{str(name): k for k, name in enumerate(model.class_names or ())},
    }
    if text not in known and not text.isdecimal():
        raise RayprobeError(
            f"The target {text!r} is no class of the model. {did_you_mean(text, known)}".strip()
        )
    return known[text] if text in known else int(text)
