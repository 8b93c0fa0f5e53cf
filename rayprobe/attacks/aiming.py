"""Calls a direction or an attack with its context, and checks what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rayprobe.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.interfaces import Aim, Context, Model, digest
from rayprobe.options import Choice, choose
from rayprobe.rays.inputs import as_tensor
from rayprobe.rays.threat import Threat


def choose_attack(spec: Any) -> Choice:
    return choose("attack", spec)


@dataclass(frozen=True)
class Scene:
    """All that a direction's context is made from, but for the inputs."""

    network: Network
    model: Model
    threat: Threat
    seed: int = 0

    def context(self, x: Tensor, generators: Sequence[torch.Generator]) -> Context:
        network = self.network

        def attack(points: Tensor, method: str, **options: Any) -> Tensor:
            found = self.aim(choose_attack((method, options)), points, range(len(points)))[0]
            return network.place(found)

        logits, gradient = network.place(network.logits(x)), torch.no_grad()(network.gradient)
        return Context(
            self.model,
            network.module,
            logits,
            generators,
            network.batch_size,
            gradient,
            attack,
            self.threat,
            torch.no_grad()(network.linearise),
        )

    def aim(
        self, direction: Choice, x: Tensor, samples: Sequence[int], draw: int = 0
    ) -> tuple[Tensor, Tensor | None]:
        """The direction's vectors for `x`, and the maps behind them if it has any, on the CPU."""
        seeds = (int(digest(self.seed, i, direction.name, draw)[:15], 16) for i in samples)
        given = self.context(x, [torch.Generator().manual_seed(seed) for seed in seeds])
        with torch.enable_grad():
            result = direction.value(self.network.place(x).clone(), given)

        def checked(value: Any) -> Tensor:
            tensor = as_tensor(value, f"What the direction {direction.label!r} returns")
            if tensor.shape != x.shape:
                raise RayprobeError(
                    f"The direction {direction.label!r} returned shape {tuple(tensor.shape)} for "
                    f"inputs of shape {tuple(x.shape)}. The two must be equal; nothing is "
                    "broadcast."
                )
            return tensor.cpu().double()

        if isinstance(result, Aim):
            return checked(result.direction), checked(result.explanation)
        return checked(result), None
