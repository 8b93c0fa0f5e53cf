"""What the functions on rays return."""

from dataclasses import dataclass

from torch import Tensor

from rayprobe.common.display import as_html
from rayprobe.schema.outcomes import Guarantee, Status


@dataclass(frozen=True)
class Margins:
    """One entry per ray.

    Attributes:
        distance: The first ε at which the class changes: `inf` if none does, NaN without a ray.
        new_class: The class just past that ε, or -1.
        guarantee: `None` without a ray.
        status: Why there is no ray, where there is none.
        prediction: The class at ε = 0, or -1.
        realised: The distance moved by the margin. It is below `distance` only under clipping.
        proved_to: Up to this ε, no crossing was missed.
        crossings: Each `(ε, class after it)`: all with `all_crossings`, otherwise those up to the
            margin.
        proof_passes: For a ray that is not proved, about how many passes a proof would cost.
    """

    distance: Tensor
    new_class: Tensor
    guarantee: list[Guarantee | None]
    status: list[Status]
    prediction: Tensor
    realised: Tensor
    proved_to: Tensor
    crossings: list[list[tuple[float, int]]]
    proof_passes: Tensor

    def _repr_html_(self) -> str:
        names = ("prediction", "distance", "new_class", "status", "guarantee")
        return as_html({name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class Nearest:
    """One entry per input: NaN, or class -1, where no other class was found.

    Attributes:
        distance: An upper bound on the distance to the nearest boundary.
        direction: Of length 1 in the norm; `x + distance * direction` is on or just past the
            boundary.
        new_class: The class there.
        point: Inputs that a fresh pass through the module puts in `new_class`.
    """

    distance: Tensor
    direction: Tensor
    new_class: Tensor
    point: Tensor

    def _repr_html_(self) -> str:
        columns = {"distance": self.distance, "new_class": self.new_class}
        return as_html(columns, ["Each distance is an upper bound."])


@dataclass(frozen=True)
class Certificates:
    """One entry per input. Its distance to the nearest boundary lies from `radius` to `distance`.

    Attributes:
        radius: No flip lies nearer, in any direction. It is NaN if the input is not finite.
        distance: To the nearest flip that the attack `best` found, or NaN. It is always NaN
            under smoothing, as a flip of the model says nothing of the smoothed classifier.
        new_class: The class there, or -1.
        point: That flip, as in `Nearest`.
        prediction: The class that is certified, or -1 where a smoothed classifier abstains.
    """

    radius: Tensor
    distance: Tensor
    new_class: Tensor
    point: Tensor
    prediction: Tensor

    def _repr_html_(self) -> str:
        names = ("prediction", "radius", "distance", "new_class")
        return as_html({name: getattr(self, name) for name in names})


@dataclass(frozen=True)
class Pieces:
    """The linear pieces of one ray, in float64.

    Attributes:
        eps: The ends of the pieces, from 0 to `eps_max`.
        logits: The logits at each end. Between ends they are linear.
    """

    eps: Tensor
    logits: Tensor

    def _repr_html_(self) -> str:
        columns = {"eps": self.eps, "class": self.logits.argmax(1)}
        return as_html(columns, [f"The ends of {self.count:,} linear pieces."])

    @property
    def count(self) -> int:
        """The number of linear regions that the ray passes through."""
        return len(self.eps) - 1

    @property
    def crossings(self) -> list[tuple[float, int]]:
        """Each `(ε, class after it)`."""
        found = []
        leader = int(self.logits[0].argmax())
        for piece in range(self.count):
            start = self.logits[piece]
            end = self.logits[piece + 1]
            while (overtakes := end > end[leader]).any():
                ahead = start[leader] - start
                behind = end - end[leader]
                fraction, rival = (ahead / (ahead + behind)).where(overtakes, 2).min(0)
                leader = int(rival)
                found.append((float(self.eps[piece].lerp(self.eps[piece + 1], fraction)), leader))
        return found
