"""Calls a direction plugin, and checks what it returns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rayprobe.attacks.nearest import attack
from rayprobe.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.interfaces import Aim, Context, Model, digest
from rayprobe.options import Choice
from rayprobe.rays.geometry import Bounds
from rayprobe.rays.inputs import as_tensor


def seed_for(*key: object) -> int:
    return int(digest(*key)[:15], 16)


def context(
    network: Network,
    model: Model,
    x: Tensor,
    generators: Sequence[torch.Generator],
    bounds: Bounds = None,
) -> Context:
    def towards_boundary(points: Tensor, method: str, **options: Any) -> Tensor:
        with torch.no_grad():
            return attack(network, bounds, points, method, **options)

    def gradient(points: Tensor, weights: Tensor) -> Tensor:
        with torch.no_grad():
            return network.gradient(points, weights)

    logits = network.place(network.logits(x))
    return Context(
        model, network.module, logits, generators, network.batch_size, gradient, towards_boundary
    )


def aim(
    network: Network,
    model: Model,
    bounds: Bounds,
    direction: Choice,
    x: Tensor,
    seeds: Sequence[int],
) -> tuple[Tensor, Tensor | None]:
    """The direction's vectors for `x`, and the maps behind them if it has any, on the CPU."""
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    given = context(network, model, x, generators, bounds)
    with torch.enable_grad():
        result = direction.value(network.place(x).clone(), given)

    def checked(value: Any) -> Tensor:
        tensor = as_tensor(value, f"What the direction {direction.label!r} returns")
        if tensor.shape != x.shape:
            raise RayprobeError(
                f"The direction {direction.label!r} returned shape {tuple(tensor.shape)} for "
                f"inputs of shape {tuple(x.shape)}. The two must be equal; nothing is broadcast."
            )
        return tensor.cpu().double()

    if isinstance(result, Aim):
        return checked(result.direction), checked(result.explanation)
    return checked(result), None
