"""The rays that users have added to a run's report, kept so that links to them stay good."""

from pydantic import ValidationError

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.results.reading import Results
from rayprobe.schema.base import Record
from rayprobe.schema.records import RayKey
from rayprobe.store.folder import Store

ADDED_RAYS = "added-rays.json"


class _Added(Record):
    """The newest ray is first. `id` is that of the run."""

    id: str
    rays: list[RayKey]


def read_added(store: Store, run_id: str) -> list[RayKey]:
    path = store.folder / ADDED_RAYS
    if not path.exists():
        return []
    try:
        stored = _Added.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        warn(f"{path} is damaged, so the rays that were added before are left out. Add them again.")
        return []
    return stored.rays if stored.id == run_id else []


def write_added(store: Store, run_id: str, rays: list[RayKey]) -> None:
    store.write(ADDED_RAYS, _Added(id=run_id, rays=rays).model_dump_json().encode())


def rows_to_show(results: Results, rays: list[RayKey]) -> list[int]:
    """A ray whose layers are being read again is passed over until they are."""
    rows = []
    for key in rays:
        try:
            rows.append(results.row_with_ladder(*key))
        except RayprobeError:
            continue
    return rows
