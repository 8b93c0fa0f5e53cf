"""A family of changes to an input, by strength."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from rayprobe.common.errors import RayprobeError

SEVERITIES = 5


@dataclass(frozen=True)
class Corruption:
    """A curve from each input, through ever stronger changes.

    Attributes:
        function: `function(x, strength)` takes a batch and one strength for each input, and returns
            the changed batch. It is not called at `start`, where the input stays as it is.
        name: What tables call it. Default: the function's.
        unit: Of the strength, such as `degrees`.
        end: The strongest. It may lie below `start`, as JPEG's quality does.
        both_ways: Whether the curve also runs as far from `start` the other way.
        start: The strength at which nothing changes.
        severities: The five strengths at which accuracy is measured. Default: in equal steps.
        wording: A strength in a sentence, such as `"JPEG quality {}"`.
        random: Whether `function` takes a third argument, with a seeded CPU generator for each
            input. An input gets the same seed at every strength.
        on_pixels: Whether it needs pictures. It then gets them with channels first and in [0, 1],
            whatever the model's range, and its result is clipped to that.
        whole_steps: Whether only whole strengths exist, so that all can be tried.
        corners: If the curve is straight between multiples of this strength, it can be proved.
        line: If it is one clipped straight line, it can be proved too. This takes the arguments of
            `function` but for the strength, and gives the change for each unit of strength, and the
            ceiling at which values stop, or `None`.
        benchmark: The name of the benchmark whose kind it imitates, if any.
        note: What a reader must know about it. It goes with every figure.
        citation: A BibTeX entry, which the methods paragraph cites.
    """

    function: Callable[..., Tensor]
    name: str | None = None
    unit: str = ""
    end: float = 1.0
    both_ways: bool = False
    start: float = 0.0
    severities: Sequence[float] | None = None
    wording: str | None = None
    random: bool = False
    on_pixels: bool = False
    whole_steps: bool = False
    corners: float | None = None
    line: Callable[..., tuple[Tensor, Tensor | None]] | None = None
    benchmark: str | None = None
    note: str | None = None
    citation: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise RayprobeError(f"A corruption needs a function, not {self.function!r}.")
        if not 0 < self.reach < math.inf:
            raise RayprobeError(
                f"A corruption must end at a finite strength other than its start, {self.start:g}."
            )
        if self.corners is not None and not self.corners > 0:
            raise RayprobeError("A corruption's corners must be a positive strength apart.")
        distances = [self.sign * (strength - self.start) for strength in self.strengths]
        if len(distances) != SEVERITIES or not all(0 < one <= self.reach for one in distances):
            raise RayprobeError(
                f"A corruption has {SEVERITIES} severities, between its start and its end."
            )

    def require_possible(self, strengths: Sequence[float]) -> None:
        """A curve may go on past its end. One that runs one way has nothing before its start."""
        for strength in strengths:
            is_behind = self.sign * (strength - self.start) < 0 and not self.both_ways
            if is_behind or (self.whole_steps and strength != round(strength)):
                steps = " in whole steps" if self.whole_steps else ""
                raise RayprobeError(
                    f"{self.name} has no strength {strength:g}. It runs from {self.start:g} "
                    f"towards {self.end:g}{steps}."
                )

    @property
    def reach(self) -> float:
        """How far its strength moves."""
        return abs(self.end - self.start)

    @property
    def sign(self) -> int:
        """1 if its strength rises, and −1 if it falls."""
        return 1 if self.end > self.start else -1

    @property
    def strengths(self) -> list[float]:
        """At each severity."""
        if self.severities is not None:
            return [float(strength) for strength in self.severities]
        distances = [self.reach * step / SEVERITIES for step in range(1, SEVERITIES)]
        if self.whole_steps:
            distances = [float(math.ceil(distance)) for distance in distances]
        return [*(self.start + self.sign * distance for distance in distances), float(self.end)]
