"""Decides whether runs can be compared, and what a reader must then allow for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rayprobe.common.errors import RayprobeError
from rayprobe.common.wording import listed
from rayprobe.results.doubts import doubts_about
from rayprobe.results.reading import Results
from rayprobe.schema.options import Difference, options_of
from rayprobe.schema.settings import BASELINE_ATTACK, Settings

_OF_PROBES = "Probes"


def refusal(reason: str) -> RayprobeError:
    return RayprobeError(f"These runs are not comparable: {reason}")


def has_results(run: Results) -> bool:
    """Whether some input has been through all that a comparison of margins needs."""
    if run.complete:
        return True
    if run.record.attack is None:
        return len(run.inputs) > 0
    return bool(run.inputs.is_attacked.any())


def about_waiting(names: Sequence[str]) -> str:
    return (
        f"{listed(names)} stopped before any input was done. The same `analyze` or `evaluate` "
        "command carries on."
    )


def values_of(runs: Iterable[Results], key: str) -> list[Any]:
    """The different values that the runs have for one setting."""
    values = []
    for run in runs:
        value = run.settings.by_key().get(key)
        if value not in values:
            values.append(value)
    return values


def in_words(values: Sequence[Any]) -> str:
    return " against ".join("none" if value is None else str(value) for value in values)


def caveats_about_options(runs: Sequence[Results]) -> list[str]:
    """What each option declares about runs that differ in it. Some differences are refused."""
    masks = values_of(runs, "mask")
    if len(masks) > 1 and None in masks:
        raise refusal(f"ε is not the same distance in them (mask: {in_words(masks)}).")

    caveats = []
    probes = values_of(runs, "probe")
    if len(probes) > 1 and None in probes:
        caveats.append("A run has no probes, so its depth is not shown.")
    if len({bool(run.exact_taps) for run in runs if run.record.probes is not None}) > 1:
        caveats.append("Only some runs read their last taps exactly, so depths differ in meaning.")
    for name, option in options_of(Settings).items():
        if not option.identifies or (option.panel == _OF_PROBES and None in probes):
            continue
        key = option.key or name
        # A folder of an earlier format may lack an option, which is then not known to differ.
        values = values_of([run for run in runs if key in run.settings.by_key()], key)
        if len(values) > 1:
            caveats += _about_difference(option.if_different, key, in_words(values))
    return list(dict.fromkeys(caveats))


def _about_difference(difference: Difference, name: str, values: str) -> list[str]:
    if difference.is_fatal:
        raise refusal(f"ε is not the same distance in them ({name}: {values}).")
    if difference.caveat is None:
        return []
    return [difference.caveat.format(name=name.replace("_", " "), values=values)]


def caveats_about_inputs(runs: Sequence[Results], shared: Sequence[pd.DataFrame]) -> list[str]:
    """`shared` holds each run's rows for the same samples. Different inputs are refused."""
    caveats = []
    if not _agree(shared, "input_hash"):
        if len(values_of(runs, "data")) > 1:
            raise refusal("the same sample is a different input in each. Use the same data.")
        caveats.append(
            "The files are the same, but the inputs differ, as when models crop or resize "
            "differently. A pixel is then not quite the same unit in each."
        )
    have_labels = all(inputs.label.notna().any() for inputs in shared)
    if have_labels and not _agree(shared, "label"):
        raise refusal("the same sample has different labels in them.")
    return caveats


def _agree(tables: Sequence[pd.DataFrame], column: str) -> bool:
    """Whether they are equal wherever all of them have a value, and that is somewhere."""
    side_by_side = pd.concat([table[column].reset_index(drop=True) for table in tables], axis=1)
    known = side_by_side.dropna()
    return len(known) > 0 and bool(known.eq(known.iloc[:, 0], axis=0).all(axis=None))


def common_attack(runs: Sequence[Results]) -> str | None:
    """The attack that all of them ran."""
    attacks = {run.settings.attack for run in runs}
    if None in attacks:
        return None
    if len(attacks) > 1:
        return BASELINE_ATTACK
    return attacks.pop()


def caveats_about_attacks(runs: Sequence[Results]) -> list[str]:
    attacks = {run.settings.attack for run in runs}
    if None in attacks:
        return ["A run did not search for the nearest boundary, so there is no anisotropy."]
    if len(attacks) > 1:
        return [
            "The attacks differ, so distances to the nearest boundary are DeepFool's, which all "
            "ran. A stronger attack finds shorter ones."
        ]
    return []


def caveats_about_corruptions(runs: Sequence[Results]) -> Iterator[str]:
    labels = [label for label in runs[0].curves if all(label in run.curves for run in runs)]
    if runs[0].curves and not labels:
        raise refusal("they share no corruption.")
    if any(len(run.curves) > len(labels) for run in runs):
        yield "Only the corruptions that all the runs have count."
    for label in labels:
        if len({tuple(run.curves[label].strengths) for run in runs}) > 1:
            yield f"The severities of {label} have other strengths in some runs."


def caveats_about_doubts(runs: Mapping[str, Results]) -> Iterator[str]:
    """One that holds for every run is said once."""
    texts = {name: [doubt.text for doubt in doubts_about(run)] for name, run in runs.items()}
    for text in dict.fromkeys(text for own in texts.values() for text in own):
        names = [name for name, own in texts.items() if text in own]
        yield text if len(names) == len(runs) else f"{listed(names)}: {text}"


def caveats_about_each(runs: Mapping[str, Results], directions: Sequence[str]) -> Iterator[str]:
    """`directions` are those that the runs share."""
    for name, run in runs.items():
        if extra := [direction for direction in run.directions if direction not in directions]:
            yield f"Only the shared directions count; {name} also has {', '.join(extra)}."
