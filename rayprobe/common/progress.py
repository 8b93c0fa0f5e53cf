"""Progress bars, on standard error."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

_open: list[progress.Progress] = []


@contextmanager
def bar(title: str, total: float, shown: bool, done: int = 0) -> Iterator[Callable[[float], None]]:
    """Gives the function that advances it. A bar within another goes away when it is done."""
    with ExitStack() as stack:
        nested = bool(_open)
        if shown and not nested:
            columns = (
                progress.TextColumn("{task.description:<22}"),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
            )
            display = progress.Progress(
                *columns, console=Console(stderr=True), redirect_stdout=False
            )
            _open.append(stack.enter_context(display))
            stack.callback(_open.pop)
        if not shown:
            yield lambda _: None
            return
        display = _open[0]
        task = _open[0].add_task(title, total=total, completed=done)
        if nested:
            stack.callback(display.remove_task, task)
        yield lambda amount: display.advance(task, amount)


def track(items: Iterable[T], title: str, total: int, shown: bool, done: int = 0) -> Iterator[T]:
    with bar(title, total, shown, done) as advance:
        for item in items:
            yield item
            advance(1)


def say(text: str, shown: bool) -> None:
    if shown:
        Console(stderr=True).print(text, markup=False, highlight=False)
