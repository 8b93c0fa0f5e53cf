"""The `tokens` tap. It needs no extra, and suits any transformer."""

from typing import Literal

import torch
from torch import Tensor


def tokens(activation: Tensor, *, keep: Literal["both", "first", "mean"] = "both") -> Tensor:
    """A transformer's first token and the mean of its tokens; of a map, each channel's mean.

    The first token is the class token, where there is one. It knows nothing of the input until
    attention has run, so in early layers the mean carries the signal.

    Args:
        activation: Tokens are `(batch, token, channel)`.
        keep: `first` or `mean` reads only that one.
    """
    if activation.ndim < 3:
        return activation.reshape(len(activation), -1)
    if activation.ndim > 3:
        square_then_channels = activation.shape[1] == activation.shape[2] != activation.shape[-1]
        by_channel = activation.movedim(-1, 1) if square_then_channels else activation
        return by_channel.flatten(2).mean(2)
    parts = {"first": activation[:, 0], "mean": activation.mean(1)}
    return torch.cat([part for name, part in parts.items() if keep in (name, "both")], 1)
