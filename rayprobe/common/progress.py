"""Progress bars, on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from rich import progress
from rich.console import Console

from rayprobe.common.errors import printable

T = TypeVar("T")

_open: list[progress.Progress] = []


@contextmanager
def bar(
    title: str, total: float, shown: bool, done: int = 0, *, stays: bool = False
) -> Iterator[Callable[[float], None]]:
    """Gives the function that advances it. One within another goes away, unless it `stays`.

    A bar that `stays` may wait for others. It counts only the time of its own work, which begins
    when it is advanced by 0.
    """
    if not shown or not total:
        yield lambda _: None
        return
    with ExitStack() as stack:
        if not _open:
            stays = True
            _open.append(stack.enter_context(_new_display()))
            stack.callback(_open.pop)
        display = _open[0]
        task = display.add_task(title, total=total, completed=done, seconds=0.0)
        if not stays:
            stack.callback(display.remove_task, task)
        since = time.monotonic()
        seconds = 0.0

        def advance(amount: float) -> None:
            nonlocal since, seconds
            now = time.monotonic()
            if amount:
                seconds += now - since
            since = now
            display.update(task, advance=amount, seconds=seconds)

        yield advance


def _new_display() -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description:<22}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[seconds]:,.0f} s"),
        console=Console(stderr=True),
        redirect_stdout=False,
    )


def track(items: Iterable[T], title: str, total: int, shown: bool, done: int = 0) -> Iterator[T]:
    with bar(title, total, shown, done) as advance:
        for item in items:
            yield item
            advance(1)


def say(text: str, shown: bool) -> None:
    """The line goes above any bars that are open."""
    if shown:
        console = _open[0].console if _open else Console(stderr=True)
        console.print(printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)
