"""Checks the model once for a run, before any attack: its accuracy, Jacobian and gradients.

What its outputs are, and whether it is random, were found when it was opened (`graph/network.py`).
Each process checks its own device, on the first inputs that it classifies (`devices.py`).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.masking import masking_signs
from rayprobe.data.references import draw_references
from rayprobe.graph.isolation import isolated
from rayprobe.rays.jacobian import jacobian_errors
from rayprobe.runs.planning.pilot import Pilot
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.stages.probes import clean_accuracy
from rayprobe.schema.run import JacobianError, MaskingSigns, RunRecord

_REFERENCES_PER_INPUT = 4


def with_model_checked(plan: Plan, pilot: Pilot, aimer: Aimer, record: RunRecord) -> RunRecord:
    """The record only holds what was seen. `results/doubts` says what it means."""
    if plan.probe is None:  # Probes are scored on the same inputs, in the same passes.
        record = record.having(held_out=clean_accuracy(plan))
    if plan.directions:
        record = record.having(jacobian_error=_jacobian_error(plan, pilot))
    if plan.attacks:
        record = record.having(masking=_masking(plan, pilot, aimer))
    return record.having(is_model_checked=True)


def _jacobian_error(plan: Plan, pilot: Pilot) -> JacobianError | None:
    x = pilot.inputs.x[: plan.network.defaults.jacobian_inputs]
    if plan.network.graph is None or not len(x):
        return None
    return jacobian_errors(plan.network, x)


def _masking(plan: Plan, pilot: Pilot, aimer: Aimer) -> MaskingSigns | None:
    """The signs of masked gradients; `None` if there was no input to try."""
    network = plan.network
    if aimer.references is None:
        count = min(_REFERENCES_PER_INPUT * len(pilot.inputs.samples), network.defaults.references)
        references = draw_references(network, plan.reader, plan.settings.seed, count)
        aimer = replace(aimer, references=references)

    def signs_on(rows: Sequence[int]) -> MaskingSigns:
        some = pilot.some(rows)
        return masking_signs(aimer, some.threat, some.x, some.samples)

    outcomes = isolated(network, signs_on, pilot.first_rows(network.defaults.masking_inputs))
    found = [signs for _, signs in outcomes if not isinstance(signs, Exception)]
    return reduce(add, found) if found else None
