"""Sets a run's inputs against its threat before the work starts."""

import shlex
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.doubts import Doubt, raise_doubt
from rayprobe.common.errors import RayprobeError
from rayprobe.data.sampling import Reader, shuffled
from rayprobe.plugging.interfaces import Split
from rayprobe.rays.threat import Threat, check_within
from rayprobe.rays.vectors import finite_rows
from rayprobe.schema.shapes import is_picture

# These take a few seconds to read. Inputs past them are checked with their chunk.
_MOST_INPUTS = 100_000
_MOST_VALUES = 2**25
_VALUES_AT_ONCE = 2**20

_LEAST_ROWS_JUDGED = 8  # Fewer may all be whole by chance.
_MOST_ROWS_JUDGED = 1000
_NO_FRACTIONS_FROM = 2**23  # In float32.
_MOST_NAMELESS_COLUMNS = 63  # A longer row without names is more likely a flattened picture.
_NAMES_LISTED = 12


def require_within_bounds(threat: Threat, reader: Reader, samples: Sequence[int]) -> None:
    """Names the first input that clipping would move, and its column."""
    size = reader.example.numel()
    # Picture files are costly to decode, and their pixels are made to fit the model's bounds.
    if threat.box is None or (reader.split.paths and is_picture(reader.example.shape)):
        return
    checked = sorted(samples[: min(_MOST_INPUTS, _MOST_VALUES // size)])
    first = None
    least = torch.inf
    greatest = -torch.inf
    for batch in reader.batches(checked, max(1, _VALUES_AT_ONCE // size)):
        values = batch.x[batch.x.isfinite()]
        if len(values):
            least = min(least, float(values.min()))
            greatest = max(greatest, float(values.max()))
        if first is None and not _is_within(threat, batch.x):
            row = next(row for row, x in enumerate(batch.x) if not _is_within(threat, x[None]))
            first = _stray_value(threat, reader.split, batch.readable[row], batch.x[row])
    if first is not None:
        remedy = (
            "Mend the value, give the right bounds (--bounds data takes each feature's own), or "
            "use --no-clip."
        )
        if is_picture(reader.example.shape):
            remedy = (
                "If the pictures are normalised, give --mean and --std (in Python, mean= and "
                "std=), so that ε is in pixels. Otherwise give their range with --bounds."
            )
        raise RayprobeError(
            f"{first} The analysed inputs run from {least:g} to {greatest:g}. {remedy}"
        )


def _is_within(threat: Threat, x: Tensor) -> bool:
    try:
        check_within(threat, x)
    except RayprobeError:
        return False
    return True


def _stray_value(threat: Threat, split: Split, sample: int, x: Tensor) -> str:
    """Describes the value of an input that lies farthest outside the box."""
    assert threat.box is not None
    excess = (x - threat.clip(x)).abs().where(x.isfinite(), 0)
    column = int(excess.argmax())
    low, high = (torch.as_tensor(bound).expand(x.shape).flatten()[column] for bound in threat.box)
    row = f"Input {sample}"
    if split.paths:
        row += f" ({split.paths[sample]})"
    if split.feature_names and len(split.feature_names) == x.numel():
        place = f"in column {split.feature_names[column]!r}"
    else:
        indices = np.unravel_index(column, tuple(x.shape))
        place = f"at feature {', '.join(str(int(index)) for index in indices)}"
    return (
        f"{row} has {float(x.flatten()[column]):.7g} {place}, outside the bounds "
        f"[{float(low):g}, {float(high):g}] that clipping holds points to."
    )


def doubt_whole_numbers(threat: Threat, reader: Reader, seed: int) -> None:
    """A flag or a count is moved by fractions, to values that no real row has."""
    names = _column_names(reader)
    if not names:
        return
    count = min(_MOST_ROWS_JUDGED, _MOST_VALUES // len(names))
    x = reader.read(shuffled(reader.split, seed)[:count]).x
    x = x[finite_rows(x)].flatten(1)
    if len(x) < _LEAST_ROWS_JUDGED:
        return
    is_whole = ((x == x.round()) & (x.abs() < _NO_FRACTIONS_FROM)).all(0)
    is_free = movable(threat, reader.example.shape).any(0).flatten()
    whole = _chosen(names, is_free & is_whole)
    if not whole:
        return
    listing = ", ".join(whole[:_NAMES_LISTED])
    if len(whole) > _NAMES_LISTED:
        listing += f" and {len(whole) - _NAMES_LISTED:,} more"
    others = _chosen(names, is_free & ~is_whole)
    if not others:
        remedy = "No other column may change, so --mask cannot hold them all fixed."
    elif not reader.split.feature_names:
        remedy = "To hold them fixed, give --mask a .npy file with 1 for each other column."
    else:
        remedy = f"To hold them fixed: {_mask_option(others, _chosen(names, ~is_free | is_whole))}"
    text = (
        "These columns hold only whole numbers, or true and false, but may move by fractions, so "
        f"a witness may be no possible row: {listing}."
    )
    raise_doubt(Doubt("whole-numbers", text, remedy, may_flatter=False))


def movable(threat: Threat, shape: torch.Size) -> Tensor:
    """Which features the mask and the box let change, with a row for each input or one for all."""
    is_free = torch.ones(1, *shape, dtype=torch.bool)
    if threat.mask is not None:
        is_free = threat.mask
    if threat.box is not None and isinstance(threat.box[0], Tensor):
        is_free = is_free & (threat.box[0] < threat.box[1])
    return is_free


def _column_names(reader: Reader) -> list[str]:
    """Empty if the data is no table."""
    count = reader.example.numel()
    names = reader.split.feature_names
    if names and len(names) == count:
        return list(names)
    if reader.example.ndim == 1 and count <= _MOST_NAMELESS_COLUMNS:
        return [f"feature {column}" for column in range(count)]
    return []


def _chosen(names: Sequence[str], which: Tensor) -> list[str]:
    return [name for name, is_chosen in zip(names, which.tolist(), strict=True) if is_chosen]


def _mask_option(free: Sequence[str], fixed: Sequence[str]) -> str:
    """The shorter way to say it."""
    if min(len(free), len(fixed)) > _NAMES_LISTED:
        return "give --mask the names of the other columns."
    if len(free) <= len(fixed):
        return f"--mask {shlex.quote(','.join(free))}"
    return f"--mask {shlex.quote(','.join(fixed))} --invert-mask"


def require_something_free(is_stuck: Sequence[bool], samples: Sequence[int]) -> None:
    """`is_stuck` says of each sample that nothing of it may change, which makes it robust."""
    stuck = sorted(sample for sample, one in zip(samples, is_stuck, strict=True) if one)
    if stuck and len(stuck) == len(samples):
        raise RayprobeError(
            "The mask lets nothing change, so every input would count as robust. A mask marks "
            "what may change: bright pixels, ones, or the names of columns. --invert-mask frees "
            "the rest instead, and a scale of 0 or equal bounds hold a feature fixed."
        )
    if stuck:
        text = (
            f"The mask lets nothing change in {len(stuck):,} of {len(samples):,} inputs, so "
            f"nothing can flip them. The first is input {stuck[0]}."
        )
        remedy = "If that is meant, say so with `--accept empty-masks`."
        raise_doubt(Doubt("empty-masks", text, remedy))
