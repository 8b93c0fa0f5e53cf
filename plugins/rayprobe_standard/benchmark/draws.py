"""Random numbers with a row for each picture. They are on the CPU, so all devices get the same."""

import torch
from torch import Tensor

from rayprobe_standard.corruptions.photometry import Generators


def uniform(generators: Generators, *shape: int) -> Tensor:
    """In [0, 1)."""
    rows = torch.empty(len(generators), *shape)
    for row, generator in zip(rows, generators, strict=True):
        row.uniform_(generator=generator)
    return rows


def signed(generators: Generators, *shape: int) -> Tensor:
    """Uniform in [−1, 1)."""
    return 2 * uniform(generators, *shape) - 1


def normal(generators: Generators, *shape: int) -> Tensor:
    return torch.stack([torch.randn(shape, generator=generator) for generator in generators])
