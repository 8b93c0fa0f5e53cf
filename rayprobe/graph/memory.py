"""A batch size that gives way when memory runs out, and grows again afterwards."""

from collections.abc import Callable
from typing import TypeVar

from rayprobe.common.errors import warn
from rayprobe.common.faults import is_out_of_memory

T = TypeVar("T")

_FIRST_PATIENCE = 2


class BatchSize:
    """Halves at each out-of-memory error, and doubles after a run of work without one.

    The run that it waits for doubles whenever growing has failed, so a lasting limit costs few
    errors. It grows only between pieces of work, so that every retry has a smaller size.

    Attributes:
        now: The size to use, from 1 up to the usual one.
    """

    def __init__(self, usual: int) -> None:
        self._usual = usual
        self.now = usual
        self._patience = _FIRST_PATIENCE
        self._successes = 0
        self._has_grown = False
        self._depth = 0  # Of pieces of work that are running, one within another.

    def retried(self, work: Callable[[], T], most: int | None = None) -> T:
        """Repeats `work`, which reads `now`, until it fits. It has `most` inputs at any size."""
        while True:
            self._depth += 1
            try:
                result = work()
            except Exception as error:
                failed_at = min(self.now, most or self.now)
                if failed_at == 1 or not is_out_of_memory(error):
                    raise
                self._shrink(failed_at)
                continue
            finally:
                self._depth -= 1
            self._grow_if_due()
            return result

    def over(self, count: int, work: Callable[[slice], T]) -> list[T]:
        """What `work` gives for each batch of `count` inputs. With none, it gets an empty one."""
        results: list[T] = []
        done = 0

        def next_batch() -> int:
            end = min(done + self.now, count)
            results.append(work(slice(done, end)))
            return end

        while done < count or not results:
            done = self.retried(next_batch, most=max(1, count - done))
        return results

    def _shrink(self, failed_at: int) -> None:
        self.now = failed_at // 2
        self._successes = 0
        if self._has_grown:
            self._patience *= 2
        self._has_grown = False
        warn("Memory ran out, so batches were made smaller. No input is lost.")

    def _grow_if_due(self) -> None:
        if self._depth or self.now == self._usual:
            return
        self._successes += 1
        if self._successes >= self._patience:
            self.now = min(2 * self.now, self._usual)
            self._successes = 0
            self._has_grown = True
