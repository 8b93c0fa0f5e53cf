"""Lets a run take more inputs, attacks, budgets or certificates, and do only the new work.

Nothing that a run decides for all its inputs depends on how many there are, but for what is put
right here.
"""

import math

from rayprobe.common.errors import RayprobeError, warn
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.fingerprints import code_hash
from rayprobe.runs.planning import run_record
from rayprobe.runs.planning.identity import identity_of
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.planning.rounds import next_round
from rayprobe.runs.stages.probes import probe_set
from rayprobe.schema.defaults import WORK_FOR_A_RADIUS, WORK_FOR_BUDGETS
from rayprobe.schema.records import Stage, Step
from rayprobe.schema.run import RunRecord
from rayprobe.store.folder import Store


def join(plan: Plan, store: Store, record: RunRecord) -> None:
    """Gives the plan the attacks and budgets that the stored run has, or refuses to go on."""
    if record.written_as is not None:
        raise store.different_run(
            "it is from an earlier release, whose results open but are not carried on"
        )
    held = record.plan.samples
    if len(plan.samples) < held:
        raise store.different_run(
            f"samples: {held:,} there, {len(plan.samples):,} now; a run can only grow"
        )
    given = {attack.label: attack for attack in plan.attacks}
    labels = [] if record.attack is None else record.attack.labels
    earlier = [given.get(label) or _named_again(label, store, record) for label in labels]
    plan.attacks = earlier + [attack for attack in plan.attacks if attack.label not in labels]
    plan.at = sorted({*record.settings.at, *plan.at})


def _named_again(label: str, store: Store, record: RunRecord) -> Choice:
    """A plugin's attack can be made from its label. A user's own object cannot."""
    refusal = store.different_run(f"attack {label}: give it again, beside any that you add")
    try:
        attack = choose("attack", label)
    except RayprobeError:
        raise refusal from None
    if code_hash(attack) != record.settings.plugin_code[f"attack {label}"]:
        raise refusal
    return attack


def with_additions(plan: Plan, store: Store, record: RunRecord) -> RunRecord:
    """The record of all that the plan asks for. What that outdates is deleted from the `store`."""
    record = _with_next_round(plan, store, record)
    return _with_more_inputs(plan, store, record)


def _with_next_round(plan: Plan, store: Store, record: RunRecord) -> RunRecord:
    record = record.having(settings=identity_of(plan), attack=run_record.about_attack(plan))
    work = _certify_work(plan, store, record)
    rounds = record.plan.rounds
    added = next_round(plan, rounds, certifies=work is not None or plan.smoothing is not None)
    if rounds and not added.attacks and added.certify_at is None:
        return record
    if added.attacks and record.masking is None:
        record = record.having(is_model_checked=False)
    longer = record.plan.having(rounds=[*rounds, added], certify_work=work)
    return record.having(plan=longer, complete=False)


def _certify_work(plan: Plan, store: Store, record: RunRecord) -> float | None:
    """A run that has begun to certify goes on doing so, with the same work for every input."""
    held = record.plan.certify_work
    wanted = plan.settings.certify_work
    if held is not None and wanted not in (None, held):
        raise store.different_run(f"certify work: {held:g} there, {wanted:g} now")
    if held is not None or not plan.settings.certify:
        return held
    if wanted is not None:
        return wanted
    return WORK_FOR_BUDGETS if plan.budgets else WORK_FOR_A_RADIUS


def _with_more_inputs(plan: Plan, store: Store, record: RunRecord) -> RunRecord:
    count = len(plan.samples)
    if count == record.plan.samples:
        return record
    if _changes_the_probes(plan, record):
        warn("The added inputs include some that the probes were fitted on, so the run is redone.")
        record = _without_probes(store, record)
    store.delete_planes()  # Their rays are chosen from the whole run.
    size = record.plan.having(samples=count, chunks=math.ceil(count / record.plan.chunk_size))
    return record.having(plan=size, complete=False)


def _changes_the_probes(plan: Plan, record: RunRecord) -> bool:
    fitted_on = record.signatures.probe_inputs
    return fitted_on is not None and fitted_on != probe_set(plan).fingerprint


def _without_probes(store: Store, record: RunRecord) -> RunRecord:
    files = store.part_files(record)
    for number in files.numbers(Step(Stage.LAYERS)):
        files.delete(Step(Stage.LAYERS), number)
    signatures = record.signatures.having(probes=None, probe_inputs=None)
    doubts = [doubt for doubt in record.doubts if doubt.kind != "probes"]
    return record.having(signatures=signatures, probes=None, held_out=None, doubts=doubts)
