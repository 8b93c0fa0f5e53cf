"""What every model plugin does to a network: seed it, and normalise its input."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from rayprobe.graph.randomness import global_seed


def seeded(seed: int = 0) -> AbstractContextManager[None]:
    """Seeds the global generators, as for initial weights, and restores the caller's afterwards."""
    return global_seed(seed)


def normalise_inside(
    module: nn.Module, mean: Sequence[float], std: Sequence[float]
) -> RemovableHandle | None:
    """Make `module` normalise its own input, by channel.

    A hook does it, because a wrapping module would put a prefix on every tap's name. The values are
    buffers, so that they follow the module's device and count towards the hash of its weights.
    """
    hook = None
    if not hasattr(module, "rayprobe_mean"):
        hook = module.register_forward_pre_hook(_normalise, prepend=True)
    like = next(module.parameters(), torch.empty(0))
    module.register_buffer("rayprobe_mean", like.new_tensor(mean))
    module.register_buffer("rayprobe_std", like.new_tensor(std))
    return hook


def _normalise(module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    x, *others = inputs
    by_channel = (-1, *[1] * (x.ndim - 2))
    mean = module.get_buffer("rayprobe_mean")
    std = module.get_buffer("rayprobe_std")
    return (x - mean.view(by_channel)) / std.view(by_channel), *others
