"""Decides which chunks go through the stages together, and which share an attack."""

from collections.abc import Iterator
from itertools import groupby

from rayprobe.runs.execution.deadline import Deadline
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.run import RunPlan

_BYTES_PER_WAVE = 2**28  # Of its inputs and their rays' vectors, which are held in memory.
_POOLS_PER_WORKER = 2
_MOST_RAYS_PER_POOL = 4096

# Under a deadline.
_LEAST_INPUTS_PER_WAVE = 16
_SHARE_OF_THE_TIME_LEFT = 0.5  # What the next wave should take.
_TICK = 0.01  # Some clocks show no time at all for less.


class Waves:
    """A wave is a whole number of pools, so the same inputs meet with any number of workers.

    Attributes:
        chunks_per_pool: Few inputs of a chunk stay contested, so an attack takes several at once.
    """

    def __init__(self, plan: Plan, sizes: RunPlan, workers: int) -> None:
        self._workers = workers
        self._chunk_size = sizes.chunk_size
        self.chunks_per_pool = _chunks_per_pool(plan, sizes)

        bytes_per_input = plan.reader.example.nbytes * (1 + sizes.rays_per_input)
        inputs = min(plan.network.defaults.wave_inputs, _BYTES_PER_WAVE // bytes_per_input)
        pools = max(1, inputs // sizes.chunk_size // self.chunks_per_pool)
        if workers > 1:
            pools = max(pools, _POOLS_PER_WORKER * workers)
        self._chunks_per_wave = pools * self.chunks_per_pool

    def of(self, numbers: list[int], deadline: Deadline) -> Iterator[list[int]]:
        """The chunks of these numbers, wave by wave."""
        if deadline.is_set:
            yield from self._in_time(numbers, deadline)
            return
        for _, wave in groupby(numbers, lambda number: number // self._chunks_per_wave):
            yield list(wave)

    def _in_time(self, numbers: list[int], deadline: Deadline) -> Iterator[list[int]]:
        """These are small, so that few inputs are caught between the stages."""
        least = max(self._workers, _LEAST_INPUTS_PER_WAVE // self._chunk_size)
        size = min(self._chunks_per_wave, least)
        while numbers:
            start = deadline.spent
            yield numbers[:size]
            numbers = numbers[size:]
            seconds_per_chunk = max(deadline.spent - start, _TICK) / size
            fitting = int(_SHARE_OF_THE_TIME_LEFT * deadline.left / seconds_per_chunk)
            size = min(self._chunks_per_wave, max(least, fitting))


def _chunks_per_pool(plan: Plan, sizes: RunPlan) -> int:
    if not plan.attacks:
        return 1
    inputs = min(plan.network.pool_size, _MOST_RAYS_PER_POOL // max(1, sizes.rays_per_input))
    return max(1, inputs // sizes.chunk_size)
