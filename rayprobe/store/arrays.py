"""What is known about one ray, and how a chunk of them is laid out as plain arrays."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from rayprobe.probes.ladder import Ladder

Arrays = dict[str, NDArray[Any]]

BULKY = "whole_"
"""Arrays whose names begin so lie in a file of their own, which is read only when needed."""

_OWNER = "_row"
_LARGEST_SIDE = 96
_MOST_VALUES = 1024


@dataclass
class Record:
    """A row of `rays.csv`, and the arrays behind it, each with any length along its first axis."""

    row: dict[str, Any]
    arrays: Arrays = field(default_factory=dict)

    def keep_ladder(self, ladder: Ladder) -> None:
        self.arrays |= {
            "eps": ladder.eps,
            "classes": ladder.classes.astype(np.int32),
            "frozen": ladder.frozen,
            "moving": ladder.moving,
            "crossings": np.array(ladder.crossings, np.float64).reshape(-1, 2),
        }

    def keep_preview(self, name: str, values: Tensor, whole: bool = False) -> None:
        """A large picture is averaged down.

        With `whole`, it is also kept at its own size, in 8 bits.
        """
        if not is_picture(values.shape):
            self.arrays[name] = values.flatten()[:_MOST_VALUES].float()[None].numpy()
            return
        step = math.ceil(max(values.shape[-2:]) / _LARGEST_SIDE)
        planes = functional.avg_pool2d(
            values.float().reshape(-1, *values.shape[-2:]), step, ceil_mode=True
        )
        preview = planes.reshape(*values.shape[:-2], *planes.shape[-2:])
        self.arrays[name] = preview.clamp(-6e4, 6e4).half()[None].numpy()
        if whole and step > 1:
            low = float(values.min())
            high = float(values.max())
            levels = (255 * (values - low) / ((high - low) or 1)).round().byte()
            self.arrays |= {
                f"{BULKY}{name}": levels[None].numpy(),
                f"{BULKY}{name}_range": np.array([[low, high]]),
            }

    def ladder(self, rungs: Sequence[str]) -> Ladder:
        eps, classes, frozen, moving = (
            self.arrays[n] for n in ("eps", "classes", "frozen", "moving")
        )
        crossings = tuple((float(at), int(k)) for at, k in self.arrays.get("crossings", ()))
        return Ladder(eps, classes, frozen, moving, tuple(rungs), crossings)


def is_picture(shape: Sequence[int]) -> bool:
    if len(shape) == 3:
        return shape[0] in (1, 3) and min(shape[1:]) > 1
    return len(shape) == 2 and min(shape) >= 16 and max(shape) <= 4 * min(shape)


def pack(records: Sequence[Record]) -> Arrays:
    """Each array is the records' own, end to end, beside one that says whose each entry is."""
    rows = json.dumps([record.row for record in records]).encode()
    arrays: Arrays = {"rows": np.frombuffer(rows, np.uint8)}
    for name in {name for record in records for name in record.arrays}:
        parts = {row: r.arrays[name] for row, r in enumerate(records) if name in r.arrays}
        arrays[name] = np.concatenate(list(parts.values()))
        owners = np.repeat(list(parts), [len(part) for part in parts.values()])
        arrays[name + _OWNER] = owners.astype(np.int32)
    return arrays


def rows_of(arrays: Mapping[str, NDArray[Any]]) -> list[dict[str, Any]]:
    return json.loads(arrays["rows"].tobytes())


def unpack(arrays: Mapping[str, NDArray[Any]], row: int) -> Record:
    names = [name for name in arrays if name + _OWNER in arrays]
    parts = {name: arrays[name][arrays[name + _OWNER] == row] for name in names}
    return Record(rows_of(arrays)[row], {name: part for name, part in parts.items() if len(part)})


def plain(value: Any) -> Any:
    """Strict JSON has no NaN, which becomes null, and no infinity, which becomes "inf"."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)
