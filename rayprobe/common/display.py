"""Shows a result in a notebook, as a short table."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

_MOST_ROWS = 20


def as_html(columns: Any, notes: Iterable[str] = ()) -> str:
    """`columns` is a DataFrame, or maps each heading to a sequence or a tensor."""
    import pandas as pd  # A single question is answered without it.

    if isinstance(columns, Mapping):
        columns = {name: _as_list(values) for name, values in columns.items()}
    table = pd.DataFrame(columns).to_html(
        index=False, max_rows=_MOST_ROWS, border=0, float_format="{:.4g}".format, na_rep="–"
    )
    return table + "".join(f"<p><small>{escape(note)}</small></p>" for note in notes if note)


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)
