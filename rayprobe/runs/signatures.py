"""Code can change under the same name and weights, so a resumed run also compares behaviour."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rayprobe.probes.rungs import Rungs
from rayprobe.rays.vectors import unit

_CLASSES = 16


def of_direction(u: Tensor) -> list[float]:
    """Projections of one ray on fixed axes, each of the order of 1."""
    axes = torch.randn(4, u.numel(), generator=torch.Generator().manual_seed(0))
    return (axes.double() @ unit(u[None]).flatten()).tolist()


def of_rungs(rungs: Rungs, example: Tensor) -> list[list[float]]:
    """Each rung's first scores on one input. The last rung is the model's logits."""
    return rungs.scores(example[None])[1][0, :, :_CLASSES].nan_to_num(0, 0, 0).tolist()


def change(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    *probes, logits = (
        math.dist(old, new) / (math.hypot(*old) or 1) if len(old) == len(new) else math.inf
        for old, new in zip(before["rungs"], now["rungs"], strict=True)
    )
    if logits > 1e-3:
        return "model: the same weights, but other logits"
    # A solver stops at a slightly different point on another device or number of threads.
    if max(probes, default=0) > 0.1:
        return "probes: the same names, but other scores"
    for name, signature in now["directions"].items():
        if math.dist(signature, before["directions"].get(name, signature)) > 0.1:
            return f"direction {name}: the same name, but other rays"
    return None
