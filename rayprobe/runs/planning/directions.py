"""Turns the ways of giving directions into named choices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.interfaces import Context, digest
from rayprobe.rays.vectors import as_tensor
from rayprobe.schema.settings import NEAREST_RAY, Preset


class Given:
    """One vector for all inputs, or one for each input of the data."""

    name = "vector"

    def __init__(self, vectors: Any) -> None:
        self._vectors = as_tensor(vectors, "A direction").cpu().double()
        self.fingerprint = digest(self._vectors)

    def check(self, size: int, shape: torch.Size) -> None:
        if self._vectors.shape not in (shape, (1, *shape), (size, *shape)):
            raise RayprobeError(
                f"A direction has shape {tuple(self._vectors.shape)}. Give one of shape "
                f"{tuple(shape)} for all inputs, or {(size, *shape)} for each input of the data."
            )

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        vectors = self._vectors.reshape(-1, *x.shape[1:])
        return vectors.expand(x.shape) if len(vectors) == 1 else vectors[list(context.samples)]


def _to_nearest() -> None:
    """Stands for the ray through each input's witness, which the run's attack finds."""


def _choice(spec: Any) -> Choice:
    if isinstance(spec, Tensor | np.ndarray):
        return choose("direction", Given(spec))
    if isinstance(spec, str) and spec == NEAREST_RAY:
        return Choice(NEAREST_RAY, {}, _to_nearest, "")
    choice = choose("direction", spec)
    if not callable(choice.value):
        raise RayprobeError(
            f"A direction must be a name, a tensor or a callable, not {choice.value!r}."
        )
    return choice


def is_nearest(choice: Choice) -> bool:
    return choice.value is _to_nearest


def choose_directions(settings: Preset) -> dict[str, Choice]:
    """By the label that results give them."""
    if isinstance(settings.directions, Mapping):
        chosen = {str(name): _choice(spec) for name, spec in settings.directions.items()}
        # Its name seeds a direction's draws, so each name gets its own.
        chosen = {name: replace(choice, name=name) for name, choice in chosen.items()}
    else:
        chosen = {}
        for choice in map(_choice, settings.directions):
            if choice.label in chosen and not choice.installed:
                raise RayprobeError(
                    f"Two directions are called {choice.label!r}. Give each a `.name`, or give a "
                    "dictionary of names."
                )
            chosen[choice.label] = choice
    if settings.attack is None and any(map(is_nearest, chosen.values())):
        raise RayprobeError(f"The direction {NEAREST_RAY!r} needs an attack.")
    return chosen
