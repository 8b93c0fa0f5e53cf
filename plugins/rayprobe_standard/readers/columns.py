"""Decides which columns of a table are the label, the split and the features."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from rayprobe import RayprobeError
from rayprobe.zoo import folded
from rayprobe_standard.readers.classes import some

Name = str | int  # An option such as `label=3` arrives as a number.
Names = Name | tuple[Name, ...] | list[Name]

AUTO = "auto"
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
_DATE = re.compile(r"(.* )?(date|datetime|timestamp)|day")


@dataclass(frozen=True)
class Columns:
    """The positions in the header of the label, the split and the features."""

    label: int | None
    split: int | None
    features: list[int]


def key(header: Name) -> str:
    return folded(str(header)).replace(" ", "")


def is_identifier(header: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=I[Dd]$)|\.", " ", header)
    return bool(_IDENTIFIER.fullmatch(folded(words)))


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
    header: Sequence[str],
    label: Name | None,
    title: str,
    notes: list[str],
    taken: Collection[int] = (),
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
    if not found:
        notes.append(
            f"No column of {title} is taken as the label. Add :label=NAME to the path, or "
            ":label=none if it has none."
        )
    return found[0] if found else None


def assign(
    header: Sequence[str],
    not_numbers: Collection[int],
    label: Name | None,
    drop: Names,
    features: Names,
    title: str,
    notes: list[str],
    indexes: Collection[str] = (),
) -> Columns:
    """Decides which columns are the label, the split and the features.

    `indexes` names the columns that the file itself declares to be an index.
    """
    dropped, asked = (_positions(header, names, title) for names in (drop, features))
    label_at = label_column(header, label, title, notes, {*dropped, *asked})
    split_at = split_column(header)
    split_at = None if split_at in (*dropped, *asked, label_at) else split_at
    if label_at in asked:
        raise RayprobeError(f"Column {label!r} of {title} cannot be both the label and a feature.")
    if asked:
        return Columns(label_at, split_at, [i for i in asked if i not in dropped])
    rest = [i for i in range(len(header)) if i not in (label_at, split_at, *dropped)]
    ids = [i for i in rest if is_identifier(header[i]) or header[i] in indexes]
    text = [i for i in rest if i in not_numbers and i not in ids]
    if ids:
        names = some([repr(header[i]) if header[i] else f"nameless column {i + 1}" for i in ids])
        notes.append(
            f"These columns of {title} are taken to identify rows, and are not features: {names}. "
            "To choose the features, add :features=A,B,C to the path."
        )
    if text:
        names = quoted([header[i] for i in text])
        notes.append(
            f"These columns of {title} do not hold numbers, and are not features: {names}."
        )
    kept = sorted({*rest} - {*ids, *text})
    if dates := [header[i] for i in kept if _DATE.fullmatch(folded(header[i]))]:
        notes.append(
            f"These features of {title} may be dates that were saved as numbers: {quoted(dates)}. "
            f"To leave them out, add :drop={dates[0]} to the path."
        )
    if repeated := [name for name, n in Counter(header[i] for i in kept).items() if n > 1]:
        notes.append(f"Several features of {title} have the same name: {quoted(repeated)}.")
    return Columns(label_at, split_at, kept)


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
