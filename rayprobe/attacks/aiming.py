"""Calls a direction or an attack with its context, and checks what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.interfaces import Aim, Context, Model, References, digest
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import as_tensor


def choose_attack(spec: Any) -> Choice:
    return choose("attack", spec)


@dataclass(frozen=True)
class Scene:
    """All that a direction's context is made from, but for the inputs and their threat."""

    network: Network
    model: Model
    seed: int = 0
    references: References | None = None
    budgets: Sequence[float] = ()

    def context(
        self,
        threat: Threat,
        x: Tensor,
        samples: Sequence[int],
        generators: Sequence[torch.Generator],
    ) -> Context:
        network = self.network

        def attack(points: Tensor, method: str, subspace: Any = None, **options: Any) -> Tensor:
            places = samples if len(points) == len(samples) else range(len(points))
            within = replace(threat, subspace=subspace or threat.subspace)
            return network.place(
                self.aim(within, choose_attack((method, options)), points, places)[0]
            )

        return Context(
            self.model,
            network.module,
            network.place(network.logits(x)),
            generators,
            network.batch_size,
            torch.no_grad()(network.gradient),
            attack,
            threat,
            torch.no_grad()(network.linearise),
            list(samples),
            self.references,
            self.budgets,
            self.seed,
        )

    def aim(
        self, threat: Threat, direction: Choice, x: Tensor, samples: Sequence[int], draw: int = 0
    ) -> tuple[Tensor, Tensor | None]:
        """The direction's vectors for `x`, and the maps behind them if it has any, on the CPU."""
        seeds = (int(digest(self.seed, i, direction.name, draw)[:15], 16) for i in samples)
        given = self.context(
            threat, x, samples, [torch.Generator().manual_seed(seed) for seed in seeds]
        )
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
