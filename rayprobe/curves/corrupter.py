"""Applies a corruption to a model's inputs, in that model's units and with the run's seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.curves.corruption import Corruption
from rayprobe.plugging.interfaces import seed_from
from rayprobe.rays.threat import Box
from rayprobe.rays.vectors import as_tensor, like


@dataclass(frozen=True)
class Line:
    """A straight curve in the model's units: x + (s − start)·slope, held to any `ceiling`."""

    slope: Tensor
    ceiling: Tensor | None


@dataclass(frozen=True)
class Corrupter:
    """A corruption that is ready to use.

    Attributes:
        label: What tables call it.
        fingerprint: Changes with its code and its options.
        pixels: The model's values for black and white.
    """

    corruption: Corruption
    label: str
    fingerprint: str
    pixels: Box
    seed: int

    def apply(self, x: Tensor, strengths: Tensor, samples: Sequence[int]) -> Tensor:
        """One strength and one sample for each input. A sample's draws depend on nothing else."""
        rows = (strengths != self.corruption.start).nonzero()[:, 0]
        changed = x.clone()
        if len(rows):
            own_samples = [samples[row] for row in rows.tolist()]
            changed[rows] = self._changed(x[rows], like(strengths[rows], x), own_samples)
        return changed

    def _changed(self, x: Tensor, strengths: Tensor, samples: Sequence[int]) -> Tensor:
        given = self._as_it_takes(x)
        result = self.corruption.function(given, strengths, *self._more_arguments(samples))
        result = like(as_tensor(result, f"What the corruption {self.label!r} returns"), x)
        if result.shape != given.shape:
            raise RayprobeError(
                f"The corruption {self.label!r} returned shape {tuple(result.shape)} for inputs of "
                f"shape {tuple(given.shape)}. The two must be equal."
            )
        if not self.corruption.on_pixels:
            return result
        return self._in_the_models_units(result.clamp(0, 1).reshape(x.shape))

    def line(self, x: Tensor, samples: Sequence[int]) -> Line:
        assert self.corruption.line is not None
        slope, ceiling = self.corruption.line(self._as_it_takes(x), *self._more_arguments(samples))
        slope = slope.reshape(x.shape)
        if ceiling is not None:
            ceiling = ceiling.reshape(x.shape)
        if not self.corruption.on_pixels:
            return Line(slope, ceiling)
        black, white = self.pixels
        if ceiling is not None:
            ceiling = self._in_the_models_units(ceiling)
        return Line(slope * like(white - black, x), ceiling)

    def _as_it_takes(self, x: Tensor) -> Tensor:
        if not self.corruption.on_pixels:
            return x
        black, white = self.pixels
        pictures = ((x - like(black, x)) / like(white - black, x)).clamp(0, 1)
        return pictures.reshape(len(x), -1, *x.shape[-2:])

    def _in_the_models_units(self, pictures: Tensor) -> Tensor:
        black, white = self.pixels
        return like(black, pictures) + pictures * like(white - black, pictures)

    def _more_arguments(self, samples: Sequence[int]) -> list[object]:
        if getattr(self.corruption.function, "takes_samples", False):
            return [samples]  # It reads a benchmark's files.
        if not self.corruption.random:
            return []
        seeds = [seed_from(self.seed, sample, self.corruption.name) for sample in samples]
        return [[torch.Generator().manual_seed(seed) for seed in seeds]]
