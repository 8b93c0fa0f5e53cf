"""What became of a ray, and how much is established about its margin."""

from enum import StrEnum


class Guarantee(StrEnum):
    """How much is established about a margin.

    Attributes:
        PROVED: Up to rounding, the ray has no flip earlier than the margin less its tolerance.
        LOCATED: Piecewise linear, and solved in float64; it is the first flip that a grid saw.
        BRACKETED: A change of class lies within the tolerance; it is the first that a grid saw.
        EXHAUSTIVE: A curve has only whole steps, and every one before the flip was tried.
    """

    PROVED = "proved"
    LOCATED = "located"
    BRACKETED = "bracketed"
    EXHAUSTIVE = "exhaustive"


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
"""The statuses of the rays that enter statistics."""
