"""Calls a direction or an attack with its context, and checks what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.interfaces import Aim, Context, Model, References, seed_from
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import as_tensor


@dataclass(frozen=True)
class Vectors:
    """What a direction returned, in float64 on the CPU, and the maps behind it if it has any."""

    u: Tensor
    maps: Tensor | None


@dataclass(frozen=True)
class Aimer:
    """Holds all that a direction's context is made from, but for the inputs and their threat."""

    network: Network
    model: Model
    seed: int = 0
    references: References | None = None
    budgets: Sequence[float] = ()
    curve: bool = True
    rough: Network | None = None  # The network in low precision, if the run aims in that.

    def context(
        self,
        threat: Threat,
        x: Tensor,
        samples: Sequence[int],
        generators: Sequence[torch.Generator],
        clean: Tensor | None = None,
    ) -> Context:
        """`clean` are the logits at `x`, if they are known already."""
        network = self.network

        def attack(points: Tensor, method: str, subspace: Any = None, **options: Any) -> Tensor:
            places = samples if len(points) == len(samples) else range(len(points))
            within = replace(threat, subspace=subspace or threat.subspace)
            vectors = self.aim(within, choose("attack", (method, options)), points, places)
            return network.place(vectors.u)

        return Context(
            model=self.model,
            module=network.answering,
            logits=network.place(network.logits(x) if clean is None else clean).clone(),
            generators=generators,
            batch_size=network.batch_size,
            gradient=torch.no_grad()(network.gradient),
            attack=attack,
            threat=threat,
            linearise=torch.no_grad()(network.linearise),
            samples=list(samples),
            references=self.references,
            budgets=self.budgets,
            seed=self.seed,
            curve=self.curve,
            random=network.is_averaged,
            rough_linearise=None if self.rough is None else torch.no_grad()(self.rough.linearise),
        )

    def aim(
        self,
        threat: Threat,
        direction: Choice,
        x: Tensor,
        samples: Sequence[int],
        draw: int = 0,
        clean: Tensor | None = None,
    ) -> Vectors:
        """The direction's vectors for `x`. Each is seeded by its own sample and the draw."""
        network = self.network

        def of_a_pool(pool: slice) -> Vectors:
            rows = list(range(len(x))[pool])
            generators = self._generators(direction, samples[pool], draw)
            own_clean = None if clean is None else clean[pool]
            context = self.context(threat[rows], x[pool], samples[pool], generators, own_clean)
            return self._called(direction, x[pool], context)

        # A direction's own batches are sized by its context, so those may have to shrink as well.
        parts = network.passes.retried(lambda: network.pools.over(len(x), of_a_pool))
        maps = [part.maps for part in parts if part.maps is not None]
        return Vectors(torch.cat([part.u for part in parts]), torch.cat(maps) if maps else None)

    def _generators(
        self, direction: Choice, samples: Sequence[int], draw: int
    ) -> list[torch.Generator]:
        generators = []
        for sample in samples:
            seed = seed_from(self.seed, sample, direction.name, draw)
            generators.append(torch.Generator().manual_seed(seed))
        return generators

    def _called(self, direction: Choice, x: Tensor, context: Context) -> Vectors:
        with torch.enable_grad():
            result = direction.value(self.network.place(x).clone(), context)
        if isinstance(result, Aim):
            u = _checked(result.direction, direction, x)
            return Vectors(u, _checked(result.explanation, direction, x))
        return Vectors(_checked(result, direction, x), maps=None)


def _checked(value: Any, direction: Choice, x: Tensor) -> Tensor:
    tensor = as_tensor(value, f"What the direction {direction.label!r} returns")
    if tensor.shape != x.shape:
        raise RayprobeError(
            f"The direction {direction.label!r} returned shape {tuple(tensor.shape)} for inputs of "
            f"shape {tuple(x.shape)}. The two must be equal; nothing is broadcast."
        )
    return tensor.cpu().double()
