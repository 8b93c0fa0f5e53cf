"""Part of the stage of attacks: how far each misclassified input lies from its own label."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from rayprobe.attacks.nearest import attacked
from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.choices import choose
from rayprobe.rays.threat import norm_of
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.runs.stages.witnesses import Flip, flips_in
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import LabelRecord


def distances_to_labels(bench: Bench, inputs: Inputs) -> list[LabelRecord]:
    """An input has no record if no point of its label was found."""
    effort = bench.network.defaults.label_effort
    aimer = replace(bench.aimer, budgets=())

    def flips_of(some: Sequence[int]) -> list[Flip]:
        starts = inputs.stacked(some)
        labels = [inputs.records[sample].label for sample in some]
        columns = [bench.job.classes.column(label) for label in labels if label is not None]
        threat = replace(starts.threat, target=torch.tensor(columns))
        steps = math.ceil(effort * norm_of(threat).polishing_steps)
        attack = choose("attack", ("best", {"steps": steps}))
        try:
            return flips_in(
                bench, some, attacked(aimer, threat, attack, starts.x, starts.clean, some)
            )
        except NoGradient:  # It holds for every input, so there is none to single out.
            return []

    records = []
    for _, found in isolated(bench.network, flips_of, inputs.with_status(Status.MISCLASSIFIED)):
        if not isinstance(found, Exception):
            records += [LabelRecord(sample=flip.sample, distance=flip.distance) for flip in found]
    return records
