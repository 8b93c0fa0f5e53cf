"""What every stored record is, and how values become strict JSON."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Checked whenever it is made or read. A field that it does not declare is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True)

    def having(self, **fields: Any) -> Self:
        """A new record with these fields, and otherwise like this one. It is checked too."""
        return self.model_validate({**dict(self), **fields})


def plain(value: Any) -> Any:
    """Strict JSON has no NaN, which becomes null, and no infinity, which becomes "inf"."""
    if isinstance(value, Record):
        return plain(value.model_dump(by_alias=True))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return str(value)
