"""The work that a certificate may spend. It is counted and never timed, so results repeat."""

from rayprobe.rays.effort import WORK_PER_SECOND

_WORK_PER_CALL = 1e7  # What Python adds to a batch of bounds, whatever its size.


class Work:
    """`seconds` is about what it would take on two cores."""

    def __init__(self, seconds: float) -> None:
        self.left = seconds * WORK_PER_SECOND

    def spend(self, multiplications: float) -> None:
        self.left -= multiplications + _WORK_PER_CALL

    @property
    def seconds_left(self) -> float:
        return self.left / WORK_PER_SECOND
