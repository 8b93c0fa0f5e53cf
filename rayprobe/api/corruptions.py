"""`corrupt`: the changed inputs themselves."""

from typing import Any

import torch
from torch import Tensor

from rayprobe.api.batches import Batch
from rayprobe.common.errors import RayprobeError
from rayprobe.curves.choices import corrupters_of, offers_for, require_pixels
from rayprobe.curves.corruption import SEVERITIES
from rayprobe.graph.devices import cpu_by_default
from rayprobe.rays import inputs
from rayprobe.rays.vectors import as_tensor
from rayprobe.schema import values


@cpu_by_default()
def corrupt(
    x: Batch,
    corruption: Any,
    *,
    strength: float | Batch | None = None,
    severity: int | None = None,
    seed: int = 0,
    bounds: tuple[float, float] = (0.0, 1.0),
) -> Tensor:
    """A batch under one corruption, just as `stress` shows it to a model.

    Args:
        x: A batch. Row `i` gets the draws that sample `i` gets in a run with the same seed.
        corruption: A name with any options, a `Corruption`, or a function.
        strength: In the corruption's own unit: one number, or one for each input.
        severity: From 1 to 5, instead of a strength.
        seed: For a random corruption.
        bounds: The values of black and white.
    """
    x = inputs.as_batch(x, "x")
    offers = offers_for(corruption, x.shape[1:], own={})
    if len(offers) > 1:
        raise RayprobeError(
            f"{corruption} is a set. Name one, such as {offers[0].corruption.name}."
        )
    (corrupter,) = corrupters_of(offers, bounds, values.SEED.checked("seed", seed)).values()
    require_pixels(corrupter, x)

    if (strength is None) == (severity is None):
        raise RayprobeError("Give either a strength or a severity.")
    if severity is not None:
        severity = values.whole_number(1, SEVERITIES).checked("severity", severity)
        strength = corrupter.corruption.strengths[severity - 1]
    strengths = as_tensor(strength, "strength").cpu().double().reshape(-1)
    if len(strengths) not in (1, len(x)) or not strengths.isfinite().all():
        raise RayprobeError("strength must be a finite number, or one for each input.")
    corrupter.corruption.require_possible(strengths.tolist())

    working = x.to(torch.promote_types(x.dtype, torch.float32))
    return corrupter.apply(working, strengths.expand(len(x)), range(len(x))).to(x.dtype)
