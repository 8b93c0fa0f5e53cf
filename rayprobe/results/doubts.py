"""What goes with every figure of a run: what produced it, and what puts it in doubt."""

import math
from dataclasses import dataclass

import pandas as pd

from rayprobe.common.wording import count, listed
from rayprobe.results.reading import Results
from rayprobe.schema.defaults import JUDGED_DRAWS
from rayprobe.schema.records import Stage
from rayprobe.schema.settings import BASELINE_ATTACK

NO_TABLE_IF_RANDOM = (
    "The model is random, so a lucky draw would count as a flip, and its robust accuracy would be "
    "too low. Use `evaluate`, which judges it on fresh draws."
)
NO_LABELS = "The inputs have no labels, so the model's own class counts as correct."

# A sign of masked gradients must show on this share of the inputs that were tried for it.
_TELLING_SHARE = 0.2
_TELLING_SHARE_OF_RANDOM_RAYS = 0.05
_LEAST_INPUTS_WITH_A_SIGN = 2
_CLEARLY_SHORTER = 0.9

_WHAT_A_STAGE_GIVES = {
    Stage.MARGINS: "have their margins",
    Stage.ATTACKS: "have been attacked",
    Stage.LAYERS: "have been read layer by layer",
    Stage.CERTIFICATES: "have been tried for a certificate",
}


@dataclass(frozen=True)
class Doubt:
    """Something that changes the reading of every figure.

    Attributes:
        remedy: What the user can do about it. It is said in the summary, and not in each table.
        is_unresolved: Whether the figures may flatter the model, so that they pass no check.
    """

    text: str
    remedy: str = ""
    is_unresolved: bool = False


def doubts_about(results: Results) -> list[Doubt]:
    doubts = doubts_about_the_model(results)
    if unfinished := _unfinished(results):
        doubts.append(unfinished)
    return doubts


def doubts_about_the_model(results: Results) -> list[Doubt]:
    """Those that finishing the run would not lift."""
    declared = [Doubt(text) for text in results.record.model.doubts]
    found = [masking_doubt(results), _randomness(results)]
    return [*declared, *filter(None, found)]


def doubts_in_words(results: Results) -> str:
    """For a table that travels alone. Having no labels is no alarm, but it must be said there."""
    sentences = [doubt.text for doubt in doubts_about(results)]
    if lacks_labels(results):
        sentences.append(NO_LABELS)
    return " ".join(sentences)


def lacks_labels(results: Results) -> bool:
    return len(results.inputs) > 0 and not results.has_labels


def searches(results: Results) -> list[str]:
    """Everything whose flips count towards the nearest boundary, the run's attacks first."""
    found = []
    attack = results.record.attack
    if attack is not None:
        found += attack.labels
        if results.settings.curve and BASELINE_ATTACK not in attack.with_included:
            found.append(BASELINE_ATTACK)
    directions = [name for name, plan in results.plans.items() if not plan.through_witness]
    if directions:
        found.append(f"rays along {listed(directions)}")
    return found


def masking_doubt(results: Results) -> Doubt | None:
    attack = results.record.attack
    if attack is None:
        return None
    signs = _signs_in_the_gradients(results)
    of_random_rays = _sign_in_random_rays(results)
    if signs and attack.allows_for_masking and not of_random_rays:
        return Doubt(
            f"The model's gradients are masked ({'; '.join(signs)}), so the attack also "
            "searched without them.",
            remedy="An attack that is made for this model may still need smaller changes.",
        )
    signs += of_random_rays
    if not signs:
        return None
    remedy = "Use `--attack strong`, which allows for that."
    if attack.allows_for_masking:
        remedy = "It takes an attack that is made for this model."
    return Doubt(
        "The model is probably less robust than these figures say: its gradients look masked, so "
        f"they mislead attacks ({'; '.join(signs)}).",
        remedy,
        is_unresolved=True,
    )


def _signs_in_the_gradients(results: Results) -> list[str]:
    masking = results.record.masking
    if masking is None:
        return []
    counts = {
        "the gradient is zero or missing": masking.zero_gradient,
        "restarts found a much nearer boundary": masking.restarts,
        "moves that use no gradient did far better than it foretold": masking.gradient_free,
    }
    return [
        f"{sign} on {shown:,} of {count(masking.inputs, 'input')}"
        for sign, shown in counts.items()
        if _is_telling(shown, masking.inputs, _TELLING_SHARE)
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


def _randomness(results: Results) -> Doubt | None:
    if not results.record.verdict.random:
        return None
    attack = results.record.attack
    if attack is not None and attack.averaged_draws is not None:
        return Doubt(
            f"This model is random. Attacks averaged its gradients over {attack.averaged_draws} "
            f"draws, and accuracy is the share of correct answers in {JUDGED_DRAWS} fresh draws "
            "for each input.",
            remedy="An attacker who may ask many times, and needs one wrong answer, does better.",
        )
    return Doubt(
        "This model is random, so its margins are single draws: another pass may not flip there.",
        remedy="For its robust accuracy, use `evaluate`.",
        is_unresolved=True,
    )


def _unfinished(results: Results) -> Doubt | None:
    if results.stopped:
        return Doubt(
            "This run is partial: its proofs were stopped.", "The same command takes them up again."
        )
    if results.complete:
        return None
    progress = [
        f"{results.inputs_done[stage]:,} {what}"
        for stage, what in _WHAT_A_STAGE_GIVES.items()
        if _has_work(results, stage)
    ]
    text = f"This run is partial. Of its {count(results.record.plan.samples, 'input')}, "
    text += f"{listed(progress)}."
    if results.record.written_as is not None:
        return Doubt(f"{text} They are not a random share of the data.", is_unresolved=True)
    return Doubt(text, "They were taken in random order, and the same command carries on.")


def _has_work(results: Results, stage: Stage) -> bool:
    if stage is Stage.ATTACKS:
        return results.record.attack is not None
    if stage is Stage.CERTIFICATES:
        return results.record.plan.certifies
    return bool(results.directions)
