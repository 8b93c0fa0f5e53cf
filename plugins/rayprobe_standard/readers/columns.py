"""Decides which columns of a table are the label, the split and the features."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from rayprobe import Model, RayprobeError
from rayprobe.zoo import folded
from rayprobe_standard.readers.classes import some
from rayprobe_standard.readers.labels import could_be_labels, refuse_unrecognised
from rayprobe_standard.readers.numbers import is_missing, number
from rayprobe_standard.readers.reading import AUTO, Name, Names, Reading

Cells = Sequence[Sequence[str | None]]  # Some cells of each column.

CHOOSE = "To choose the features, add :features=A,B,C or :drop=A,B to the path."
LABEL_HEADERS = ("label", "labels", "class", "classname", "classid", "classindex", "target")
# A feature may have these names too, so they count only where no column has a better one.
WEAK_LABEL_HEADERS = ("finelabel", "category", "y")

# A name in lower case cannot be split before "id", or `lipid` and `humid` would identify rows.
_THINGS = (
    "account|applicant|application|case|client|cust|customer|emp|employee|image|item|loan|member|"
    "order|participant|passenger|patient|person|product|record|row|sample|session|student|subject|"
    "transaction|user"
)
_IDENTIFIER = re.compile(
    r"|#|unnamed: \d+|index|idx|row|level 0|index level \d+|uu?id|guid|(.* )?id"
    rf"|({_THINGS})id|(row|s|sl|sr|serial|roll|id) ?(no|nr|number)"
)
_DATE = re.compile(
    r"(.* )?(date|datetime|timestamp|\w*datum)( ?\d+)?|(date|fecha) .*|.+ed (at|on)"
    r"|day|week|month|dob|birthday|created|fecha"
)
# A spreadsheet counts days from 1900. These are the first days of 1920 and of 2100.
_FIRST_SERIAL = 7_306
_LAST_SERIAL = 73_051


@dataclass(frozen=True)
class Columns:
    """The positions in the header of the label, the split and the features."""

    label: int | None
    split: int | None
    features: dict[int, str]  # With the name of each, in the model's order.


def key(header: Name) -> str:
    return folded(str(header)).replace(" ", "")


def _words(header: str) -> str:
    """`order date`, for `OrderDate` and for `order.date`."""
    return folded(re.sub(r"(?<=[a-z])(?=I[Dd]$|Date|At$)|\.", " ", header))


def is_identifier(header: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(_words(header)))


def _is_serial_date(cells: Sequence[str | None]) -> bool:
    filled = [cell for cell in cells if cell and not is_missing(cell)]
    days = [number(cell.replace(",", "."), "point") or 0 for cell in filled]
    return bool(days) and all(_FIRST_SERIAL <= day < _LAST_SERIAL for day in days)


def position(header: Sequence[str], name: Name, title: str) -> int:
    found = [i for i, cell in enumerate(header) if cell == str(name)]
    found = found or [i for i, cell in enumerate(header) if key(cell) == key(name)]
    if len(found) > 1:
        raise RayprobeError(f"{title} has {len(found)} columns called {name!r}. Rename them.")
    if not found:
        nearest = "".join(f" Did you mean {n!r}?" for n in get_close_matches(str(name), header, 1))
        raise RayprobeError(
            f"{title} has no column {name!r}.{nearest} Its columns are {quoted(header, 12)}."
        )
    return found[0]


def quoted(names: Sequence[str], most: int = 5) -> str:
    return some([repr(name) for name in names], most)


def split_column(header: Sequence[str]) -> int | None:
    return next((i for i, cell in enumerate(header) if key(cell) == "split"), None)


def label_column(
    header: Sequence[str], label: Name | None, title: str, taken: Collection[int] = ()
) -> int | None:
    if label != AUTO:
        return None if label is None else position(header, label, title)
    keys = {i: key(cell) for i, cell in enumerate(header) if i not in taken}
    found = [i for i in keys if keys[i] in LABEL_HEADERS]
    if len(found) > 1:
        raise RayprobeError(
            f"Several columns of {title} could be the label: {quoted([header[i] for i in found])}. "
            "Add :label=NAME,drop=OTHER to the path."
        )
    weak = [name for name in WEAK_LABEL_HEADERS if name != "y" or "x" not in keys.values()]
    found = found or [i for name in weak for i in keys if keys[i] == name]
    return found[0] if found else None


def require_no_labels(
    header: Sequence[str], cells: Cells, taken: Collection[int | None], model: Model, title: str
) -> None:
    """Refuses a table whose labels are not recognised, if a column not `taken` could hold them."""
    candidates = []
    for i, name in enumerate(header):
        is_free = i not in taken and key(name) != "split" and not is_identifier(name)
        if is_free and could_be_labels(cells[i], model):
            candidates.append(name)
    refuse_unrecognised(candidates, title)


def assign(
    header: Sequence[str],
    cells: Cells,
    not_numbers: Collection[int],
    model: Model,
    title: str,
    reading: Reading,
    indexes: Collection[str] = (),
) -> Columns:
    """Decides which columns are the label, the split and the features.

    `indexes` names the columns that the file itself declares to be an index.
    """
    dropped = _positions(header, reading.drop, title)
    asked = {i: header[i] for i in _positions(header, reading.features, title)}
    asked = asked or _models_columns(header, model, title)
    label_at = label_column(header, reading.label, title, {*dropped, *asked})
    split_at = split_column(header)
    split_at = None if split_at in (*dropped, *asked, label_at) else split_at
    if label_at is not None and label_at in asked:
        raise RayprobeError(f"{header[label_at]!r} in {title} cannot be both label and feature.")
    rest = [i for i in range(len(header)) if i not in (label_at, split_at, *dropped)]
    ids = [i for i in rest if is_identifier(header[i]) or header[i] in indexes]
    dated = [i for i in rest if _DATE.fullmatch(_words(header[i]))]
    serials = [i for i in dated if i not in not_numbers and _is_serial_date(cells[i])]
    if asked:
        features = {i: name for i, name in asked.items() if i not in dropped}
    else:
        text = [i for i in rest if i in not_numbers and i not in ids]
        left_out = {*ids, *text, *serials}
        features = {i: header[i] for i in rest if i not in left_out}
        uses = Counter(features.values())
        for fact, positions in (
            ("are taken to identify rows, and are not features", ids),
            ("do not hold numbers, and are not features", text),
            ("hold serial dates, and are not features unless :features= names them", serials),
            ("may be dates, but are features", [i for i in dated if i in features]),
            ("have the same name", [i for i in features if uses[header[i]] > 1]),
        ):
            if names := [header[i] or f"column {i + 1}" for i in positions]:
                reading.note(f"These columns of {title} {fact}: {quoted(names)}.")
    if label_at is None and reading.label == AUTO:
        # A column that the model is known to take is not its label.
        are_needed = asked or len(features) == math.prod(model.input_shape or [0])
        taken = {*dropped, *ids, *serials, *(features if are_needed else ())}
        require_no_labels(header, cells, taken, model, title)
    return Columns(label_at, split_at, features)


def _models_columns(header: Sequence[str], model: Model, title: str) -> dict[int, str]:
    keys = {key(cell) for cell in header}
    names = model.feature_names or ()
    if missing := [name for name in names if key(name) not in keys]:
        raise RayprobeError(
            f"{title} lacks columns that the model takes: {quoted(missing, 12)}. It has "
            f"{quoted(header, 12)}."
        )
    return {position(header, name, title): name for name in names}


def listed(names: Names) -> list[Name]:
    """The column names that an option gives, as a list.

    `a,b` and `(a,b)` are not Python literals, so they arrive as text.
    """
    if not isinstance(names, str):
        return list(names) if isinstance(names, tuple | list) else [names]
    inner = names[1:-1] if names[:1] + names[-1:] in ("()", "[]") else names
    return [name.strip() for name in inner.split(",") if name.strip()]


def _positions(header: Sequence[str], names: Names, title: str) -> list[int]:
    chosen = [names] if isinstance(names, str) and names in header else listed(names)
    return [position(header, name, title) for name in chosen]
