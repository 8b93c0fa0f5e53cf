"""A record with the arrays behind it, and a stage's results for one chunk of inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

from numpy.typing import NDArray

from rayprobe.common.doubts import Doubt
from rayprobe.schema.records import StageRecord, Step

Arrays = dict[str, NDArray[Any]]
R_co = TypeVar("R_co", bound=StageRecord, covariant=True)
R = TypeVar("R", bound=StageRecord)


@dataclass(frozen=True)
class Entry(Generic[R_co]):
    """One record. Each of its arrays may have any length along its first axis.

    Attributes:
        arrays: Ladders and previews.
        points: Witnesses and full-size pictures. They are read only when they are needed.
        pending: What a later stage needs. It is deleted once the input's layers have been read.
    """

    record: R_co
    arrays: Arrays = field(default_factory=dict)
    points: Arrays = field(default_factory=dict)
    pending: Arrays = field(default_factory=dict)


Entries = Sequence[Entry[StageRecord]]


def of_kind(entries: Iterable[Entry[Any]], kind: type[R]) -> list[Entry[R]]:
    return [entry for entry in entries if isinstance(entry.record, kind)]


@dataclass(frozen=True)
class Part:
    """What one stage made of one chunk.

    Attributes:
        samples: The chunk's inputs, including those that the stage had nothing to say about.
        doubts: Those that were raised meanwhile.
        was_stopped: Whether the user stopped its proofs.
        lacks_points: Whether its points were asked for, and their file is missing or damaged.
        lacks_pending: The same for what is pending.
    """

    samples: list[int]
    entries: Entries
    doubts: list[Doubt] = field(default_factory=list)
    was_stopped: bool = False
    lacks_points: bool = False
    lacks_pending: bool = False

    def about(self, samples: list[int]) -> "Part":
        """Without what it says of other inputs, which have left its chunk."""
        kept = set(samples)
        entries = [entry for entry in self.entries if entry.record.sample in kept]
        return replace(self, samples=samples, entries=entries)


class Parts(Protocol):
    """The parts of a run, whatever format they are stored in."""

    def numbers(self, step: Step) -> list[int]:
        """Those of the step's parts, in rising order."""

    def read(self, step: Step, number: int, *, with_points: bool = False) -> Part | None:
        """`None`, with a warning, if the part is damaged."""
