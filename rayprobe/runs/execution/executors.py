"""Where a run's tasks are carried out."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

from rayprobe.runs.execution.job import Bench, Task
from rayprobe.schema.settings import Preset
from rayprobe.store.entries import Part


class Executor(Protocol):
    @property
    def workers(self) -> int:
        """How many tasks it can carry out at once."""

    def carry_out(self, bench: Bench, tasks: Iterable[Task]) -> Generator[Part, None, None]:
        """The tasks' parts, in the order of the tasks."""


class InThisProcess:
    workers = 1

    def carry_out(self, bench: Bench, tasks: Iterable[Task]) -> Generator[Part, None, None]:
        for task in tasks:
            yield task.carry_out(bench)


@contextmanager
def executor_for(settings: Preset) -> Iterator[Executor]:
    if not (settings.workers or settings.scheduler):
        yield InThisProcess()
        return
    from rayprobe.runs.execution import cluster  # It needs Dask, which is an extra.

    with cluster.connect(settings.workers, settings.scheduler) as executor:
        yield executor
