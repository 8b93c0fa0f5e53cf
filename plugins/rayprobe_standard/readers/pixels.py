"""Decides which stored value is white, and carries pixels into the model's range."""

import math

import torch
from torch import Tensor

from rayprobe import Model, RayprobeError, digest
from rayprobe_standard.readers.reading import Reading

_ITEMS_SAMPLED = 64
# A set of pictures whose brightest pixel is below this share of white is not what it seems.
DARK = 1 / 8
SLACK = 1e-3  # Resampling leaves floats a little outside their range.


def spread(count: int) -> range:
    """The items by which the scale of a whole set is judged."""
    return range(0, count, math.ceil(count / _ITEMS_SAMPLED))


def extremes(model: Model) -> tuple[float, float]:
    """The lowest and highest value that any part of an input may take."""
    low, high = (torch.as_tensor(bound, dtype=torch.float64) for bound in model.bounds)
    return float(low.min()), float(high.max())


def fingerprint(stored: str, model: Model, white: object = None) -> str:
    """The stored data's fingerprint, changed by an unusual `white` or by rescaling bounds."""
    bounds = [torch.as_tensor(bound, dtype=torch.float64) for bound in model.bounds]
    usual = not white and bool((bounds[0] == 0).all() and (bounds[1] == 1).all())
    return stored if usual else digest(stored, white, *bounds)


def has_finite_range(model: Model) -> bool:
    return all(map(math.isfinite, extremes(model)))


def to_model_range(levels: Tensor, white: float, model: Model) -> Tensor:
    """Rescales pixels, so that black is the model's lower bound and white its upper one."""
    if not has_finite_range(model):
        return levels / white
    low, high = (torch.as_tensor(bound).to(levels) for bound in model.bounds)
    try:
        low = low.broadcast_to(levels.shape)
        high = high.broadcast_to(levels.shape)
    except RuntimeError as error:
        raise RayprobeError(
            f"The model's bounds do not fit an input of shape {tuple(levels.shape)}."
        ) from error
    # In this order, bytes stay whole in a range to 255.
    return torch.minimum(low + levels * (high - low) / white, high)


def note_model_range(model: Model, reading: Reading) -> None:
    """Bounds other than 0 to 1 and 0 to 255 may not mean black and white."""
    low, high = extremes(model)
    if not has_finite_range(model):
        reading.note(
            "The model's bounds are not finite, so pixels reach it from 0 to 1. If it takes "
            "another range, state that as its bounds."
        )
    elif (low, high) not in ((0, 1), (0, 255)):
        reading.note(
            f"Pixels are stretched from black to white over the bounds, {low:g} to {high:g}."
        )


def choose_white(brightest: float, full: int, model: Model, title: str, reading: Reading) -> float:
    """The white of unsigned pixels whose type goes up to `full`, which data need not fill.

    It is the model's upper bound, if the bounds run from 0 to a value that the type can hold and
    no pixel is above it. Otherwise it is the least of 1, 255, 4,095 and `full` that none is above.
    """
    low, high = extremes(model)
    declared = low == 0 and 1 < brightest <= high <= full
    if declared:
        white = high
    else:
        white = next(level for level in (1, 255, 4095, math.inf) if brightest <= level)
        white = min(white, full) if brightest else full
    found = f"The brightest pixel found in {title} is {brightest:g}, of a possible {full:,}"
    is_dark = 0 < brightest < (DARK if full == 255 else 2 * DARK) * white
    # Bytes run to 255 by convention. Sixteen bits often hold twelve or fourteen.
    if not declared and (white != full or (is_dark and full > 255)):
        reading.doubt_white(f"{found}, so {white:,g} is taken as white.")
    elif is_dark:
        reading.note(f"{found}, so the pictures are very dark. :white=VALUE brightens them.")
    return white


def require_within_white(brightest: float, white: float) -> None:
    if brightest > white * (1 + SLACK):
        raise RayprobeError(
            f"It has a pixel of {brightest:g}, but {white:g} was taken as white. To state the "
            "value of white, add :white=VALUE to the path."
        )
