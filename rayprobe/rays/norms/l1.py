"""The norm that sums the changes to all features.

Its best moves spend all on the steepest feature. In a box that feature soon has no room left, so
they fill one feature after another, the steepest first (Croce and Hein 2021).
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.rays.norms.base import Norm, Room
from rayprobe.rays.vectors import as_matrix, dot, norms, per_row

# A clipped ray moves each feature by this power of its slope, so that the steepest fill up first.
_POWER_OF_A_RAY = 4


class L1(Norm):
    """Its steps were tuned on LeNet and `cifar_cnn_a`."""

    symbol = "L1"
    latex = r"\ell_1"
    is_euclidean = False
    limits_each_feature = False
    polishing_steps = 50
    targeted_step_factor = 6

    def length(self, vectors: Tensor) -> Tensor:
        return norms(vectors, 1)

    def dual(self, gradient: Tensor) -> Tensor:
        return as_matrix(gradient).abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        slopes = as_matrix(gradient)
        is_steepest = one_hot(slopes.abs().argmax(1), slopes.shape[1])
        return (is_steepest * slopes.sign()).reshape(gradient.shape)

    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        """Every feature shrinks by the same amount, or to zero (Duchi et al. 2008)."""
        sizes = as_matrix(vectors).abs().sort(descending=True).values
        counts = torch.arange(1, sizes.shape[1] + 1, device=sizes.device)
        shrinkage = ((sizes.cumsum(1) - radius[:, None]) / counts).amax(1).clamp(min=0)
        return vectors.sign() * (vectors.abs() - per_row(shrinkage, vectors)).clamp(min=0)

    def furthest(self, gradient: Tensor, radius: Tensor, room: Room | None) -> Tensor:
        if room is None:
            return super().furthest(gradient, radius, room)
        return _filled(gradient, room.along(gradient), torch.ones_like(gradient), radius)

    def most_gain(
        self, gradient: Tensor, radius: float, room: Room | None
    ) -> tuple[Tensor, Tensor]:
        point = self.furthest(gradient, gradient.new_full((len(gradient),), radius), room)
        return dot(gradient, point), point

    def step(
        self, z: Tensor, gradient: Tensor, length: Tensor, room: Room | None, has_target: bool
    ) -> Tensor:
        return self.furthest(gradient, length, None if room is None else room.left_after(z))

    def aim_within(self, gradient: Tensor, room: Room) -> Tensor:
        reach = room.along(gradient)
        slopes = gradient.where(reach > 0, 0)
        shares = (slopes.abs() / per_row(self.dual(slopes), slopes)).nan_to_num(nan=0)
        weights = slopes.sign() * shares**_POWER_OF_A_RAY
        return self.resized(weights, weights.new_ones(len(weights)))

    def shortest_move(self, gradient: Tensor, gain: Tensor, room: Room | None) -> Tensor:
        if room is None:
            return super().shortest_move(gradient, gain, room)
        return _filled(gradient, room.along(gradient), gradient.abs(), gain)

    def per_feature(self, distance: float, features: int) -> float:
        return distance / features

    def definition(self, features: int, noun: str) -> str:
        return f"the sum of the changes to all {features:,} {noun}s"

    def pictured(self, amount: str, noun: str) -> str:
        return f"as much in all as {amount} on every {noun}"


def _filled(gradient: Tensor, reach: Tensor, worth: Tensor, total: Tensor) -> Tensor:
    """Moves features up their gradient by their whole `reach`, the steepest first.

    Moving a feature by 1 counts for its `worth`, and the moves stop once they count for `total`.
    """
    order = as_matrix(gradient).abs().argsort(dim=1, descending=True)
    worths = as_matrix(worth).gather(1, order)
    # A feature without a bound has an infinite reach, and the sums must stay finite.
    whole = (as_matrix(reach).gather(1, order) * worths).nan_to_num(nan=0).minimum(total[:, None])
    left_before = total[:, None] - (whole.cumsum(1) - whole)
    moves = (left_before.minimum(whole).clamp(min=0) / worths).nan_to_num(nan=0)
    in_place = torch.zeros_like(moves).scatter(1, order, moves)
    return gradient.sign() * in_place.reshape(gradient.shape)
