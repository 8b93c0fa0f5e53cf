"""Small pieces of English."""

from collections.abc import Sequence


def count(n: int, noun: str) -> str:
    """A number with its noun, as in "1 ray" or "2,000 rays"."""
    if n == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{n:,} {noun}{ending}"


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"
