"""Maps the classes on a plane through an input, from a fan of rays with all their crossings."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.rays.effort import Effort
from rayprobe.rays.geometry import Rays, grid
from rayprobe.rays.measure import Grid, measure
from rayprobe.rays.results import Guarantee
from rayprobe.rays.threat import Threat, unit_in

_OVERRUN = 1.1  # Rays run a little past the square, so that edges which leave it are still joined.
_ROUNDS = 4


@dataclass(frozen=True)
class Spoke:
    """One ray of a plane.

    Attributes:
        angle: From û towards v̂, in radians.
        crossings: Each `(distance, class after it)`.
        guarantee: `proved` only if these are all the crossings that it has.
    """

    angle: float
    crossings: tuple[tuple[float, int], ...]
    guarantee: Guarantee | None


@dataclass(frozen=True)
class Fan:
    """Attributes:
    extent: The plane covers a and b from `-extent` to `extent`.
    prediction: The class of the input, at a = b = 0.
    rays: By rising angle. The picture between them is interpolated.
    """

    extent: float
    prediction: int
    rays: tuple[Spoke, ...]

    def class_at(self, a: Tensor, b: Tensor) -> Tensor:
        """The class at x + a·û + b·v̂. It is -1 outside the plane."""
        a, b = torch.broadcast_tensors(torch.as_tensor(a), torch.as_tensor(b))
        across = a.detach().cpu().double().flatten()
        up = b.detach().cpu().double().flatten()
        radius = across.hypot(up)
        angle = torch.atan2(up, across) % math.tau
        sectors = (
            torch.searchsorted(
                torch.tensor([ray.angle for ray in self.rays], dtype=torch.float64),
                angle,
                right=True,
            )
            - 1
        )
        classes = torch.empty(len(angle), dtype=torch.long)
        for sector in sectors.unique().tolist():
            here = sectors == sector
            classes[here] = self._between(sector, angle[here], radius[here])
        inside = torch.maximum(across.abs(), up.abs()) <= self.extent * (1 + 1e-6)
        return classes.where(inside, -1).reshape(a.shape).to(a.device)

    def neighbours(self) -> list[tuple[Spoke, Spoke]]:
        again = Spoke(self.rays[0].angle + math.tau, self.rays[0].crossings, self.rays[0].guarantee)
        return list(pairwise([*self.rays, again]))

    def _between(self, sector: int, angle: Tensor, radius: Tensor) -> Tensor:
        """Crossings that two rays share are joined by straight edges.

        Past those, an edge that is leaving the plane goes straight on, or else the nearer ray
        decides.
        """
        pairs = self.neighbours()
        first, second = pairs[sector]
        classes = torch.full(angle.shape, self.prediction)
        shared = shared_crossings(first, second)
        past = torch.ones_like(angle, dtype=torch.bool)
        for (near, k), (far, _) in zip(first.crossings[:shared], second.crossings, strict=False):
            past = radius > _edge(first.angle, near, second.angle, far, angle)
            classes[past] = k
        is_first = angle < (first.angle + second.angle) / 2
        sides = (
            (pairs[sector - 1][0], first, second, is_first),
            (pairs[(sector + 1) % len(pairs)][1], second, first, ~is_first),
        )
        for outer, ray, opposite, is_nearer in sides:
            for number, (distance, k) in list(enumerate(ray.crossings))[shared:]:
                beyond = is_nearer & (radius > distance)
                if number < shared_crossings(outer, ray) and len(opposite.crossings) == shared:
                    angles = torch.cat([angle, angle.new_tensor([opposite.angle])])
                    edge = _edge(
                        outer.angle, outer.crossings[number][0], ray.angle, distance, angles
                    )
                    edge = edge.where(edge > 0, torch.inf)
                    if edge[-1] > _reach(self.extent, opposite.angle):
                        beyond = radius > edge[:-1]
                classes[past & beyond] = k
        return classes


def shared_crossings(first: Spoke, second: Spoke) -> int:
    """How many of their first crossings lead to the same classes."""
    alike = [
        one[1] == other[1] for one, other in zip(first.crossings, second.crossings, strict=False)
    ]
    return alike.index(False) if False in alike else len(alike)


def _edge(start: float, near: float, end: float, far: float, angle: Tensor) -> Tensor:
    """The distance at `angle` of the straight line through two points, given by angle and
    distance."""
    return (
        near
        * far
        * math.sin(end - start)
        / (near * (angle - start).sin() + far * (end - angle).sin())
    )


def axes(threat: Threat, u: Tensor, v: Tensor) -> Tensor | None:
    """û and v̂, orthonormal in the threat's scale; `None` if `u` and `v` span no plane."""
    first, other = unit_in(threat, torch.stack([u.cpu().double(), v.cpu().double()]))
    rest = other - first * float(
        (first * other / (1 if threat.scale is None else threat.scale**2)).sum()
    )
    return (
        torch.stack([first, unit_in(threat, rest[None])[0]])
        if threat.distance(rest[None]) > 1e-4
        else None
    )


def fan_out(
    network: Network,
    threat: Threat,
    x: Tensor,
    basis: Tensor,
    extent: float,
    count: int,
    effort: Effort,
    also: float = 0,
) -> Fan:
    """About half of the `count` rays are evenly spread, with one more at the angle `also`.
    The rest go
    where the picture is most in doubt."""
    clean = network.logits(x[None]).double()
    if not clean.isfinite().all():
        raise RayprobeError("The model's logits for this input are not finite.")

    def spokes(angles: list[float]) -> list[Spoke]:
        turn = torch.tensor(angles, dtype=torch.float64)
        u = torch.tensordot(torch.stack([turn.cos(), turn.sin()], 1), basis, 1)
        rays = Rays(network, threat, x.expand(u.shape), u, clean.expand(len(u), -1))
        ends = torch.tensor(
            [_OVERRUN * _reach(extent, angle) for angle in angles], dtype=torch.float64
        )
        found = measure(
            rays, ends, effort, Grid(grid(16 if network.is_heavy else 48), every=True, exact=False)
        )
        weaker = Guarantee.LOCATED if network.piecewise_linear else Guarantee.BRACKETED
        return [
            Spoke(
                angle,
                tuple(crossings),
                guarantee if whole or guarantee != Guarantee.PROVED else weaker,
            )
            for angle, crossings, guarantee, whole in zip(
                angles,
                found.crossings,
                found.guarantee,
                (found.proved_to >= ends).tolist(),
                strict=True,
            )
        ]

    even = 8 * max(1, round(count / 20))
    rays = spokes(
        sorted(
            {
                round(angle, 9)
                for angle in (also % math.tau, *(math.tau * place / even for place in range(even)))
            }
        )
    )
    for rounds_left in range(_ROUNDS, 0, -1):
        fan = Fan(extent, int(clean.argmax()), tuple(rays))
        doubts = sorted(
            zip(_doubts(fan), fan.neighbours(), strict=True), key=lambda entry: -entry[0]
        )
        room = max(0, math.ceil((count - len(rays)) / rounds_left))
        if angles := [
            (one.angle + other.angle) / 2
            for doubt, (one, other) in doubts[:room]
            if doubt > 1e-5 * extent**2
        ]:
            rays = sorted(rays + spokes(angles), key=lambda ray: ray.angle)
    return Fan(extent, int(clean.argmax()), tuple(rays))


def _reach(extent: float, angle: float) -> float:
    return extent / max(abs(math.cos(angle)), abs(math.sin(angle)))


def _doubts(fan: Fan) -> list[float]:
    """For each sector, the area on which it disagrees with what the rays on either side suggest."""
    pairs = fan.neighbours()
    doubts = []
    for place, (first, second) in enumerate(pairs):
        width = second.angle - first.angle
        shared = shared_crossings(first, second)
        reach = _reach(fan.extent, first.angle + width / 2)
        radii = reach * torch.linspace(0, 1, 65, dtype=torch.float64)[1:].sqrt()
        middle = torch.full_like(radii, first.angle + width / 2)
        sides = [fan._between(place, middle + shift, radii) for shift in (-1e-9, 1e-9)]
        doubt = float((sides[0] != sides[1]).double().mean()) * width * reach**2 / 4
        # An edge that is joined up may still bend, as it does at the rays on either side.
        for outer, inner, opposite in (
            (pairs[place - 1][0], first, second),
            (pairs[(place + 1) % len(pairs)][1], second, first),
        ):
            for number in range(min(shared, shared_crossings(outer, inner))):
                near, own, far = (ray.crossings[number][0] for ray in (outer, inner, opposite))
                straight = float(
                    _edge(outer.angle, near, opposite.angle, far, torch.tensor(inner.angle))
                )
                doubt += min(abs(own - straight), reach) * width * own / 8
        doubts.append(doubt)
    return doubts
