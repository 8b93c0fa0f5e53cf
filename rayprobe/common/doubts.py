"""The one record of anything that changes how a run's figures must be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from rayprobe.common.errors import warn


@dataclass(frozen=True)
class Doubt:
    """Something that changes how a run's figures must be read. It goes wherever they go.

    Attributes:
        kind: A short name in lower case, such as `masking`, by which `--accept` knows it.
        text: What is in doubt, in whole sentences.
        remedy: What settles it.
        may_flatter: Whether the model may be less robust than the figures say. The run then passes
            no gate.
    """

    kind: str
    text: str
    remedy: str = ""
    may_flatter: bool = True

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".strip()


_RAISED: ContextVar[list[Doubt]] = ContextVar("raised")


def raise_doubt(doubt: Doubt) -> None:
    """Hands it to the run that is being made. Outside a run, it is a warning."""
    raised = _RAISED.get(None)
    if raised is None:
        warn(str(doubt))
    elif doubt not in raised:
        raised.append(doubt)


@contextmanager
def collecting_doubts() -> Iterator[list[Doubt]]:
    """Gives those that are raised meanwhile."""
    token = _RAISED.set([])
    try:
        yield _RAISED.get()
    finally:
        _RAISED.reset(token)
