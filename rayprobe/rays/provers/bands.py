"""Bounds a whole cell at once, as a line and a radius for every unit. It suits shallow networks."""

import torch
from torch import Tensor

from rayprobe.graph.nodes import Node
from rayprobe.graph.rules.base import Band, Call, Live
from rayprobe.graph.rules.kinked import Kinked
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.base import Cell, lines
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import like

PASSES_PER_CELL = 3.5  # Both ends and the radius, and the rules' own arithmetic.
USUAL_CELLS = 24

BOX = Kinked(lambda low, high: ([low, high], [0, 1, 0]))
"""Clipping, as one more switching layer in front of the network."""


def box_call(threat: Threat, value: Band | Tensor) -> Call:
    assert threat.box is not None
    example = value.start if isinstance(value, Band) else value
    node = Node(torch.clamp, (), {}, (), example.dtype, live=True)
    return Call(node, [Live(value), *(like(bound, example) for bound in threat.box)], {})


class Bands:
    def __init__(self, rays: Rays) -> None:
        self._rays = rays

    @property
    def rays_at_once(self) -> int:
        return self._rays.network.batch_size

    def cost(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        return torch.full_like(start, USUAL_CELLS * PASSES_PER_CELL * self._rays.network.work)

    def first_width(self, rows: Tensor) -> Tensor:
        return self._rays.size(rows, 0) / self._rays.stride[rows] / 32

    def cell(
        self,
        rows: Tensor,
        start: Tensor,
        end: Tensor,
        leader: Tensor,
        slack: Tensor,
        dtype: torch.dtype,
    ) -> Cell:
        rays = self._rays
        program = self._rays.network.program(dtype)
        band = Band(*(program.cast(rays.unclipped(rows, eps, dtype)) for eps in (start, end)))
        if rays.threat.box:
            band = BOX.bound(box_call(rays.threat, band))
        return Cell(
            start,
            end,
            *lines(program.leads(band, leader), leader),
            PASSES_PER_CELL * rays.network.work,
        )
