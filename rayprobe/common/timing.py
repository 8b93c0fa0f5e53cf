"""Times a piece of work on a machine that may be busy."""

from collections.abc import Callable
from time import perf_counter

_TIMINGS = 3


def least_seconds(work: Callable[[], object]) -> float:
    """The quickest of a few runs, since the machine's other load can only slow one down."""
    timings = []
    for _ in range(_TIMINGS):
        start = perf_counter()
        work()
        timings.append(perf_counter() - start)
    return min(timings)
