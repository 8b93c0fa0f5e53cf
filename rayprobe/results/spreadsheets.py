"""Writes tables as CSV files that are safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd
from pandas.api.types import is_object_dtype, is_string_dtype

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text_columns = {
        str(name): table[name].map(_as_text)
        for name in table
        if is_object_dtype(table[name]) or is_string_dtype(table[name])
    }
    content = table.assign(**text_columns).to_csv(index=False, lineterminator="\r\n")
    return content.encode(errors="backslashreplace")


def _as_text(cell: Any) -> Any:
    if isinstance(cell, str) and _FORMULA.match(cell):
        return f"'{cell}"
    return cell
