"""A row of `rays.csv`. Its fields are the columns, in their order."""

from dataclasses import dataclass, field, fields
from typing import Any

from rayprobe.schema.outcomes import Guarantee, Status

_PANDAS_TYPES: dict[Any, str] = {
    int: "int64",
    int | None: "Int64",
    float | None: "float64",
    float: "float64",
    bool: "bool",
    bool | None: "boolean",
}


@dataclass(kw_only=True)
class RayRow:
    """All that the records say about one ray and its input. `docs/run-format.md` explains each."""

    sample: int
    label: int | None
    prediction: int | None
    direction: str
    draw: int
    status: Status
    margin: float | None = None
    guarantee: Guarantee | None = None
    new_class: int | None = None
    crossings: int | None = None
    reenters: bool | None = None
    eps_max: float | None = None
    deepfool_margin: float | None = None
    isotropic_margin: float | None = None
    anisotropy: float | None = None
    clean_depth: int | None = None
    clean_locks: bool | None = None
    realised: float | None = None
    realised_max: float | None = None
    proved_to: float | None = None
    crossings_proved: bool | None = None
    reentry_eps: float | None = None
    attack_margin: float | None = None
    isotropic_from: str | None = None
    label_name: str | None = None
    prediction_name: str | None = None
    new_class_name: str | None = None
    path: str | None
    input_hash: str | None
    reason: str | None = None
    norm: str
    domain: str
    target: int | None
    fraction: float | None = None
    outside: float | None = None
    proof_passes: float | None = None
    witness_distance: float | None = None
    witness_class: int | None = None
    witness_outside: float | None = None
    quantised_distance: float | None = None
    attack_failed: bool | None = None
    forms_at: str | None = None
    forms_no_earlier: bool | None = None
    certified_radius: float | None = None
    anisotropy_at_most: float | None = None
    # Each of these two becomes a column for every tap.
    crossing: dict[str, float] = field(default_factory=dict)
    reads: dict[str, float] = field(default_factory=dict)

    def cells(self) -> dict[str, Any]:
        """By column. A status or a guarantee becomes plain text."""
        cells = dict(vars(self))
        cells["status"] = self.status.value
        cells["guarantee"] = self.guarantee and self.guarantee.value
        for name in _PER_TAP:
            for tap, value in cells.pop(name).items():
                cells[f"{name}_{tap}"] = value
        return cells


_PER_TAP = ("crossing", "reads")


def pandas_types(row_type: Any) -> dict[str, str]:
    """The type in pandas of each field of a dataclass."""
    return {column.name: _PANDAS_TYPES.get(column.type, "object") for column in fields(row_type)}


def column_types(taps: list[str]) -> dict[str, str]:
    """Each column's type in pandas, for a run with these taps."""
    types = pandas_types(RayRow)
    for name in _PER_TAP:
        del types[name]
        types |= {f"{name}_{tap}": "float64" for tap in taps}
    return types
