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
from rayprobe.data import screening
from rayprobe.data.classes import Classes
from rayprobe.data.masks import feature_mask, folder_masks, listed_columns, picture_mask
from rayprobe.data.sampling import Reader, groups
from rayprobe.plugging.interfaces import Model, Split, digest
from rayprobe.rays.threat import Box, Threat
from rayprobe.rays.threat_options import as_mask, build_threat, by_name
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.settings import Common

_LONGEST_NAME = 40
_INPUTS_AT_ONCE = 256


@dataclass(frozen=True)
class Described:
    """A threat in a few words and hashes, which both identify and describe it."""

    norm: str
    clip: Box | str | None
    scale: str | None
    mask: str | None
    target: int | str | None


@dataclass(frozen=True)
class Threats:
    """Gives any batch of the data its threat.

    Attributes:
        whole: With a row of `mask` and `target` for every input of the data, or one for all.
        mask_of: Reads an input's mask, where those are files.
    """

    whole: Threat
    mask_of: Callable[[int], Tensor] | None
    described: Described

    def of(self, samples: Sequence[int]) -> Threat:
        threat = self.whole[list(samples)]
        if self.mask_of is None or not samples:
            return threat
        mask = torch.stack([self.mask_of(sample) for sample in samples])
        if threat.mask is not None:
            mask &= threat.mask
        return replace(threat, mask=mask)


def run_threats(
    reader: Reader, model: Model, classes: Classes, samples: Sequence[int], options: Common
) -> Threats:
    shape = torch.Size([reader.split.size, *reader.example.shape])
    names = reader.split.feature_names
    mask = by_name(options.mask, names, "mask")
    mask_of = None
    files_fingerprint = None
    names_columns = _names_columns(mask, reader.split)
    if names_columns:
        mask = feature_mask(mask, reader)
    elif _is_text(mask) and os.path.isdir(folder := Path(mask).expanduser()):
        mask_of, files_fingerprint = folder_masks(
            folder, reader, model, samples, options.invert_mask
        )
        mask = None
    elif _is_text(mask):
        mask = _named_mask(os.fspath(mask), reader, model)
    if mask is not None and options.invert_mask:
        mask = ~as_mask(mask, shape)

    whole = build_threat(
        shape,
        model.bounds,
        norm=options.norm,
        clip=options.clip if options.bounds is None else _bounds(options.bounds, reader),
        scale=_scale(options.scale, reader),
        mask=mask,
        target=_target(options.target, model),
        names=names,
    )
    described = _described(whole, options, files_fingerprint or whole.mask, names_columns)
    if whole.target is not None:
        whole = replace(whole, target=_as_columns(whole.target, classes))
    threats = Threats(whole, mask_of, described)
    if options.mask is not None:
        screening.require_something_free(_are_stuck(threats, reader, samples), samples)
    screening.require_within_bounds(whole, reader, samples)
    if getattr(options, "command", None) != "stress":  # That keeps no witnesses.
        screening.doubt_whole_numbers(whole, reader, options.seed)
    return threats


def _are_stuck(threats: Threats, reader: Reader, samples: Sequence[int]) -> list[bool]:
    """Whether nothing of each input may change."""
    stuck = []
    for some in groups(samples, _INPUTS_AT_ONCE):
        is_free = screening.movable(threats.of(some), reader.example.shape)
        stuck += (~is_free.flatten(1).any(1)).expand(len(some)).tolist()
    return stuck


def _as_columns(targets: Tensor, classes: Classes) -> Tensor:
    columns = torch.tensor([classes.column(k) for k in targets.tolist()])
    if len(unknown := targets[columns < 0]):
        raise RayprobeError(f"The target {int(unknown[0])} is not one of the model's classes.")
    return columns


def _described(
    threat: Threat, options: Common, mask_content: object, names_columns: bool
) -> Described:
    clip: Box | str | None = threat.box
    if threat.box is not None and isinstance(threat.box[0], Tensor):
        clip = f"per feature ({digest(*threat.box)[:8]})"
    scale = None
    if threat.scale is not None:
        scale = _named(options.scale, threat.scale)
    mask = None
    if names_columns:
        mask = f"{_shortened(options.mask)} ({digest(mask_content)[:8]})"
    elif options.mask is not None:
        mask = _named(options.mask, mask_content)
    if options.invert_mask:
        mask = f"outside {mask}"
    target: int | str | None = None
    if threat.target is not None and len(threat.target) == 1:
        target = int(threat.target)
    elif threat.target is not None:
        target = _named(options.target, threat.target)
    return Described(threat.norm, clip, scale, mask, target)


def _named_mask(text: str, reader: Reader, model: Model) -> Any:
    if text.lower().endswith(".npy"):
        return _array(text)
    return picture_mask(Path(text).expanduser(), model, reader.example)


def _names_columns(mask: Any, split: Split) -> bool:
    """A column wins over a file or folder of its name. Other text is a misspelt column."""
    if not isinstance(mask, str) or not split.feature_names:
        return False
    if set(listed_columns(mask, split.feature_names)) <= set(split.feature_names):
        return True
    return not (mask.lower().endswith(".npy") or os.path.exists(os.path.expanduser(mask)))


def _shortened(columns: str) -> str:
    """A name that is cut off must not read as another column's."""
    if len(columns) <= _LONGEST_NAME:
        return columns
    return f"{columns[:_LONGEST_NAME]}…"


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _named(given: Any, content: object) -> str:
    name = Path(given).name[:_LONGEST_NAME] if _is_text(given) else "given"
    return f"{name} ({digest(content)[:8]})"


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
        return feature_statistics(reader)[:2]
    return list(_numbers(bounds, "bounds", "data")) if _is_text(bounds) else bounds


def _scale(scale: Any, reader: Reader) -> Any:
    if isinstance(scale, str) and scale in ("std", "range"):
        low, high, spread = feature_statistics(reader)
        return spread.where(high > low, 0) if scale == "std" else high - low
    return _numbers(scale, "scale", "std, range") if _is_text(scale) else scale


def feature_statistics(reader: Reader) -> tuple[Tensor, Tensor, Tensor]:
    """Each feature's least and greatest value and its standard deviation, over the whole split."""
    origin = reader.example.double().nan_to_num(0, 0, 0)  # Sums about it lose no digits.
    low = torch.full_like(origin, torch.inf)
    high = torch.full_like(origin, -torch.inf)
    total = torch.zeros_like(origin)
    squares = torch.zeros_like(origin)
    count = 0
    for batch in reader.batches(range(reader.split.size), _INPUTS_AT_ONCE):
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
