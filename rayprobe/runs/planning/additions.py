"""Lets a folder take more inputs, or certificates, and end as a fresh run with them would.

Nothing that a run decides for all its inputs depends on how many there are, but for what is put
right here.
"""

import math

from rayprobe.common.errors import warn
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.stages.probes import clean_accuracy, probe_set
from rayprobe.schema.defaults import WORK_FOR_A_RADIUS, WORK_FOR_BUDGETS
from rayprobe.schema.records import Stage
from rayprobe.schema.run import RunRecord
from rayprobe.store.folder import Store


def refuse_if_fewer(plan: Plan, store: Store, record: RunRecord) -> None:
    held = record.plan.samples
    if len(plan.samples) < held:
        raise store.different_run(
            f"samples: {held:,} there, {len(plan.samples):,} now; a run can only grow"
        )


def grown(plan: Plan, store: Store, record: RunRecord) -> RunRecord:
    """The record for the plan's inputs. What they outdate is deleted from the locked `store`."""
    count = len(plan.samples)
    if count == record.plan.samples:
        return record
    if _changes_the_probes(plan, record):
        warn("The added inputs include some that the probes were fitted on, so the run is redone.")
        record = _without_probes(store, record)
    if record.command == "evaluate" and record.is_model_checked:
        record = record.having(held_out=clean_accuracy(plan))  # It is that of the run's inputs.
    store.delete_planes()  # Their rays are chosen from the whole run.
    size = record.plan.having(samples=count, chunks=math.ceil(count / record.plan.chunk_size))
    return record.having(plan=size, complete=False)


def with_certificates(plan: Plan, store: Store, record: RunRecord) -> RunRecord:
    """A run that has begun to certify goes on doing so, with the same work for every input."""
    settings = plan.settings
    if not settings.certify:
        return record
    held = record.plan.certify_work
    wanted = settings.certify_work
    if held is not None and wanted not in (None, held):
        raise store.different_run(f"certify work: {held:g} there, {wanted:g} now")
    if held is not None:
        return record
    if wanted is None:
        wanted = WORK_FOR_BUDGETS if any(settings.at) else WORK_FOR_A_RADIUS
    return record.having(plan=record.plan.having(certify_work=wanted), complete=False)


def _changes_the_probes(plan: Plan, record: RunRecord) -> bool:
    fitted_on = record.signatures.probe_inputs
    return fitted_on is not None and fitted_on != probe_set(plan).fingerprint


def _without_probes(store: Store, record: RunRecord) -> RunRecord:
    files = store.part_files(record)
    for number in files.numbers(Stage.LAYERS):
        files.delete(Stage.LAYERS, number)
    signatures = record.signatures.having(probes=None, probe_inputs=None)
    return record.having(signatures=signatures, probes=None, held_out=None)
