"""The methods paragraph of a paper, from a run's record. It cites only what ran."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from rayprobe.common.references import Reference
from rayprobe.common.wording import count, listed
from rayprobe.report import notes
from rayprobe.report.attack_names import paper_names
from rayprobe.report.latex import escaped
from rayprobe.report.subject import Reported
from rayprobe.results.doubts import doubts_in_words
from rayprobe.schema.defaults import CHOOSING_DRAWS, JUDGED_DRAWS
from rayprobe.schema.run import Precision, Purpose

Part = str | Reference
"""Of the paragraph: some words, or a citation that follows them."""

_OF_ATTACKS = {
    "fgsm": "goodfellow2015explaining",
    "pgd": "madry2018towards",
    "deepfool": "moosavi2016deepfool",
    "ddn": "rony2019decoupling",
}
_OF_DIRECTIONS = {"mfgm": "gouda2026shape", **_OF_ATTACKS}
_OWN_ATTACKS = {
    "best": "rayprobe's search for the nearest boundary",
    "strong": "rayprobe's ensemble of targeted attacks",
    "transfer": "the adversarial examples of another model",
}


@cache
def _known() -> dict[str, Reference]:
    text = files("rayprobe.report").joinpath("references.bib").read_text(encoding="utf-8")
    references = [Reference(entry.strip()) for entry in text.split("\n\n")]
    return {reference.key: reference for reference in references}


def as_text(run: Reported) -> str:
    parts = _paragraph(run)
    return "".join(one if isinstance(one, str) else f" ({one.in_brief})" for one in parts)


def as_latex(run: Reported) -> str:
    parts = _paragraph(run)
    return "".join(
        escaped(one) if isinstance(one, str) else rf"~\cite{{{one.key}}}" for one in parts
    )


def bibtex(run: Reported) -> str:
    cited = {one.key: one.entry.strip() for one in _paragraph(run) if isinstance(one, Reference)}
    return "\n\n".join(cited.values())


def _paragraph(run: Reported) -> list[Part]:
    sections = (_subject, _corruptions, _threat, _attacks, _certificates, _rays, _closing)
    return [part for section in sections for part in section(run)]


def _cited(run: Reported, role: str, label: str, keys: dict[str, str]) -> Iterator[Reference]:
    """A plugin's own reference, or else ours for a built-in name."""
    own = run.record.references.get(f"{role} {label}")
    name = label.partition(":")[0]
    if own is not None:
        yield Reference(own)
    elif name in keys:
        yield _known()[keys[name]]


def _subject(run: Reported) -> Iterator[Part]:
    record = run.record
    analysed = len(run.results.inputs)
    yield f"We measured {record.model.name}"
    if "model" in record.references:
        yield Reference(record.references["model"])
    yield f" with rayprobe {record.versions['rayprobe']}"
    yield _known()["rayprobe"]
    selection = str(run.settings.by_key().get("samples"))
    if analysed == record.data.size:
        which = f"all {count(analysed, 'input')}"
    elif selection.startswith("at random"):
        which = f"{analysed:,} inputs, drawn {selection} among the {record.data.size:,}"
    else:
        which = f"{analysed:,} chosen inputs among the {record.data.size:,}"
    yield f", on {which} of {record.data.name or 'the data'}."


def _corruptions(run: Reported) -> Iterator[Part]:
    plans = list(run.results.curves.values())
    if not plans:
        return
    yield " Accuracy was measured at five severities of each corruption:"
    for place, plan in enumerate(plans):
        strengths = ", ".join(f"{strength:.3g}" for strength in plan.strengths)
        unit = f"{plan.unit}: " if plan.unit else ""
        both = ", the worse of both ways" if plan.both_ways else ""
        yield f"{';' if place else ''} {plan.corruption}"
        if plan.unit != "severity":
            yield f" ({unit}{strengths}{both})"
        yield from _cited(run, "corruption", plan.corruption, {})
    yield "."
    if benchmarks := sorted({plan.benchmark for plan in plans if plan.benchmark}):
        how = "read from" if plans[0].is_published else "generated after"
        yield f" The kinds were {how} {listed(benchmarks)}"
        yield _known()["hendrycks2019benchmarking"]
        yield "."
    if run.results.directions:
        yield " A breaking point is the least strength at which a class was seen to change."


def _threat(run: Reported) -> Iterator[Part]:
    if run.is_stress:
        return
    yield f" {notes.without_hashes(run.units.definition())}"
    if run.settings.at:
        yield f" The budgets were ε = {listed(list(map(run.units.budget, run.settings.at)))}."


def _attacks(run: Reported) -> Iterator[Part]:
    about = run.record.attack
    if about is None:
        return
    planned = run.record.plan.attacks
    labels = [*about.labels, *(one.attack for one in planned if one.purpose is Purpose.COMPANION)]
    names = paper_names(dict.fromkeys(labels))
    yield " Adversarial examples were sought by"
    for place, (label, name) in enumerate(names.items()):
        yield f"{';' if place else ''} {name}"
        yield from _cited(run, "attack", label, _OF_ATTACKS)
        yield from _about_attack(run, label)
    yield "."
    yield from _judging(run)
    if any(one.purpose is Purpose.AUDIT for one in planned):
        yield f" As a check, {_OWN_ATTACKS['strong']} tried a sample of the survivors."


def _about_attack(run: Reported, label: str) -> Iterator[Part]:
    assert run.record.attack is not None
    name = label.partition(":")[0]
    if name in _OWN_ATTACKS:
        yield f", {_OWN_ATTACKS[name]}"
    is_averaged = run.record.attack.averaged_draws or run.settings.smoothing
    if name == "strong" and is_averaged:
        return  # It then only descends, and reads none of its options.
    if name == "strong" and run.results.norm.limits_each_feature:
        yield ", and of random search where gradients fail"
        yield _known()["andriushchenko2020square"]
    if options := run.record.attack.options.get(label):
        settings = [f"{key.replace('_', ' ')} = {value:g}" for key, value in options.items()]
        yield f", with {listed(settings)}"


def _judging(run: Reported) -> Iterator[Part]:
    assert run.record.attack is not None
    draws = run.record.attack.averaged_draws
    if run.settings.smoothing is not None:
        yield " They attacked the mean softmax under noise"
        yield _known()["salman2019provably"]
        yield ", and a flip counted once a binomial test on fresh draws confirmed it."
    elif draws is not None:
        yield f" The model is random, so gradients were averaged over {draws} draws"
        yield _known()["athalye2018obfuscated"]
        yield f", and each point was judged on {JUDGED_DRAWS} fresh ones."
    else:
        yield " Each was confirmed by a fresh pass, and the worst case counted for each input."
    yield " Robust accuracy under attack is an upper bound."


def _certificates(run: Reported) -> Iterator[Part]:
    settings = run.settings
    work = run.record.plan.certify_work
    if settings.smoothing is not None:
        yield " Radii were certified by randomised smoothing"
        yield _known()["cohen2019certified"]
        yield (
            f": {CHOOSING_DRAWS} draws chose the class, and up to {settings.most_draws:,} fresh "
            "ones bounded its probability, in looks that shared α between them. "
            f"{notes.on_smoothing(run.results)}"
        )
    elif work is not None:
        yield " Radii were certified by linear bounds"
        yield _known()["zhang2018efficient"]
        if work:
            yield " with branch and bound"
            yield _known()["wang2021beta"]
        yield ", in float64. Certified accuracy is a lower bound."


def _rays(run: Reported) -> Iterator[Part]:
    plans = [plan for plan in run.results.plans.values() if not plan.through_witness]
    if plans and not run.is_stress:
        yield " Each input was followed to its first change of class along"
        for place, plan in enumerate(plans):
            yield f"{' and' if place else ''} {plan.direction}"
            yield from _cited(run, "direction", plan.direction, _OF_DIRECTIONS)
        yield "."
    probes = run.record.probes
    if probes is not None:
        yield f" Probes of the kind {run.settings.probe}"
        yield from _cited(run, "probe", str(run.settings.probe), {})
        yield f" were fitted at {count(len(probes.taps), 'layer')}"
        yield _known()["alain2016understanding"]
        yield f" on {probes.fitted_on:,} other inputs, and gave the prediction depth"
        yield _known()["baldock2021deep"]
        yield "."


def _closing(run: Reported) -> Iterator[Part]:
    record = run.record
    yield " Intervals of shares are exact 95% intervals"
    yield _known()["clopper1934use"]
    yield "."
    if doubts := doubts_in_words(run.results):
        yield f" {doubts}"
    if record.plan.search_precision is Precision.LOW:
        yield " Searches were aimed in bfloat16, and every figure was computed in full precision."
    yield (
        f" The seed was {run.settings.by_key().get('seed')}, with PyTorch "
        f"{record.versions['torch']} and Python {record.versions['python']} on {record.device}."
    )
