"""The norm that takes the largest change to any feature."""

from torch import Tensor

from rayprobe.rays.norms.base import Norm, Room
from rayprobe.rays.vectors import as_matrix, norms, per_row

_TARGETED_STEP = 5  # As a multiple of the usual one, since few of its features are at full length.


class LInfinity(Norm):
    """Its steps were tuned on the robust LeNet, against FMN."""

    symbol = "L∞"
    latex = r"\ell_\infty"
    is_euclidean = False
    limits_each_feature = True
    polishing_steps = 20
    targeted_step_factor = 16

    def length(self, vectors: Tensor) -> Tensor:
        return as_matrix(vectors).abs().amax(1)

    def dual(self, gradient: Tensor) -> Tensor:
        return norms(gradient, 1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        radius = per_row(radius, vectors)
        return vectors.clamp(-radius, radius)

    def stretched(self, vectors: Tensor, lengths: Tensor, room: Room | None) -> Tensor:
        """No feature can make up for another."""
        vectors = self.resized(vectors, lengths)
        return vectors if room is None else room.clamp(vectors)

    def step(
        self, z: Tensor, gradient: Tensor, length: Tensor, room: Room | None, has_target: bool
    ) -> Tensor:
        if has_target:  # Signs alone cannot balance the several classes in a target's way.
            return self.resized(gradient, _TARGETED_STEP * length)
        return super().step(z, gradient, length, room, has_target)

    def per_feature(self, distance: float, features: int) -> float:
        return distance

    def definition(self, features: int, noun: str) -> str:
        return f"the largest change to any one {noun}"

    def pictured(self, amount: str, noun: str) -> str:
        return f"at most {amount} on any {noun}"
