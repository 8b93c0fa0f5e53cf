"""What the functions on rays return."""

from dataclasses import dataclass, field
from enum import StrEnum

import torch
from torch import Tensor


class Guarantee(StrEnum):
    """How much is established about a margin.

    Attributes:
        PROVED: No crossing lies earlier than the margin less its tolerance, up to rounding.
        LOCATED: Piecewise linear, and solved in float64; it is the first flip that a grid saw.
        BRACKETED: A change of class lies within the tolerance; it is the first that a grid saw.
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
        AT_TARGET: The target class already leads; the margin is 0.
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
    AT_TARGET = "at_target"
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
    proof_passes: Tensor = field(default_factory=lambda: torch.empty(0))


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
    point: Tensor = field(default_factory=lambda: torch.empty(0))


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
            start = self.logits[piece]
            end = self.logits[piece + 1]
            while (overtakes := end > end[leader]).any():
                ahead = start[leader] - start
                behind = end - end[leader]
                fraction, rival = (ahead / (ahead + behind)).where(overtakes, 2).min(0)
                leader = int(rival)
                found.append((float(self.eps[piece].lerp(self.eps[piece + 1], fraction)), leader))
        return found
