"""Decides which attack tries which budgets, given what a run has done already."""

import math
from collections.abc import Sequence

from rayprobe.plugging.choices import Choice
from rayprobe.plugging.traits import traits_of
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.run import PlannedAttack, Purpose, Round

# The audit takes the first inputs, and then so many times the root of their number. Survivors that
# it misses then make up less than the figure's own sampling error (the rule of three).
_ALL_AUDITED = 32
_AUDITED_PER_ROOT = 3


def next_round(plan: Plan, earlier: Sequence[Round], certifies: bool) -> Round:
    """What the plan asks for and the `earlier` rounds lack. It may be nothing."""
    done = [attack for one in earlier for attack in one.attacks]
    attacks = []
    for purpose, choices in plan.attacks_by_purpose.items():
        for choice in choices:
            own = [one for one in done if _is_the_same(one, choice, purpose)]
            if planned := _what_is_left(plan, choice, purpose, own):
                attacks.append(planned)
    return Round(
        attacks=attacks,
        seeks_labels=plan.has_curve and bool(attacks) and not done,
        certify_at=_budgets_to_certify(plan, earlier) if certifies else None,
    )


def _is_the_same(done: PlannedAttack, choice: Choice, purpose: Purpose) -> bool:
    """A companion that is asked for later has done its work. An audit saw only a sample."""
    is_audit = done.purpose is Purpose.AUDIT
    return done.attack == choice.label and is_audit == (purpose is Purpose.AUDIT)


def _what_is_left(
    plan: Plan, choice: Choice, purpose: Purpose, done: Sequence[PlannedAttack]
) -> PlannedAttack | None:
    traits = traits_of(choice)
    seeks_distance = plan.has_curve and (traits.minimises or not plan.budgets)
    if purpose is Purpose.AUDIT:
        seeks_distance = False
    tried = {eps for one in done for eps in one.budgets}
    budgets = [eps for eps in plan.budgets if eps not in tried]
    if done and not budgets:
        return None
    if done and seeks_distance and not traits.reads_budgets:
        return None  # It would find the same distances again.
    return PlannedAttack(
        attack=choice.label, purpose=purpose, budgets=budgets, seeks_distance=seeks_distance
    )


def _budgets_to_certify(plan: Plan, earlier: Sequence[Round]) -> list[float] | None:
    done = [one.certify_at for one in earlier if one.certify_at is not None]
    wanted = plan.budgets
    if plan.smoothing is not None and not plan.settings.at:
        wanted = []  # Its budgets are only for the table, and each input's radius is sought.
    budgets = [eps for eps in wanted if not any(eps in own for own in done)]
    if done and not budgets:
        return None
    return budgets


def audited_samples(samples: Sequence[int]) -> frozenset[int]:
    """Whether one is taken depends on its place alone, so a run that grows keeps its choice."""

    def wanted_of(count: int) -> int:
        return math.floor(_AUDITED_PER_ROOT * math.sqrt(count))

    return frozenset(
        sample
        for place, sample in enumerate(samples)
        if place < _ALL_AUDITED or wanted_of(place + 1) > wanted_of(place)
    )
