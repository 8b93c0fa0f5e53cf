"""Turns the evidence about an input into its row, and into a row for each of its rays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rayprobe.results.evidence import Evidence, NearestBoundary
from rayprobe.schema.outcomes import MEASURED, Status
from rayprobe.schema.records import AttackRecord, DrawsRecord, LadderRecord, RayRecord, Stage
from rayprobe.schema.rows import RayRow
from rayprobe.schema.run import DirectionPlan, RunRecord

_CLEARLY_NEARER = 0.99  # A witness lies within a few tolerances of its flip.


@dataclass(frozen=True)
class AttackOutcome:
    """What some attacks did to an input. `InputRow` has these fields for all of a run's."""

    failed: bool
    flips_at: float
    tried_at: frozenset[float]
    has_distance: bool
    shares: dict[float, float] | None


@dataclass(frozen=True, kw_only=True)
class InputRow:
    """What statistics need to know of one input. Names that `rays.csv` has mean the same here.

    Attributes:
        status: Why no ray starts from it, if none does.
        is_usable: Whether it could be read, and is finite.
        is_attacked: Whether it has been through the stage of attacks.
        correct: Whether the model gives it its label, or without one any class.
        abstains: Whether a smoothed classifier is unsure of that class. It is then not correct.
        failed: Whether the model or the search failed on it, so that it is not known to be robust.
        flips_at: The nearest known flip: 0 if it is wrong already, and `inf` if none was found.
        tried_at: The budgets at which an attack tried it.
        has_distance: Whether its nearest flip was sought, so that it was tried at every budget.
        shares: For a random model, by budget, the share of fresh draws in which it stays correct.
        by_attack: Those five again, for each attack alone with those that it includes.
        audit: The same for the audit, if that tried it.
        is_certifying: Whether its run seeks certificates.
        certified_radius: `None` until it has been through that stage.
        is_contradicted: Whether a flip lies within its certificate, which then counts for nothing.
        signed_margin: To the nearest boundary, or if it is wrong, minus the distance to its label.
        reason: The first error that it met.
    """

    sample: int
    label: int | None
    prediction: int | None
    plain_prediction: int | None
    own_class: int | None
    target: int | None
    path: str | None
    input_hash: str | None
    status: str | None
    is_usable: bool
    is_attacked: bool
    correct: bool
    abstains: bool
    failed: bool
    flips_at: float
    tried_at: frozenset[float]
    has_distance: bool
    shares: dict[float, float] | None
    by_attack: dict[str, AttackOutcome]
    audit: AttackOutcome | None
    reason: str | None
    deepfool_margin: float | None
    attack_margin: float | None
    isotropic_margin: float | None
    isotropic_from: str | None
    witness_distance: float | None
    witness_outside: float | None
    quantised_distance: float | None
    clean_depth: int | None
    is_certifying: bool
    certified_radius: float | None
    is_contradicted: bool
    logit_gap: float | None
    signed_margin: float | None


def input_row(evidence: Evidence, nearest: NearestBoundary, run: RunRecord) -> InputRow:
    record = evidence.input
    witness = evidence.witness
    errors = [record.error, *(one.error for one in (*evidence.attacks, *evidence.severities))]
    outcome = _outcome(evidence, evidence.tries)
    audits = [attack for attack in evidence.attacks if attack.is_audit]
    is_right = record.prediction is not None and not record.is_wrong
    abstains = is_right and run.settings.smoothing is not None and evidence.certified_radius == 0
    return InputRow(
        sample=record.sample,
        label=record.label,
        prediction=record.prediction,
        plain_prediction=record.plain_prediction,
        own_class=record.own_class,
        target=record.target,
        path=record.path,
        input_hash=record.input_hash,
        status=None if record.status is None else record.status.value,
        is_usable=record.is_usable,
        is_attacked=Stage.ATTACKS in evidence.stages,
        correct=is_right and not abstains,
        abstains=abstains,
        failed=_has_failed(evidence, run),
        flips_at=_flips_at(evidence, nearest),
        tried_at=outcome.tried_at,
        has_distance=outcome.has_distance or (bool(evidence.rays) and not run.plan.curves),
        shares=outcome.shares,
        by_attack=_by_attack(evidence, run),
        audit=_outcome(evidence, audits) if audits else None,
        reason=next(filter(None, errors), None),
        deepfool_margin=nearest.by_baseline,
        attack_margin=nearest.by_attack,
        isotropic_margin=nearest.distance,
        isotropic_from=nearest.source,
        witness_distance=None if witness is None else witness.distance,
        witness_outside=None if witness is None else witness.outside,
        quantised_distance=None if witness is None else witness.quantised_distance,
        clean_depth=None if evidence.depth is None else evidence.depth.depth,
        is_certifying=run.plan.certifies,
        certified_radius=evidence.certified_radius,
        is_contradicted=evidence.is_contradicted,
        logit_gap=record.logit_gap,
        signed_margin=_signed_margin(evidence, nearest),
    )


def _signed_margin(evidence: Evidence, nearest: NearestBoundary) -> float | None:
    if evidence.to_label is not None:
        return -evidence.to_label.distance
    if evidence.input.status is Status.TIE:
        return 0.0
    return nearest.distance


def _by_attack(evidence: Evidence, run: RunRecord) -> dict[str, AttackOutcome]:
    if run.attack is None:
        return {}
    outcomes = {}
    for label, included in run.attack.includes.items():
        own = [attack for attack in evidence.tries if attack.attack in (label, *included)]
        outcomes[label] = _outcome(evidence, own)
    return outcomes


def _outcome(evidence: Evidence, tries: list[AttackRecord]) -> AttackOutcome:
    record = evidence.input
    distances = [attack.distance for attack in tries if attack.distance is not None]
    if record.is_wrong or record.status is Status.TIE:
        distances = [0.0]
    model_failed = record.prediction is None and record.is_usable
    return AttackOutcome(
        failed=model_failed or any(attack.failed for attack in tries),
        flips_at=min(distances, default=math.inf),
        tried_at=frozenset(eps for attack in tries for eps in attack.budgets),
        has_distance=any(attack.seeks_distance for attack in tries),
        shares=_worst_shares(evidence.draws, tries),
    )


def _worst_shares(draws: list[DrawsRecord], tries: list[AttackRecord]) -> dict[float, float] | None:
    """At each budget, of the point that did worst in the trial. The input itself is a candidate."""
    if not draws:
        return None
    unchanged = [one for one in draws if one.attack is None]
    names = {(attack.attack, attack.is_audit) for attack in tries}
    attacked = [one for one in draws if (one.attack, one.is_audit) in names]
    shares = {}
    for eps in {0.0, *(one.eps for one in attacked)}:
        candidates = [one for one in (*attacked, *unchanged) if one.eps in (0, eps)]
        if candidates:
            worst = min(candidates, key=lambda one: one.correct_in_trial)
            shares[eps] = worst.correct / worst.draws
    return shares


def _has_failed(evidence: Evidence, run: RunRecord) -> bool:
    if evidence.input.prediction is None:
        return evidence.input.is_usable
    if run.attack is not None:
        return any(attack.failed for attack in evidence.tries)
    if evidence.input.status is not None:
        return False
    return bool(evidence.rays) and all(ray.margin is None for ray in evidence.rays.values())


def _flips_at(evidence: Evidence, nearest: NearestBoundary) -> float:
    statuses = [evidence.input.status, *(ray.status for ray in evidence.rays.values())]
    if evidence.input.is_wrong or Status.TIE in statuses:
        return 0.0
    known = [ray.realised for ray in evidence.rays.values()] + [nearest.distance]
    least = min((one for one in known if one is not None and one >= 0), default=math.inf)
    # The witness decides, so that each input that falls has its point. But a flip that is clearly
    # nearer counts even if no point could be stored for it.
    if evidence.witness is not None and least > _CLEARLY_NEARER * evidence.witness.distance:
        return evidence.witness.distance
    return least


def ray_rows(
    evidence: Evidence, nearest: NearestBoundary, run: RunRecord, domain: str
) -> Iterator[RayRow]:
    """By direction and draw. A direction has rows once its stage is done, for all inputs alike."""
    for plan in run.plan.directions:
        stage = Stage.WITNESS_RAYS if plan.through_witness else Stage.MARGINS
        if stage not in evidence.stages:
            continue
        for draw in range(plan.draws):
            key = (evidence.input.sample, plan.direction, draw)
            ray = evidence.rays.get(key) or _in_place_of_a_ray(evidence, plan, draw)
            row = _row_of(ray, evidence, run, domain)
            _add_nearest_boundary(row, evidence, nearest)
            _add_layers(row, evidence, evidence.ladders.get(key))
            if row.status in MEASURED and plan.path and ray.margin is not None and ray.eps_max:
                row.fraction = ray.margin / ray.eps_max
            yield row


def _in_place_of_a_ray(evidence: Evidence, plan: DirectionPlan, draw: int) -> RayRecord:
    """An input that no ray starts from gives its own status to each of its rows."""
    record = evidence.input
    assert record.status is not None
    margin = 0.0 if record.status in (Status.TIE, Status.AT_TARGET) else None
    return RayRecord(
        sample=record.sample,
        direction=plan.direction,
        draw=draw,
        status=record.status,
        error=record.error,
        eps_max=plan.eps_max,
        margin=margin,
        realised=margin,
        guarantee=record.guarantee,
    )


def _row_of(ray: RayRecord, evidence: Evidence, run: RunRecord, domain: str) -> RayRow:
    def name_of(k: int | None) -> str | None:
        names = run.model.class_names
        return None if k is None or not names else names[k]

    record = evidence.input
    return RayRow(
        sample=record.sample,
        label=record.label,
        label_name=name_of(record.label),
        prediction=record.prediction,
        prediction_name=name_of(record.prediction),
        path=record.path,
        input_hash=record.input_hash,
        norm=run.settings.norm,
        domain=domain,
        target=record.target,
        direction=ray.direction,
        draw=ray.draw,
        status=ray.status,
        reason=ray.error,
        eps_max=ray.eps_max,
        margin=ray.margin,
        guarantee=ray.guarantee,
        new_class=ray.new_class,
        new_class_name=name_of(ray.new_class),
        realised=ray.realised,
        realised_max=ray.realised_max,
        proved_to=ray.proved_to,
        proof_passes=ray.proof_passes,
        outside=ray.outside,
    )


def _add_nearest_boundary(row: RayRow, evidence: Evidence, nearest: NearestBoundary) -> None:
    row.deepfool_margin = nearest.by_baseline
    row.attack_margin = nearest.by_attack
    row.isotropic_margin = nearest.distance
    row.isotropic_from = nearest.source
    if row.status in MEASURED and row.realised is not None and nearest.distance:
        row.anisotropy = row.realised / nearest.distance
    radius = evidence.certified_radius
    if evidence.certificate is not None and radius is not None:
        row.certified_radius = radius
        if row.status in MEASURED and row.realised is not None:
            row.anisotropy_at_most = row.realised / radius if radius else math.inf

    for attack in evidence.tries:
        if attack.failed:
            row.attack_failed = True
            row.reason = row.reason or attack.error

    if evidence.witness is not None:
        row.witness_distance = evidence.witness.distance
        row.witness_class = evidence.witness.new_class
        row.witness_outside = evidence.witness.outside
        row.quantised_distance = evidence.witness.quantised_distance


def _add_layers(row: RayRow, evidence: Evidence, ladder: LadderRecord | None) -> None:
    depth = evidence.depth
    if depth is not None and depth.error is not None:
        row.reason = row.reason or depth.error
    elif depth is not None:
        row.clean_depth = depth.depth
        row.clean_locks = depth.depth is not None

    if ladder is None:
        return
    if ladder.error is not None:
        row.reason = row.reason or ladder.error
        return
    row.crossings = ladder.crossings
    row.crossings_proved = (row.proved_to or 0) >= (row.eps_max or math.inf)
    row.reenters = ladder.reentry_eps is not None
    row.reentry_eps = ladder.reentry_eps
    row.crossing = ladder.tap_crossings
    row.reads = ladder.reads
    row.forms_at = ladder.forms_at
    row.forms_no_earlier = ladder.forms_no_earlier
