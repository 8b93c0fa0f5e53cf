"""What stands under a table: its inputs, those that were left out, and what found its flips."""

from rayprobe.common.wording import count, listed
from rayprobe.report.findings import margins
from rayprobe.report.subject import Reported
from rayprobe.results.doubts import searches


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
        text += f" The model or the attack failed on {failed:,}, which count as not robust."
    return text


def on_searches(run: Reported) -> str:
    """An attack is never credited with flips that something else found."""
    text = f"Flips were sought by {listed(searches(run.results))}."
    nearest = run.statistics.nearest
    if found_by_others := nearest.missed_by_attack - nearest.missed_by_all:
        text += (
            f" The attack {run.settings.attack} itself found none near "
            f"{count(found_by_others, 'input')} where the others did."
        )
    return text
