"""How hard to try for a proof."""

from dataclasses import dataclass

from rayprobe.errors import RayprobeError


@dataclass(frozen=True)
class Effort:
    """`budget` counts cells for each crossing. `every` goes on past the margin."""

    budget: int = 500
    every: bool = False

    def check(self) -> None:
        if not isinstance(self.budget, int) or self.budget < 0:
            raise RayprobeError(f"budget must not be negative; it is {self.budget}.")


NO_PROOF = Effort(budget=0)
