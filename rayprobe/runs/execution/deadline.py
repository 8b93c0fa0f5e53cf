"""The time that one attempt at a run may take. It decides when work stops, and never a result."""

import math
from time import monotonic


class Deadline:
    """Counts from when it is made. Without `seconds`, it never passes."""

    def __init__(self, seconds: float | None) -> None:
        self.is_set = seconds is not None
        self.allowed = math.inf if seconds is None else seconds
        self._start = monotonic()

    @property
    def spent(self) -> float:
        return monotonic() - self._start

    @property
    def left(self) -> float:
        return self.allowed - self.spent
