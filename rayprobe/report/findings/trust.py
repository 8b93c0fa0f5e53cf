"""Findings about how far the figures can be trusted."""

from collections.abc import Iterator

import pandas as pd

from rayprobe.common.wording import count
from rayprobe.rays.effort import duration
from rayprobe.report.numbers import number
from rayprobe.report.subject import Reported
from rayprobe.results.intervals import median
from rayprobe.results.measures import measured
from rayprobe.schema.outcomes import Guarantee, Status

_MEANINGS = {
    Guarantee.PROVED: (
        "proved: no earlier flip exists along that one line, which says nothing of other directions"
    ),
    Guarantee.LOCATED: (
        "located: the flip is solved exactly, but an earlier one may have been missed"
    ),
    Guarantee.BRACKETED: (
        "bracketed: a flip that is reported is real, but an earlier one may have been missed"
    ),
}
_DIRECTIONS_PRICED = 2


def certificates(run: Reported) -> Iterator[str]:
    inputs = run.results.inputs
    radii = inputs.certified_radius[inputs.status.isna()].dropna()
    if not len(radii):
        return
    sentence = "Within a certified radius, no change in any direction flips the answer."
    if run.settings.smoothing is not None:
        sentence = (
            "The smoothed classifier gives the class that the model gives most often under noise. "
            "Within a certified radius, no change in any direction flips that answer."
        )
    if run.record.plan.seeks_radii:  # With budgets, most radii stop at one of them.
        sentence += f" The median radius is {number(median(radii))}."
    yield sentence


def upper_bound(run: Reported) -> Iterator[str]:
    if run.settings.smoothing is not None:
        if run.record.attack is not None:
            yield "An attack on it gives the upper end, where fresh draws confirm a flip."
        return
    if run.record.attack is None:
        yield "No attack was run, so other directions may flip the answer far sooner."
        return
    if run.record.attack.averaged_draws is not None:
        yield "A stronger attack could do more harm, so the robustness here is an upper bound."
        return
    sentence = "A search, called an attack, really found each flip. "
    if run.record.plan.certifies:
        sentence += "A stronger one could do more harm, but only where there is no certificate."
    else:
        sentence += (
            "A stronger one could find smaller changes, so the robustness here is an upper bound, "
            "not a certificate."
        )
    has_signs = any(doubt.kind in ("masking", "weak-attack") for doubt in run.doubts)
    if run.record.masking is not None and not has_signs:
        sentence += " There was no sign that the model's gradients misled it."
    yield sentence


def guarantees(run: Reported) -> Iterator[str]:
    rays = measured(run.results.rays)
    # A ray that never flips has no flip to locate. Only a proof says more of it.
    is_open = (rays.status == Status.CENSORED) & (rays.guarantee != Guarantee.PROVED)
    sentences = [*_counts_of_guarantees(run, rays[~is_open])]
    if is_open.any():
        sentences.append(
            f"No flip was seen on {count(int(is_open.sum()), 'ray')}, but a narrow one may have "
            "been missed."
        )
    if sentences:
        yield " ".join([*sentences, *_price_of_proofs(run, rays)])


def _counts_of_guarantees(run: Reported, rays: pd.DataFrame) -> Iterator[str]:
    for guarantee, meaning in _MEANINGS.items():
        n = int((rays.guarantee == guarantee).sum())
        if not n:
            continue
        if run.record.verdict.random:
            meaning = "bracketed in a single draw of a random model"
        if len(rays) == 1:
            yield f"The margin is {meaning}."
        elif n == len(rays) == 2:
            yield f"Both margins are {meaning}."
        elif n == len(rays):
            yield f"All {n:,} margins are {meaning}."
        else:
            yield f"{n:,} of {len(rays):,} margins are {meaning}."


def _price_of_proofs(run: Reported, rays: pd.DataFrame) -> Iterator[str]:
    work_of_a_pass = run.record.model.work
    passes = rays.proof_passes.dropna().groupby(rays.direction, sort=False).sum().to_dict()
    if not passes or work_of_a_pass is None or not run.record.verdict.piecewise_linear:
        return
    passes = {f"`{name}`": n for name, n in passes.items()}
    if len(passes) > _DIRECTIONS_PRICED:
        passes = {f"{len(passes)} directions": sum(passes.values())}
    prices = [f"{duration(n * work_of_a_pass)} for {name}" for name, n in passes.items()]
    yield (
        "A margin is proved when no earlier flip can exist: `--prove always` would take about "
        f"{' and '.join(prices)}, on two cores."
    )


def linearity(run: Reported) -> Iterator[str]:
    verdict = run.record.verdict
    if verdict.piecewise_linear:
        yield (
            "The model is verified piecewise linear: it is made of straight pieces, which allows "
            "exact margins and proofs."
        )
    elif verdict.provable:
        yield (
            "The model is not piecewise linear, but its curves can be bounded, which allows proofs."
        )
    else:
        yield "The model is not verified piecewise linear, so no margin can be proved."

    errors = run.record.jacobian_error
    if errors is not None and None not in (errors.finite_differences, errors.autograd):
        yield (
            f"Analytic Jacobian: relative error {errors.finite_differences:.0e} against finite "
            f"differences, {errors.autograd:.0e} against autograd."
        )
