"""What stands under a table: its inputs, those that were left out, and what found its flips."""

import re
from collections import defaultdict
from collections.abc import Mapping

from rayprobe.common.wording import count, listed
from rayprobe.report.findings import margins
from rayprobe.report.grids import Grid
from rayprobe.report.subject import Reported
from rayprobe.results.doubts import doubts_in_words
from rayprobe.results.reading import Results

_HASH = re.compile(r" \([0-9a-f]{8}\)")


def without_hashes(domain: str) -> str:
    return _HASH.sub("", domain)


def on_grid(grid: Grid, attack_names: Mapping[str, str] | None = None) -> list[str]:
    """What holds for all its runs is said once, and the rest under the names that it holds for."""
    places = defaultdict(list)
    norms = {run.units.symbol for _, run in grid.runs}
    for name, run in grid.runs:
        place = name if len(norms) == 1 else f"{name} in {run.units.symbol}"
        own = [on_smoothing(run.results), on_population(run), on_searches(run)]
        for note in (*own, doubts_in_words(run.results)):
            if note:
                places[_renamed(note, attack_names or {})].append(place)
    sentences = []
    for note, where in places.items():
        is_common = len(where) == len(grid.runs)
        sentences.append(note if is_common else f"{listed(list(dict.fromkeys(where)))}: {note}")
    if any(line.is_best_sigma for line in grid.lines):
        sentences.append("The best σ for each radius is chosen on these same inputs.")
    return sentences


def _renamed(text: str, names: Mapping[str, str]) -> str:
    if not names:
        return text
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)({longest_first})(?!\w)", lambda found: names[found[1]], text)


def on_robust_accuracy(run: Reported) -> str:
    return " ".join([on_smoothing(run.results), on_population(run), on_searches(run)]).strip()


def on_smoothing(results: Results) -> str:
    settings = results.settings
    if settings.smoothing is None:
        return ""
    abstentions = count(int(results.inputs.abstains.sum()), "input")
    return (
        f"These figures are of the classifier as smoothed by noise of σ = {settings.smoothing:g}, "
        "and not of the model itself. Each certificate is wrong with a probability of at most "
        f"α = {settings.alpha:g}. It abstains on {abstentions} that it would otherwise get right."
    )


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
    if not run.results.searches:
        return "No attack was run."
    text = f"Flips were sought by {listed(run.results.searches)}."
    nearest = run.statistics.nearest
    if found_by_others := nearest.missed_by_attack - nearest.missed_by_all:
        asked = listed(run.results.attack_labels)
        inputs = count(found_by_others, "input")
        text += f" Near {inputs}, the others found a flip that {asked} missed."
    return text
