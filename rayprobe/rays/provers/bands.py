"""Bounds a whole cell at once, as a line and a radius for every unit. It suits shallow networks."""

import torch
from torch import Tensor

from rayprobe.graph.nodes import Node
from rayprobe.graph.rules.base import Band, Call, Live
from rayprobe.graph.rules.kinked import Kinked
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.cells import Cell, Leads, Request
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import like

# Measured on LeNet. A cell takes a pass for each end and one for the radius, and the rules' own
# arithmetic besides.
PASSES_PER_CELL = 3.5
PASSES_PER_RAY = 24 * PASSES_PER_CELL
_FIRST_WIDTH = 1 / 32  # Of the ray's natural length.

BOX = Kinked(lambda low, high: ([low, high], [0, 1, 0]))
"""Clipping, as one more switching layer in front of the network."""


def box_call(threat: Threat, value: Band | Tensor) -> Call:
    """The call that clips `value` to the threat's box, for the rule `BOX`."""
    assert threat.box is not None
    example = value.start if isinstance(value, Band) else value
    low, high = threat.box
    node = Node(torch.clamp, (), {}, (), example.dtype, live=True)
    return Call(node, [Live(value), like(low, example), like(high, example)], {})


class Bands:
    """A `Prover` that sends one band through the whole network."""

    def __init__(self, rays: Rays) -> None:
        self._rays = rays

    @property
    def rays_at_once(self) -> int:
        return self._rays.network.batch_size

    def cost(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        return torch.full_like(start, PASSES_PER_RAY * self._rays.network.work)

    def first_width(self, rows: Tensor) -> Tensor:
        return _FIRST_WIDTH * self._rays.natural_length(rows)

    def cell(self, request: Request) -> Cell:
        rays = self._rays
        program = rays.network.program(request.dtype)
        first_points = rays.unclipped(request.rows, request.start, request.dtype)
        last_points = rays.unclipped(request.rows, request.end, request.dtype)
        band = Band(program.cast(first_points), program.cast(last_points))
        if rays.threat.box:
            band = BOX.bound(box_call(rays.threat, band))
        leads = Leads.of(program.leads(band, request.leader), request.leader)
        return Cell(request.start, request.end, leads, work=PASSES_PER_CELL * rays.network.work)
