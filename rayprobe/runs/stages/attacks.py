"""The stage that searches for each input's nearest boundary, and keeps its witness."""

from collections.abc import Sequence

from rayprobe.attacks.nearest import attacked
from rayprobe.common.errors import describe
from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.traits import traits_of
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.draws import attack_by_draws
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.runs.stages.labels import distances_to_labels
from rayprobe.runs.stages.witnesses import (
    Flip,
    closest_flips,
    flips_in,
    flips_on_rays,
    witness_entries,
)
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import AttackRecord, RayRecord, StageRecord
from rayprobe.schema.settings import BASELINE_ATTACK
from rayprobe.store.entries import Entry


def attack_inputs(
    bench: Bench, inputs: Inputs, rays: Sequence[Entry[RayRecord]]
) -> list[Entry[StageRecord]]:
    """A record of each attack on each input, and the closest witness of attacks and rays."""
    if bench.job.judges_by_draws:
        return list(map(Entry, attack_by_draws(bench, inputs)))
    samples = inputs.with_status(None, Status.TIE)
    records: list[AttackRecord] = []
    flips = _inputs_that_need_no_change(inputs)
    for companion in _companions(bench):
        # Only an attack that was asked for can fail an input. A companion just finds nothing.
        found, _ = _run(bench, inputs, companion, samples)
        flips += found.values()
        records += _records(companion, samples, found, errors={})

    asked_for = []
    for attack in bench.job.attacks:
        found, errors = _run(bench, inputs, attack, samples)
        flips += found.values()
        asked_for.append(_records(attack, samples, found, errors))
    for attack, own in zip(bench.job.attacks, asked_for, strict=True):
        records += _with_failures(bench, inputs, attack, own, closest_flips(flips))

    known = {sample: flip.distance for sample, flip in closest_flips(flips).items()}
    flips += flips_on_rays(bench, inputs, rays, known)
    witnesses = witness_entries(bench, inputs, list(closest_flips(flips).values()))
    return [*map(Entry, records), *witnesses, *map(Entry, distances_to_labels(bench, inputs))]


def _inputs_that_need_no_change(inputs: Inputs) -> list[Flip]:
    """An input that is wrong already, or in its target, is its own witness."""
    flips = []
    for sample, record in inputs.records.items():
        if record.prediction is not None and (record.is_wrong or record.status is Status.AT_TARGET):
            flips.append(Flip(sample, inputs.x(sample), 0.0, record.prediction))
    return flips


def _companions(bench: Bench) -> list[Choice]:
    """The attacks that run beside those that were asked for, to give shorter distances."""
    attacks = bench.job.attacks
    if not attacks or not bench.job.has_curve:
        return []
    included = [name for attack in attacks for name in traits_of(attack).includes]
    asked_for = [attack.label for attack in attacks]
    names = dict.fromkeys([BASELINE_ATTACK, *included])
    return [choose("attack", name) for name in names if name not in asked_for]


def _run(
    bench: Bench, inputs: Inputs, attack: Choice, samples: Sequence[int]
) -> tuple[dict[int, Flip], dict[int, str]]:
    """By sample, the flips that an attack found and the errors that it raised."""

    def flips_of(some: Sequence[int]) -> list[Flip]:
        starts = inputs.stacked(some)
        try:
            found = attacked(bench.aimer, starts.threat, attack, starts.x, starts.clean, some)
        except NoGradient:  # It holds for every input, so there is none to single out.
            return []
        return flips_in(bench, some, found)

    flips: dict[int, Flip] = {}
    errors = {}
    for some, found in isolated(bench.network, flips_of, samples):
        if isinstance(found, Exception):
            errors[some[0]] = f"{attack.label} failed: {describe(found)}"
        else:
            flips |= {flip.sample: flip for flip in found}
    return flips, errors


def _records(
    attack: Choice, samples: Sequence[int], flips: dict[int, Flip], errors: dict[int, str]
) -> list[AttackRecord]:
    return [
        AttackRecord(
            sample=sample,
            attack=attack.label,
            distance=flips[sample].distance if sample in flips else None,
            failed=sample in errors,
            error=errors.get(sample),
        )
        for sample in samples
    ]


def _with_failures(
    bench: Bench,
    inputs: Inputs,
    attack: Choice,
    records: list[AttackRecord],
    flips: dict[int, Flip],
) -> list[AttackRecord]:
    """Marks the inputs on which finding no flip is a failure, and so no sign of robustness."""
    unflipped = [record.sample for record in records if record.sample not in flips]
    failed = set(_without_gradient(bench, inputs, attack, unflipped))
    if traits_of(attack).minimises and bench.job.has_curve:
        failed.update(sample for sample in unflipped if _has_a_flip(bench, inputs, sample))
    return [record.having(failed=record.failed or record.sample in failed) for record in records]


def _without_gradient(
    bench: Bench, inputs: Inputs, attack: Choice, samples: Sequence[int]
) -> list[int]:
    """The inputs at which the attack had nothing to follow."""

    def among(some: Sequence[int]) -> list[int]:
        try:
            responds = bench.network.responds(inputs.stacked(some).x).tolist()
        except NoGradient:  # A zero gradient may be a dead model, but this is only a black box.
            return [] if traits_of(attack).needs_gradient is False else list(some)
        return [sample for sample, does in zip(some, responds, strict=True) if not does]

    found: list[int] = []
    for some, result in isolated(bench.network, among, samples):
        found += some if isinstance(result, Exception) else result
    return found


def _has_a_flip(bench: Bench, inputs: Inputs, sample: int) -> bool:
    """Whether a flip is known to exist: the threat lets it become an input of another class."""
    threat = inputs.stacked([sample]).threat
    if threat.mask is not None or threat.target is not None:
        return False
    prediction = inputs.records[sample].prediction
    return any(k != prediction for k in bench.job.plan.seen_classes)
