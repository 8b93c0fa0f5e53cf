"""Progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")


def track(items: Iterable[T], title: str, total: int, shown: bool, done: int = 0) -> Iterator[T]:
    columns = (
        progress.TextColumn("{task.description:<22}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, disable=not shown, redirect_stdout=False
    ) as bar:
        task = bar.add_task(title, total=total, completed=done)
        for item in items:
            yield item
            bar.advance(task)
