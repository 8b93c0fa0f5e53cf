"""Behaviour can change with no change of code, as when a model reads a file. So a run stores a
little of it, and a resumed run compares."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.traits import traits_of
from rayprobe.probes.rungs import Rungs
from rayprobe.rays.vectors import unit

_CLASSES = 16
_AXES = 4

# How far a signature may move, as a share of its length, and still be the same. A probe's solver
# stops at a slightly different point on another device, or with another number of threads.
_SAME_LOGITS = 1e-3
_SAME_SCORES = 0.1
_SAME_RAY = 0.1


def of_model(network: Network) -> list[float]:
    """Its first logits on its example."""
    return _finite(network.logits(network.example[None])[0, :_CLASSES]).tolist()


def of_probes(rungs: Rungs) -> list[list[float]]:
    """Each probe's first scores on the model's example."""
    _, scores = rungs.scores(rungs.network.example[None])
    return _finite(scores[0, :-1, :_CLASSES]).tolist()


def is_kept_for(direction: Choice) -> bool:
    """An installed direction is known by its version, and an attack's rays vary by device."""
    return not direction.installed and not traits_of(direction).attack


def of_direction(u: Tensor) -> list[float]:
    """Projections of one ray on fixed axes, each of the order of 1."""
    axes = torch.randn(_AXES, u.numel(), generator=torch.Generator().manual_seed(0))
    return (axes.double() @ unit(u[None]).flatten()).tolist()


def same_logits(before: Sequence[float], now: Sequence[float]) -> bool:
    return _relative_change(before, now) <= _SAME_LOGITS


def same_probes(before: Sequence[Sequence[float]], now: Sequence[Sequence[float]]) -> bool:
    return all(_relative_change(*pair) <= _SAME_SCORES for pair in zip(before, now, strict=True))


def same_ray(before: Sequence[float], now: Sequence[float]) -> bool:
    return math.dist(before, now) <= _SAME_RAY


def _finite(values: Tensor) -> Tensor:
    return values.cpu().nan_to_num(nan=0, posinf=0, neginf=0)


def _relative_change(before: Sequence[float], now: Sequence[float]) -> float:
    if len(before) != len(now):
        return math.inf
    return math.dist(before, now) / (math.hypot(*before) or 1)
