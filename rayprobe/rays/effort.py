"""How hard to try for a proof.

Work is counted, never timed, so that every machine decides alike.
"""

from dataclasses import dataclass, field
from numbers import Integral

from rayprobe.common.errors import RayprobeError

WORK_PER_SECOND = 5e10
"""Multiplications that two recent cores do in about a second. It is also a ray's allowance."""

MOST = 10**6
"""The limit on every count that a user can set: cells, steps, draws and batches."""


@dataclass
class Watch:
    """Shows the progress of long proofs, and remembers that the user has stopped them."""

    shown: bool = False
    stopped: bool = False


@dataclass(frozen=True)
class Effort:
    """`budget` counts cells for each crossing. `every` goes on past the margin."""

    budget: int = 500
    every: bool = False
    prove: str = "auto"
    watch: Watch = field(default_factory=Watch)

    @property
    def always(self) -> bool:
        return self.prove == "always" and not self.watch.stopped

    def check(self) -> None:
        if not isinstance(self.budget, Integral) or not 0 <= self.budget <= MOST:
            raise RayprobeError(
                f"budget must be a whole number from 0 to {MOST:,}, not {self.budget!r}."
            )
        if self.prove not in ("auto", "always"):
            raise RayprobeError(f"prove must be 'auto' or 'always', not {self.prove!r}.")
        if self.prove == "always" and not self.budget:
            raise RayprobeError(
                "A budget of 0 turns proofs off, so it cannot go with prove='always'."
            )


NO_PROOF = Effort(budget=0)


def duration(work: float) -> str:
    """On two cores, roughly."""
    seconds = work / WORK_PER_SECOND
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
