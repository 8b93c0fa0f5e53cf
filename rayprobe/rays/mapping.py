"""Maps the classes on a plane through an input, by sending rays where the picture is in doubt."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.rays.fan import Fan, Spoke, edge_distance, reach_of_square, shared_crossings
from rayprobe.rays.geometry import Rays, grid
from rayprobe.rays.measure import GridSearch, measure
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.threat import Threat, unit_in
from rayprobe.schema.outcomes import Guarantee

_OVERRUN = 1.1  # Rays run a little past the square, so that edges which leave it are still joined.
_PARALLEL = 1e-4  # Two unit vectors that differ by less span no plane.
# The first rays are evenly spread. They come in eights, to meet the axes and the corners.
_EVEN_SHARE = 0.4
_EVEN_SET = 8
_ROUNDS_OF_REFINING = 4
_NEGLIGIBLE_AREA = 1e-5  # As a share of a quarter of the square.
_RADII_COMPARED = 64
_HAIR = 1e-9  # An angle that only tells the two sides of a ray apart.


def _inner(threat: Threat, first: Tensor, second: Tensor) -> float:
    """The inner product of two vectors, in the threat's scale."""
    products = first * second
    if threat.scale is not None:
        products = products / threat.scale**2
    return float(products.sum())


def axes(threat: Threat, u: Tensor, v: Tensor) -> Tensor | None:
    """û and v̂, orthonormal in the threat's scale; `None` if `u` and `v` span no plane."""
    first, other = unit_in(threat, torch.stack([u.cpu().double(), v.cpu().double()]))
    across = (other - first * _inner(threat, first, other))[None]
    if not threat.distance(across) > _PARALLEL:
        return None
    return torch.stack([first, unit_in(threat, across)[0]])


def angle_of(threat: Threat, basis: Tensor, vector: Tensor) -> float:
    """From the first of the `axes` towards the second, in radians."""
    vector = vector.cpu().double()
    return math.atan2(_inner(threat, basis[1], vector), _inner(threat, basis[0], vector))


class Mapper:
    """Maps the plane through the input `x` that `basis` spans, out to `extent` along each axis."""

    def __init__(
        self,
        network: Network,
        threat: Threat,
        x: Tensor,
        basis: Tensor,
        extent: float,
        provers: Provers | None,
    ) -> None:
        self._network = network
        self._threat = threat
        self._x = x
        self._basis = basis
        self._extent = extent
        self._provers = provers
        self._clean = network.logits(x[None]).double()
        if not self._clean.isfinite().all():
            raise RayprobeError("The model's logits for this input are not finite.")

    def fan(self, count: int, marked_angle: float) -> Fan:
        """About `count` rays: some evenly spread, one that is marked, and the rest where needed."""
        even = _EVEN_SET * max(1, round(_EVEN_SHARE * count / _EVEN_SET))
        angles = [math.tau * place / even for place in range(even)]
        angles.append(marked_angle % math.tau)
        fan = self._fan_of(self._spokes(sorted({round(angle, 9) for angle in angles})))
        for rounds_left in range(_ROUNDS_OF_REFINING, 0, -1):
            room = max(0, math.ceil((count - len(fan.rays)) / rounds_left))
            if angles := _most_doubtful_angles(fan)[:room]:
                fan = self._fan_of([*fan.rays, *self._spokes(angles)])
        return fan

    def _fan_of(self, spokes: Sequence[Spoke]) -> Fan:
        by_angle = sorted(spokes, key=lambda spoke: spoke.angle)
        return Fan(self._extent, int(self._clean.argmax()), tuple(by_angle))

    def _spokes(self, angles: list[float]) -> list[Spoke]:
        network = self._network
        turns = torch.tensor(angles, dtype=torch.float64)
        u = torch.tensordot(torch.stack([turns.cos(), turns.sin()], 1), self._basis, 1)
        clean = self._clean.expand(len(u), -1)
        rays = Rays(network, self._threat, self._x.expand(u.shape), u, clean)
        ends = [_OVERRUN * reach_of_square(self._extent, angle) for angle in angles]
        searcher = GridSearch(grid(network.defaults.plane_grid), all_crossings=True, solves=False)
        found = measure(rays, torch.tensor(ends, dtype=torch.float64), searcher, self._provers)

        spokes = []
        for row, angle in enumerate(angles):
            guarantee = found.guarantee[row]
            if guarantee is Guarantee.PROVED and found.proved_to[row] < ends[row]:
                # Its margin is proved, but a spoke stands for all its crossings.
                guarantee = Guarantee.LOCATED if network.piecewise_linear else Guarantee.BRACKETED
            spokes.append(Spoke(angle, tuple(found.crossings[row]), guarantee))
        return spokes


def _most_doubtful_angles(fan: Fan) -> list[float]:
    """The middle of each sector that is in doubt, the worst first."""
    doubts = {}
    for sector, (first, second) in enumerate(fan.sectors()):
        doubt = _area_of_disagreement(fan, sector) + _area_of_bends(fan, sector)
        if doubt > _NEGLIGIBLE_AREA * fan.extent**2:
            doubts[(first.angle + second.angle) / 2] = doubt
    return sorted(doubts, key=lambda angle: -doubts[angle])


def _area_of_disagreement(fan: Fan, sector: int) -> float:
    """Half of the area on which the sector's two rays suggest different classes."""
    first, second = fan.sectors()[sector]
    width = second.angle - first.angle
    middle = first.angle + width / 2
    reach = reach_of_square(fan.extent, middle)
    equal_areas = torch.linspace(0, 1, _RADII_COMPARED + 1, dtype=torch.float64)[1:]
    radii = reach * equal_areas.sqrt()
    angles = torch.full_like(radii, middle)
    by_first = fan.classes_in_sector(sector, angles - _HAIR, radii)
    by_second = fan.classes_in_sector(sector, angles + _HAIR, radii)
    area = width * reach**2 / 2
    return float((by_first != by_second).double().mean()) * area / 2


def _area_of_bends(fan: Fan, sector: int) -> float:
    """An edge that is joined up may still bend, as much as it does at the rays on either side."""
    first, second = fan.sectors()[sector]
    width = second.angle - first.angle
    reach = reach_of_square(fan.extent, first.angle + width / 2)
    before, after = fan.rays_beside(sector)
    area = 0.0
    for outer, inner, opposite in ((before, first, second), (after, second, first)):
        joined = min(shared_crossings(first, second), shared_crossings(outer, inner))
        for number in range(joined):
            distance = inner.crossings[number][0]
            if_straight = float(edge_distance(outer, opposite, number, torch.tensor(inner.angle)))
            area += min(abs(distance - if_straight), reach) * width * distance / 8
    return area
