"""Marks the names of attacks, directions and layers, which could pass for words or numbers."""

from collections.abc import Iterable

from rayprobe.common.wording import listed
from rayprobe.results.reading import Results


def marked(names: Iterable[str]) -> str:
    return listed([f"`{name}`" for name in names])


def with_searches_marked(note: str, runs: Iterable[Results]) -> str:
    """A table's note also goes into LaTeX, so it comes with plain names."""
    for results in runs:
        searches = [_search(results, one) for one in results.searches]
        note = note.replace(f"by {listed(results.searches)}.", f"by {listed(searches)}.")
        attacks = results.attack_labels
        note = note.replace(f"that {listed(attacks)} missed", f"that {marked(attacks)} missed")
    return note


def _search(results: Results, search: str) -> str:
    directions = [name for name, plan in results.plans.items() if not plan.through_witness]
    if search == f"rays along {listed(directions)}":
        return f"rays along {marked(directions)}"
    return f"the attack `{search}`"
