"""Counts the classes that a model gives to noisy copies of some inputs."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import finite_rows

# An input's noise is drawn this many copies at a time, so that it does not depend on the batch.
_BLOCK = 32
# Noise that the input's own rounding swallows certifies nothing (Voráček and Hein 2023).
_LEAST_STEPS_OF_ROUNDING = 100


class Voter:
    """One input, and its own stream of noise. `x` is a batch of that one, and `threat` its own."""

    def __init__(
        self, network: Network, x: Tensor, threat: Threat, sigma: float, seed: int
    ) -> None:
        spread = threat.in_units(torch.full_like(x, sigma))
        _require_resolved(x, spread, network.dtype)
        device = network.device if network.device.type == "cuda" else torch.device("cpu")
        self.x = x.to(network.dtype).to(device)
        self._spread = spread.to(self.x)
        self._source = torch.Generator(device).manual_seed(seed)

    def fill(self, copies: Tensor) -> None:
        """The noise is not clipped."""
        copies.normal_(generator=self._source)
        torch.addcmul(self.x, copies, self._spread, out=copies)


def _require_resolved(x: Tensor, spread: Tensor, dtype: torch.dtype) -> None:
    rounding = torch.finfo(dtype).eps * x.abs()
    is_swallowed = (spread > 0) & (spread < _LEAST_STEPS_OF_ROUNDING * rounding)
    if is_swallowed.any():
        raise RayprobeError(
            f"Noise of σ = {float(spread[is_swallowed][0]):g} is lost in the rounding of a value "
            f"of {float(x[is_swallowed][0]):g}, so it certifies nothing. Give each feature a "
            "scale, or a larger σ, or the model in float64."
        )


def count_votes(network: Network, voters: Sequence[Voter], draws: int) -> Tensor:
    """By voter and class, on so many fresh draws each. Logits that are not finite give no vote."""
    votes = torch.zeros(len(voters) * network.classes, dtype=torch.long)
    for blocks in _batches(len(voters), draws, network.batch_size):
        rows, sizes = (list(column) for column in zip(*blocks, strict=True))
        like = voters[0].x
        copies = like.new_empty(sum(sizes), *like.shape[1:])
        for row, block in zip(rows, copies.split(sizes), strict=True):
            voters[row].fill(block)
        logits = network.logits(copies)
        owners = torch.tensor(rows).repeat_interleave(torch.tensor(sizes))
        cells = owners * network.classes + logits.argmax(1)
        votes.index_add_(0, cells, finite_rows(logits).long())
    return votes.view(len(voters), network.classes)


def _batches(voters: int, draws: int, batch_size: int) -> Iterator[list[tuple[int, int]]]:
    """Each is a list of blocks: a voter's place, and a number of its copies."""
    sizes = [min(_BLOCK, draws - done) for done in range(0, draws, _BLOCK)]
    blocks = [(row, size) for row in range(voters) for size in sizes]
    blocks_at_once = max(1, batch_size // _BLOCK)
    for first in range(0, len(blocks), blocks_at_once):
        yield blocks[first : first + blocks_at_once]
