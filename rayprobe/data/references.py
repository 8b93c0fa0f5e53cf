"""Draws the other inputs that an attack or a direction may start from."""

from collections.abc import Sequence

import torch

from rayprobe.common.errors import RayprobeError
from rayprobe.data.sampling import Reader, shuffled
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network
from rayprobe.plugging.interfaces import References
from rayprobe.rays.vectors import finite_rows

_MOST_BYTES = 48 * 2**20


def draw_references(
    network: Network, reader: Reader, seed: int, count: int, named: Sequence[int] = ()
) -> References:
    """The same whichever inputs are analysed."""
    if wrong := [sample for sample in named if not 0 <= sample < reader.split.size]:
        raise RayprobeError(
            f"The data has no sample {wrong[0]}; its samples run from 0 to {reader.split.size - 1}."
        )
    count = min(count, max(8, _MOST_BYTES // reader.example.nbytes))
    return classified(network, reader, sorted({*shuffled(reader.split, seed)[:count], *named}))


def classified(network: Network, reader: Reader, samples: Sequence[int]) -> References:
    """Those of the inputs that can be read, and that the model takes, with its class for each."""
    batch = reader.read(samples)
    rows = list[int]()
    classes = list[int]()
    finite = finite_rows(batch.x).nonzero()[:, 0].tolist()
    for part, logits in isolated(network, lambda some: network.logits(batch.x[list(some)]), finite):
        if not isinstance(logits, Exception):
            rows += part
            classes += logits.argmax(1).tolist()
    readable = batch.readable
    return References(batch.x[rows], torch.tensor(classes).long(), [readable[row] for row in rows])
