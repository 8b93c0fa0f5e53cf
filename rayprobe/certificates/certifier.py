"""What any method of certifying must offer, and the check that each one's answers go through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.rays.threat import Threat


class Unsound(RayprobeError):
    """A flip lies inside a ball that was certified."""

    @classmethod
    def at(cls, distance: float) -> "Unsound":
        return cls(
            f"Internal error: a flip at a distance of {distance:g} lies inside a certified radius. "
            "No certificate of this model is to be trusted. Please report it."
        )


@dataclass(frozen=True)
class Question:
    """How far one input keeps its class. `x` is a batch of that one, and `threat` is its own.

    Attributes:
        leader: The column of the logits that is to stay ahead.
        flips_at: The nearest known flip, or `inf`.
        budgets: The radii that are to be decided.
        seeks_radius: Whether the largest radius is wanted too. Without budgets, it always is.
    """

    sample: int
    x: Tensor
    threat: Threat
    leader: int
    flips_at: float
    budgets: Sequence[float] = ()
    seeks_radius: bool = True


class Certifier(Protocol):
    def radii(self, questions: Sequence[Question]) -> list[float]:
        """For each, a radius within which no change flips the class. It may be 0."""


def certified_radii(certifier: Certifier, questions: Sequence[Question]) -> list[float]:
    """Every certificate comes through here, and is held against its input's nearest witness."""
    radii = certifier.radii(questions)
    for question, radius in zip(questions, radii, strict=True):
        if radius >= question.flips_at > 0:
            raise Unsound.at(question.flips_at)
    return radii
