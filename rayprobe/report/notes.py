"""What stands under a table: its inputs, those that were left out, and what found its flips."""

import re
from collections import defaultdict

from rayprobe.common.wording import count, listed
from rayprobe.report.findings import margins
from rayprobe.report.grids import Grid
from rayprobe.report.subject import Reported
from rayprobe.results.doubts import doubts_in_words

_HASH = re.compile(r" \([0-9a-f]{8}\)")


def without_hashes(domain: str) -> str:
    return _HASH.sub("", domain)


def on_grid(grid: Grid) -> list[str]:
    """What holds for all its runs is said once, and the rest under the names that it holds for."""
    places = defaultdict(list)
    norms = {run.units.symbol for _, run in grid.runs}
    for name, run in grid.runs:
        place = name if len(norms) == 1 else f"{name} in {run.units.symbol}"
        for note in (on_population(run), on_searches(run), doubts_in_words(run.results)):
            if note:
                places[note].append(place)
    sentences = []
    for note, where in places.items():
        is_common = len(where) == len(grid.runs)
        sentences.append(note if is_common else f"{listed(list(dict.fromkeys(where)))}: {note}")
    return sentences


def on_robust_accuracy(run: Reported) -> str:
    return " ".join([on_population(run), on_searches(run)])


def on_directions(run: Reported) -> str:
    inputs = count(len(run.results.inputs), "input")
    sentences = [f"Rays start from {inputs}.", *margins.left_out(run)]
    if run.statistics.nearest.n:
        sentences.append(on_searches(run))
    return " ".join(sentences)


def on_population(run: Reported) -> str:
    population = run.population
    reasons = [f"{len(inputs):,} {reason}" for reason, inputs in population.left_out.items()]
    text = f"Of {count(len(population.counted) + population.number_left_out, 'input')}, "
    if reasons:
        text += f"these are left out: {listed(reasons)}."
    else:
        text += "none is left out."
    if failed := int(population.counted.failed.sum()):
        text += f" The model or the attack failed on {failed:,}, which count as not robust"
        text += " unless they are certified." if run.record.plan.certifies else "."
    return text


def on_searches(run: Reported) -> str:
    """An attack is never credited with flips that something else found."""
    text = f"Flips were sought by {listed(run.results.searches)}."
    nearest = run.statistics.nearest
    if found_by_others := nearest.missed_by_attack - nearest.missed_by_all:
        text += (
            f" {_attacks_themselves(run)} found none near "
            f"{count(found_by_others, 'input')} where the others did."
        )
    return text


def _attacks_themselves(run: Reported) -> str:
    labels = run.results.attack_labels
    if len(labels) == 1:
        return f"The attack {labels[0]} itself"
    return f"The attacks {listed(labels)} themselves"
