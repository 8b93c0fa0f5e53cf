"""All the changes that a threat allows to one input, up to a radius."""

import torch
from torch import Tensor

from rayprobe.certificates.matrices import (
    Matrix,
    Ranges,
    Vector,
    least_on_box,
    packed,
    ranges_on_box,
)
from rayprobe.rays.norms import Room
from rayprobe.rays.threat import Threat, norm_of, room_at


class Ball:
    """A change is `units` times z, where z is no longer than the radius and keeps to the room.

    Attributes:
        units: Each feature's scale, or 0 where it is masked.
        low: The least that each feature can change by, in its own units; `high` is the most.
    """

    def __init__(self, threat: Threat, x: Tensor, radius: float) -> None:
        """`x` is a batch of one input, in float64."""
        self.radius = radius
        self._norm = norm_of(threat)
        self.units = threat.in_units(torch.ones_like(x)).flatten()
        room = room_at(threat, x)
        self._room = None if room is None else Room(room.down.flatten(), room.up.flatten())
        reach = torch.full_like(self.units, radius)  # No norm lets one feature go further.
        self._down = -reach if self._room is None else self._room.clamp(-reach)
        self._up = reach if self._room is None else self._room.clamp(reach)
        self.low = (self._down * self.units).numpy()
        self.high = (self._up * self.units).numpy()

    def least(self, matrix: Matrix) -> Vector:
        """At most the least of each row's product with a change."""
        on_box = least_on_box(matrix, self.low, self.high)
        if self._norm.limits_each_feature:
            return on_box
        values, columns = map(torch.from_numpy, packed(matrix))
        room = None if self._room is None else self._room[columns]
        loss, _ = self._norm.most_gain(-values * self.units[columns], self.radius, room)
        return torch.fmax(-loss, torch.from_numpy(on_box)).numpy()

    def ranges(self, matrix: Matrix) -> Ranges:
        """The same at both ends."""
        if self._norm.limits_each_feature:
            return ranges_on_box(matrix, self.low, self.high)
        return self.least(matrix), -self.least(-matrix)

    def lowest_point(self, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """The same for linear functions of z, with about the z at which each is least."""
        down = self._down.to(slopes.dtype)
        up = self._up.to(slopes.dtype)
        if self._norm.limits_each_feature:
            z = torch.addcmul((down + up) / 2, slopes.sign(), (down - up) / 2)
            return torch.linalg.vecdot(slopes, z), z
        room = None if self._room is None else Room(down[None], up[None])
        loss, z = self._norm.most_gain(-slopes, self.radius, room)
        return -loss, z

    def within(self, z: Tensor) -> Tensor:
        return z.clamp(self._down.to(z.dtype), self._up.to(z.dtype))
