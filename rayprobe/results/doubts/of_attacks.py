"""Doubts that the attacks found what there is to find."""

import math
from collections.abc import Iterator

import pandas as pd

from rayprobe.common.doubts import Doubt
from rayprobe.common.wording import count, listed
from rayprobe.results import robustness
from rayprobe.results.reading import Results
from rayprobe.schema.defaults import JUDGED_DRAWS
from rayprobe.schema.run import Purpose
from rayprobe.schema.settings import AUDITING_ATTACK

# A sign of masked gradients must show on this share of the inputs that were tried for it.
_TELLING_SHARE = 0.2
_TELLING_SHARE_OF_RANDOM_RAYS = 0.05
_LEAST_INPUTS_WITH_A_SIGN = 2
_CLEARLY_SHORTER = 0.9
_STANDARD_ERRORS = 3  # By which an audit must lower a random model's share of correct draws.


def randomness(results: Results) -> Iterator[Doubt]:
    if results.settings.smoothing is not None:
        return  # The model's own draws are just more noise to vote over.
    attack = results.record.attack
    if attack is not None and attack.averaged_draws is not None:
        yield Doubt(
            "random",
            f"This model is random. Attacks averaged its gradients over {attack.averaged_draws} "
            f"draws, and accuracy is the share of correct answers in {JUDGED_DRAWS} fresh draws "
            "for each input.",
            "An attacker who may ask many times, and needs one wrong answer, does better.",
            may_flatter=False,
        )
    elif results.record.verdict.random and results.curves:
        text = "This model is random, so each answer and each breaking point is a single draw."
        yield Doubt("random", text, may_flatter=False)
    elif results.record.verdict.random:
        yield Doubt(
            "single-draws",
            "This model is random, so its margins are single draws: another pass may not flip "
            "there.",
            "For its robust accuracy, use `evaluate`.",
        )


def masking(results: Results) -> Iterator[Doubt]:
    attack = results.record.attack
    if attack is None:
        return
    signs = _signs_in_the_gradients(results)
    of_random_rays = _sign_in_random_rays(results)
    if signs and attack.allows_for_masking and not of_random_rays and _is_flat(results):
        yield Doubt(
            "masking",
            f"The model's gradients are masked ({'; '.join(signs)}), so its survivors withstood "
            "only a search without gradients, which is weaker.",
            "Return the logits from before whatever flattens them. If that search is enough, say "
            "so with `--accept masking`.",
        )
    elif signs and attack.allows_for_masking and not of_random_rays:
        yield Doubt(
            "masking",
            f"The model's gradients are masked ({'; '.join(signs)}), so the attack also "
            "searched without them.",
            "An attack that is made for this model may still need smaller changes.",
            may_flatter=False,
        )
    elif signs or of_random_rays:
        remedy = "Use `--attack strong`, which allows for that."
        if attack.allows_for_masking:
            remedy = "It takes an attack that is made for this model."
        yield Doubt(
            "masking",
            "The model is probably less robust than these figures say: its gradients look masked, "
            f"so they mislead attacks ({'; '.join([*signs, *of_random_rays])}).",
            remedy,
        )


def _is_flat(results: Results) -> bool:
    """Whether no gradient can be had at all, not even through rounding."""
    found = results.record.masking
    return found is not None and _is_telling(found.flat, found.inputs, _TELLING_SHARE)


def _signs_in_the_gradients(results: Results) -> list[str]:
    found = results.record.masking
    if found is None:
        return []
    counts = {
        "the gradient is zero or missing": found.zero_gradient,
        "some of the gradient is NaN or infinite": found.not_finite,
        "restarts found a much nearer boundary": found.restarts,
        "moves that use no gradient did far better than it foretold": found.gradient_free,
    }
    return [
        f"{sign} on {shown:,} of {count(found.inputs, 'input')}"
        for sign, shown in counts.items()
        if _is_telling(shown, found.inputs, _TELLING_SHARE)
    ]


def _sign_in_random_rays(results: Results) -> list[str]:
    """A random ray should never beat every attack that ran."""
    rays = results.rays
    directions = [name for name, plan in results.plans.items() if plan.random]
    attacked = results.inputs[results.inputs.is_attacked & results.inputs.status.isna()]
    random = rays[rays.direction.isin(directions) & rays["sample"].isin(attacked["sample"])]
    random = random.dropna(subset="realised")
    by_attacks = pd.concat([random.attack_margin, random.deepfool_margin], axis=1).min(axis=1)
    beats_them = random.realised < _CLEARLY_SHORTER * by_attacks.fillna(math.inf)
    shown = random["sample"][beats_them].nunique()
    tried = random["sample"].nunique()
    if not _is_telling(shown, tried, _TELLING_SHARE_OF_RANDOM_RAYS):
        return []
    return [f"a random ray beat the attack on {shown:,} of {count(tried, 'input')}"]


def _is_telling(shown: int, tried: int, share: float) -> bool:
    return shown > 0 and shown >= min(_LEAST_INPUTS_WITH_A_SIGN, tried) and shown >= share * tried


def audit(results: Results) -> Iterator[Doubt]:
    """At the first budget where the survivors fall to `strong`, or were never put to it."""
    if AUDITING_ATTACK in results.attack_labels or not robustness.has_robust_accuracy(results):
        return
    audits = [one for one in results.record.plan.attacks if one.purpose is Purpose.AUDIT]
    counted = robustness.attacked_population(results).counted
    remedy = f"Add `--attack {AUDITING_ATTACK}`. A run in `--out` then does only the new work."
    for eps in filter(None, results.settings.at):
        stands = robustness.stands(counted, eps) > 0
        survivors = counted[stands & ~robustness.is_certified(counted, eps)]
        if not len(survivors):
            continue
        if not any(eps in one.budgets for one in audits):
            text = f"The inputs that count as robust at ε = {eps:.4g} were not audited."
            yield Doubt("unaudited", text, remedy)
            return
        if harm := _harm_done_by_the_audit(survivors[survivors.audit.notna()], eps):
            labels = listed(results.attack_labels)
            text = f"The figures are too high: at ε = {eps:.4g}, {harm} that withstood {labels}."
            yield Doubt("weak-attack", text, remedy)
            return


def _harm_done_by_the_audit(audited: pd.DataFrame, eps: float) -> str | None:
    after_audit = robustness.as_under(audited, audited.audit.tolist())
    was_tried = ~robustness.is_untried(after_audit, eps)
    before = robustness.stands(audited, eps)[was_tried].astype(float)
    after = robustness.stands(after_audit, eps)[was_tried].astype(float)
    # Each is a share of draws. For a model that is not random it is 0 or 1, and has no variance.
    variance = (before * (1 - before) + after * (1 - after)).sum() / JUDGED_DRAWS
    fallen = (before - after).sum()
    if fallen <= _STANDARD_ERRORS * math.sqrt(variance):
        return None
    sample = count(len(before), "input")
    return f"the attack {AUDITING_ATTACK} brought down {fallen:.3g} of a sample of {sample}"


def untried(results: Results) -> Iterator[Doubt]:
    """They count as not robust, so the figure is no longer an upper bound."""
    if not results.complete or not robustness.has_robust_accuracy(results):
        return
    counted = robustness.attacked_population(results).counted
    for label in results.attack_labels:
        alone = robustness.under_attack(counted, label)
        passed_over = [robustness.is_untried(alone, eps).sum() for eps in results.settings.at]
        if any(passed_over):
            inputs = count(int(max(passed_over)), "input")
            yield Doubt(
                "untried",
                f"The attack {label} had nothing to try on {inputs}, "
                "which its figures count as not robust.",
                "Add another attack.",
                may_flatter=False,
            )


def unsound_certificates(results: Results) -> Iterator[Doubt]:
    if results.settings.smoothing is not None:
        return  # Its α allows for that, and such an input abstains.
    if contradicted := int(results.inputs.is_contradicted.sum()):
        yield Doubt(
            "unsound",
            f"An attack flipped {count(contradicted, 'input')} within a certified radius, so no "
            "certificate of this run is to be trusted.",
            "This is a fault of rayprobe's. Please report it.",
        )
