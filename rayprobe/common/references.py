"""A BibTeX entry, and how a sentence cites it."""

import re
from dataclasses import dataclass

from rayprobe.common.errors import RayprobeError

_KEY = re.compile(r"\s*@\w+\s*\{\s*([\w:./+-]+)\s*,")
_AUTHORS = re.compile(r'author\s*=\s*[{"](.*?)[}"]\s*(?:,\s*\w+\s*=|,?\s*\}\s*$)', re.DOTALL | re.I)
_YEAR = re.compile(r"year\s*=\s*\W?(\d{4})", re.IGNORECASE)


@dataclass(frozen=True)
class Reference:
    entry: str

    def __post_init__(self) -> None:
        if not isinstance(self.entry, str) or not _KEY.match(self.entry):
            raise RayprobeError(
                f"A citation is one BibTeX entry, such as @misc{{key, …}}, and not {self.entry!r}."
            )

    @property
    def key(self) -> str:
        return _KEY.findall(self.entry)[0]

    @property
    def in_brief(self) -> str:
        """Such as "Madry et al. 2018", or its key if it has no author or year."""
        authors = _AUTHORS.search(self.entry)
        year = _YEAR.search(self.entry)
        if authors is None or year is None:
            return self.key
        surnames = [_surname(name) for name in re.split(r"\s+and\s+", authors[1])]
        if len(surnames) > 2:
            return f"{surnames[0]} et al. {year[1]}"
        return f"{' and '.join(surnames)} {year[1]}"


def _surname(name: str) -> str:
    """A name that is all in braces is an organisation's."""
    name = name.strip()
    if "," in name:
        name = name.partition(",")[0]
    elif not name.startswith("{"):
        name = name.rpartition(" ")[2]
    return re.sub(r"\\\W|[{}]", "", name)
