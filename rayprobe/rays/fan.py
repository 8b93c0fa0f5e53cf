"""The classes on a plane through an input, as a fan of rays with all their crossings."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from rayprobe.schema.outcomes import Guarantee
from rayprobe.schema.records import PlaneRecord

_OUTSIDE = -1
_RIM = 1e-6  # A point this little past the edge of the square, as a share of it, is inside.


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
    """Rays from one input in one plane, and the picture that they give of it.

    Attributes:
        extent: The plane covers a and b from `-extent` to `extent`.
        prediction: The class of the input, at a = b = 0.
        rays: By rising angle. The picture between them is interpolated.
    """

    extent: float
    prediction: int
    rays: tuple[Spoke, ...]

    @staticmethod
    def of(plane: PlaneRecord) -> "Fan":
        """The fan that a run stored."""
        rays = tuple(Spoke(ray.angle, ray.crossings, ray.guarantee) for ray in plane.rays)
        return Fan(plane.extent, plane.prediction, rays)

    def class_at(self, a: Tensor, b: Tensor) -> Tensor:
        """The class at x + a·û + b·v̂. It is -1 outside the plane."""
        a, b = torch.broadcast_tensors(torch.as_tensor(a), torch.as_tensor(b))
        across = a.detach().cpu().double().flatten()
        up = b.detach().cpu().double().flatten()
        radius = across.hypot(up)
        angle = torch.atan2(up, across) % math.tau
        ray_angles = torch.tensor([ray.angle for ray in self.rays], dtype=torch.float64)
        sectors = torch.searchsorted(ray_angles, angle, right=True) - 1
        classes = torch.empty(len(angle), dtype=torch.long)
        for sector in sectors.unique().tolist():
            here = sectors == sector
            classes[here] = self.classes_in_sector(sector, angle[here], radius[here])
        inside = torch.maximum(across.abs(), up.abs()) <= self.extent * (1 + _RIM)
        return classes.where(inside, _OUTSIDE).reshape(a.shape).to(a.device)

    def sectors(self) -> list[tuple[Spoke, Spoke]]:
        """Each pair of neighbouring rays, all the way round."""
        first_again = replace(self.rays[0], angle=self.rays[0].angle + math.tau)
        return list(pairwise([*self.rays, first_again]))

    def rays_beside(self, sector: int) -> tuple[Spoke, Spoke]:
        """The ray before a sector's first, and the ray after its second."""
        sectors = self.sectors()
        return sectors[sector - 1][0], sectors[(sector + 1) % len(sectors)][1]

    def classes_in_sector(self, sector: int, angle: Tensor, radius: Tensor) -> Tensor:
        """The classes at these points between two rays.

        Crossings that the rays share are joined by straight edges. Past those, an edge that is
        leaving the plane goes straight on, or else the nearer ray decides.
        """
        first, second = self.sectors()[sector]
        shared = shared_crossings(first, second)
        classes = torch.full(angle.shape, self.prediction)
        is_past_shared = torch.ones_like(angle, dtype=torch.bool)
        for number in range(shared):
            is_past_shared = radius > edge_distance(first, second, number, angle)
            classes[is_past_shared] = first.crossings[number][1]

        before, after = self.rays_beside(sector)
        is_nearer_first = angle < (first.angle + second.angle) / 2
        sides = (before, first, second, is_nearer_first), (after, second, first, ~is_nearer_first)
        for outer, ray, opposite, is_nearer in sides:
            for number in range(shared, len(ray.crossings)):
                distance, new_class = ray.crossings[number]
                is_beyond = is_nearer & (radius > distance)
                comes_from_outside = number < shared_crossings(outer, ray)
                has_no_partner = len(opposite.crossings) == shared
                if (
                    comes_from_outside
                    and has_no_partner
                    and self._leaves(outer, ray, number, opposite)
                ):
                    is_beyond = radius > _edge_ahead(outer, ray, number, angle)
                classes[is_past_shared & is_beyond] = new_class
        return classes

    def _leaves(self, outer: Spoke, ray: Spoke, number: int, opposite: Spoke) -> bool:
        """Whether the edge from `outer` through `ray` leaves the square before `opposite`."""
        angle = torch.tensor(opposite.angle, dtype=torch.float64)
        distance = float(_edge_ahead(outer, ray, number, angle))
        return distance > reach_of_square(self.extent, opposite.angle)


def shared_crossings(first: Spoke, second: Spoke) -> int:
    """How many of their first crossings lead to the same classes."""
    shared = 0
    for (_, one_class), (_, other_class) in zip(first.crossings, second.crossings, strict=False):
        if one_class != other_class:
            break
        shared += 1
    return shared


def edge_distance(first: Spoke, second: Spoke, number: int, angle: Tensor) -> Tensor:
    """How far out, at `angle`, the straight line through each ray's crossing `number` lies."""
    near = first.crossings[number][0]
    far = second.crossings[number][0]
    twice_the_triangle = near * far * math.sin(second.angle - first.angle)
    return twice_the_triangle / (
        near * (angle - first.angle).sin() + far * (second.angle - angle).sin()
    )


def _edge_ahead(first: Spoke, second: Spoke, number: int, angle: Tensor) -> Tensor:
    """The same, and `inf` at an angle at which that line lies behind the centre."""
    distance = edge_distance(first, second, number, angle)
    return distance.where(distance > 0, torch.inf)


def reach_of_square(extent: float, angle: float) -> float:
    """How far a ray at this angle runs before it leaves the plane."""
    return extent / max(abs(math.cos(angle)), abs(math.sin(angle)))
