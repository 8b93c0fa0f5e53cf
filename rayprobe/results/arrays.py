"""Fetches the arrays of single rays and inputs from a run's parts, when they are asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from numpy.typing import NDArray

from rayprobe.common.errors import RayprobeError
from rayprobe.probes.ladder import Ladder
from rayprobe.probes.rungs import NETWORK_RUNG
from rayprobe.schema.records import InputRecord, OfARay, RayKey, Step, WitnessRecord
from rayprobe.schema.run import RunRecord
from rayprobe.store.entries import Arrays, Entry, of_kind
from rayprobe.store.folder import Store


@dataclass(frozen=True)
class ChunkPlace:
    """The number of a chunk's parts, and the steps that have one."""

    number: int
    steps: Sequence[Step]


@dataclass(frozen=True)
class RayArrays:
    """Those of a ray and of its input, by name. `points` holds the pictures at full size."""

    arrays: Arrays
    points: Arrays

    def ladder(self, taps: Sequence[str]) -> Ladder:
        arrays = self.arrays
        return Ladder(
            eps=arrays["eps"],
            classes=arrays["classes"],
            frozen=arrays["frozen"],
            moving=arrays["moving"],
            rungs=(*taps, NETWORK_RUNG),
            crossings=tuple((float(eps), int(k)) for eps, k in arrays.get("crossings", ())),
        )


class StoredArrays:
    """`places` gives the chunk of each sample."""

    def __init__(self, store: Store, record: RunRecord, places: Mapping[int, ChunkPlace]) -> None:
        self._store = store
        self._record = record
        self._places = places
        self._last_read: tuple[int, bool, list[Entry[Any]]] | None = None

    def of_ray(self, key: RayKey, *, with_points: bool = False) -> RayArrays:
        sample = key[0]
        found = RayArrays({}, {})
        for entry in self._entries(self._places[sample], with_points):
            record = entry.record
            is_its_input = isinstance(record, InputRecord) and record.sample == sample
            if is_its_input or (isinstance(record, OfARay) and record.key == key):
                found.arrays.update(entry.arrays)
                found.points.update(entry.points)
        return found

    def preview(self, sample: int) -> NDArray[Any] | None:
        """Of an input. Earlier formats kept none of one that no ray starts from."""
        for entry in of_kind(self._entries(self._places[sample], with_points=False), InputRecord):
            if entry.record.sample == sample and "x" in entry.arrays:
                return entry.arrays["x"][0]
        return None

    def points(self, samples: Iterable[int], name: str) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each sample with its `witness` or its `quantised` form, chunk by chunk."""
        by_chunk = sorted(samples, key=lambda sample: self._places[sample].number)
        for place, of_chunk in groupby(by_chunk, key=self._places.__getitem__):
            witnesses = of_kind(self._entries(place, with_points=True), WitnessRecord)
            closest = {entry.record.sample: entry for entry in witnesses}
            for sample in of_chunk:
                if sample not in closest or name not in closest[sample].points:
                    raise self._damaged("points")
                yield sample, closest[sample].points[name][0]

    def point(self, sample: int, name: str) -> NDArray[Any]:
        return dict(self.points([sample], name))[sample]

    def _entries(self, place: ChunkPlace, with_points: bool) -> list[Entry[Any]]:
        if self._last_read is not None and self._last_read[:2] == (place.number, with_points):
            return self._last_read[2]
        parts = self._store.parts(self._record)
        entries: list[Entry[Any]] = []
        for step in place.steps:
            part = parts.read(step, place.number, with_points=with_points)
            if part is None:
                raise self._damaged("ladders")
            entries += part.entries
        self._last_read = (place.number, with_points, entries)
        return entries

    def _damaged(self, what: str) -> RayprobeError:
        return RayprobeError(
            f"The {what} in {self._store.folder} have been removed or damaged. The same command "
            "restores them."
        )
