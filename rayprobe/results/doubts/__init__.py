"""Gathers all that puts a run's figures in doubt. Tables, pages and the gate read only this list.

A doubt comes in one of three ways:

- A model or a reader declares it, in `Model.doubts` or `Data.doubts`.
- The engine meets it while it works, and calls `raise_doubt`.
- It follows from the evidence. Then it is a function in `_FINDERS`, and holds for old runs too.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from rayprobe.common.doubts import Doubt
from rayprobe.results.doubts import of_attacks, of_corruptions, of_inputs, of_progress, of_smoothing
from rayprobe.results.reading import Results

NEVER_ACCEPTED = ("partial", "weak-attack", "unaudited", "device", "unsound", "single-draws")
"""The kinds of doubt that no word of the user's can settle."""

_FINDERS: list[Callable[[Results], Iterable[Doubt]]] = [
    of_smoothing.collapse,
    of_progress.partial,
    of_attacks.unsound_certificates,
    of_attacks.randomness,
    of_attacks.masking,
    of_attacks.audit,
    of_attacks.untried,
    of_inputs.low_accuracy,
    of_inputs.one_class,
    of_inputs.left_out,
    of_inputs.no_labels,
    of_corruptions.missing_files,
    of_corruptions.failures,
    of_corruptions.benchmark,
    of_corruptions.declared,
    of_progress.earlier_release,
]
_GATHERED: WeakKeyDictionary[Results, list[Doubt]] = WeakKeyDictionary()  # Every table asks.


def doubts_about(results: Results) -> list[Doubt]:
    """Those that may flatter the model come first."""
    if results not in _GATHERED:
        _GATHERED[results] = _gathered(results)
    return list(_GATHERED[results])


def _gathered(results: Results) -> list[Doubt]:
    record = results.record
    doubts = [*record.model.doubts, *record.data.doubts, *record.doubts, *results.raised]
    for finder in _FINDERS:
        doubts += finder(results)
    doubts = [_settled(doubt, record.accepted) for doubt in dict.fromkeys(doubts)]
    return sorted(doubts, key=lambda doubt: not doubt.may_flatter)


def _settled(doubt: Doubt, accepted: list[str]) -> Doubt:
    if doubt.kind not in accepted:
        return doubt
    return replace(doubt, remedy="The user has accepted this.", may_flatter=False)


def doubts_in_words(results: Results) -> str:
    """For a table that travels alone."""
    return " ".join(doubt.text for doubt in doubts_about(results))
