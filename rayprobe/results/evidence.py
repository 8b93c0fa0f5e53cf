"""Gathers each input's records, and derives its nearest boundary from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import (
    AttackRecord,
    CertificateRecord,
    DepthRecord,
    DrawsRecord,
    InputRecord,
    LabelRecord,
    LadderRecord,
    RayKey,
    RayRecord,
    SeverityRecord,
    Stage,
    StageRecord,
    WitnessRecord,
)
from rayprobe.schema.run import RunRecord
from rayprobe.schema.settings import BASELINE_ATTACK


@dataclass
class Evidence:
    """All that the finished stages say about one input.

    Attributes:
        stages: Those that it has been through.
        attacks: Each try of an attack, in the order in which they ran.
        witness: The closest.
        certificate: The widest.
    """

    input: InputRecord
    stages: list[Stage]
    rays: dict[RayKey, RayRecord] = field(default_factory=dict)
    attacks: list[AttackRecord] = field(default_factory=list)
    severities: list[SeverityRecord] = field(default_factory=list)
    witness: WitnessRecord | None = None
    draws: list[DrawsRecord] = field(default_factory=list)
    to_label: LabelRecord | None = None
    depth: DepthRecord | None = None
    ladders: dict[RayKey, LadderRecord] = field(default_factory=dict)
    certificate: CertificateRecord | None = None

    @property
    def tries(self) -> list[AttackRecord]:
        """Those that count towards the figures."""
        return [attack for attack in self.attacks if not attack.is_audit]

    @property
    def is_contradicted(self) -> bool:
        """Whether any flip, of any round or of an audit, lies within its certificate."""
        if self.certificate is None:
            return False
        distances = [attack.distance for attack in self.attacks if attack.distance is not None]
        if self.witness is not None:
            distances.append(self.witness.distance)
        return min(distances, default=math.inf) < self.certificate.radius

    @property
    def certified_radius(self) -> float | None:
        """`None` until it has been through that stage."""
        if Stage.CERTIFICATES not in self.stages:
            return None
        if self.certificate is None or self.is_contradicted:
            return 0.0
        return self.certificate.radius


def gathered(records: Iterable[StageRecord], stages: list[Stage]) -> list[Evidence]:
    """From one chunk's records, in the order of its stages.

    A stage adds a ray or a witness again only if it met a nearer flip, so the last one holds.
    """
    by_sample: dict[int, Evidence] = {}
    for record in records:
        match record:
            case InputRecord():
                by_sample[record.sample] = Evidence(record, stages)
            case RayRecord():
                by_sample[record.sample].rays[record.key] = record
            case SeverityRecord():
                by_sample[record.sample].severities.append(record)
            case AttackRecord():
                by_sample[record.sample].attacks.append(record)
            case WitnessRecord():
                by_sample[record.sample].witness = record
            case DrawsRecord():
                by_sample[record.sample].draws.append(record)
            case LabelRecord():
                by_sample[record.sample].to_label = record
            case DepthRecord():
                by_sample[record.sample].depth = record
            case LadderRecord():
                by_sample[record.sample].ladders[record.key] = record
            case CertificateRecord():
                held = by_sample[record.sample].certificate
                if held is None or record.radius > held.radius:
                    by_sample[record.sample].certificate = record
    return list(by_sample.values())


@dataclass(frozen=True)
class NearestBoundary:
    """The distances at which flips were found from one input. Each is `None` if none was.

    Attributes:
        by_baseline: By the attack that runs beside every other.
        by_attack: By the run's attacks, with those that they include.
        distance: The least of all attacks and rays.
        source: The attack or the direction that gave it.
    """

    by_baseline: float | None = None
    by_attack: float | None = None
    distance: float | None = None
    source: str | None = None


def nearest_known(evidence: Evidence, run: RunRecord) -> NearestBoundary:
    """Only an input that rays start from has one, and only once it has been attacked."""
    if run.attack is None or evidence.input.status is not None:
        return NearestBoundary()
    if Stage.ATTACKS not in evidence.stages:
        return NearestBoundary()

    by_name: dict[str, float] = {}
    for attack in evidence.tries:
        if attack.distance is not None:
            by_name[attack.attack] = min(attack.distance, by_name.get(attack.attack, math.inf))
    own_names = run.attack.with_included
    own_distances = [distance for name, distance in by_name.items() if name in own_names]

    source = min(by_name, key=by_name.__getitem__, default=None)
    distance = math.inf if source is None else by_name[source]
    through_witness = [plan.direction for plan in run.plan.directions if plan.through_witness]
    flips = [ray for ray in evidence.rays.values() if ray.status is Status.CROSSED]
    for ray in sorted(flips, key=lambda ray: ray.direction in through_witness):
        if ray.realised is not None and ray.realised < distance:
            distance = ray.realised
            # A ray through a witness only sharpens the flip that something else found.
            if ray.direction not in through_witness or source is None:
                source = ray.direction

    return NearestBoundary(
        by_baseline=by_name.get(BASELINE_ATTACK),
        by_attack=min(own_distances, default=None),
        distance=None if source is None else distance,
        source=source,
    )
