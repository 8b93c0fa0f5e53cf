"""What the functions on rays return."""

from dataclasses import dataclass
from enum import StrEnum

from torch import Tensor


class Guarantee(StrEnum):
    """How much is established about a margin.

    Attributes:
        PROVED: Verified piecewise linear, and no earlier crossing exists, up to rounding.
        LOCATED: Verified piecewise linear, so the zero is exact; it is the first that a grid saw.
        BRACKETED: Not verified; a change of class lies within the tolerance.
    """

    PROVED = "proved"
    LOCATED = "located"
    BRACKETED = "bracketed"


class Status(StrEnum):
    """What became of a ray. Only `crossed` and `censored` rays enter statistics.

    Attributes:
        CROSSED: The class changes within `eps_max`.
        CENSORED: It does not.
        TIE: The input is on the boundary; its margin is 0.
        FLAT: The logits have no gradient at the input and do not move, as with every ReLU off.
        ZERO_DIRECTION: The direction has no length.
        NO_DIRECTION: The direction is not finite, or its attack found no other class.
        NON_FINITE: The input holds NaN or infinity, or the logits do before any flip.
        MISCLASSIFIED: The prediction is not the label.
        UNREADABLE: The input could not be read.
        FAILED: The model or a plugin raised an error on this input.
    """

    CROSSED = "crossed"
    CENSORED = "censored"
    TIE = "tie"
    FLAT = "flat"
    ZERO_DIRECTION = "zero_direction"
    NO_DIRECTION = "no_direction"
    NON_FINITE = "non_finite"
    MISCLASSIFIED = "misclassified"
    UNREADABLE = "unreadable"
    FAILED = "failed"


MEASURED = (Status.CROSSED, Status.CENSORED)


@dataclass(frozen=True)
class Margins:
    """One entry per ray.

    Attributes:
        distance: The first ε at which the class changes: `inf` if none does, NaN without a ray.
        new_class: The class just past that ε, or -1.
        guarantee: `None` without a ray.
        status: Why there is no ray, where there is none.
        prediction: The class at ε = 0, or -1.
        realised: The L2 distance moved by the margin. It is below `distance` only under clipping.
        proved_to: Up to this ε, no crossing was missed.
        crossings: Each `(ε, class after it)`: all with `all_crossings`, otherwise the first.
    """

    distance: Tensor
    new_class: Tensor
    guarantee: list[Guarantee | None]
    status: list[Status]
    prediction: Tensor
    realised: Tensor
    proved_to: Tensor
    crossings: list[list[tuple[float, int]]]


@dataclass(frozen=True)
class Nearest:
    """One entry per input: NaN, or class -1, where no other class was found.

    Attributes:
        distance: An upper bound on the distance to the nearest boundary.
        direction: Unit vectors; `x + distance * direction` is on or just past the boundary.
        new_class: The class there.
    """

    distance: Tensor
    direction: Tensor
    new_class: Tensor


@dataclass(frozen=True)
class Pieces:
    """The linear pieces of one ray, in float64.

    Attributes:
        eps: The ends of the pieces, from 0 to `eps_max`.
        logits: The logits at each end. Between ends they are linear.
    """

    eps: Tensor
    logits: Tensor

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
            start, end = self.logits[piece], self.logits[piece + 1]
            while (overtakes := end > end[leader]).any():
                ahead, behind = start[leader] - start, end - end[leader]
                fraction, rival = (ahead / (ahead + behind)).where(overtakes, 2).min(0)
                leader = int(rival)
                found.append((float(self.eps[piece].lerp(self.eps[piece + 1], fraction)), leader))
        return found
