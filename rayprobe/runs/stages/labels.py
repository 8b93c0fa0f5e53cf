"""Part of the stage of attacks: how far each misclassified input lies from its own label."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from rayprobe.attacks.nearest import attacked
from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.isolation import isolated
from rayprobe.plugging.choices import Choice, choose
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs
from rayprobe.runs.stages.witnesses import Flip, flips_in
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import LabelRecord
from rayprobe.schema.settings import BASELINE_ATTACK

_ATTACKS = (BASELINE_ATTACK, "best")  # The dearer one gets only what the first has missed.


def distances_to_labels(bench: Bench, inputs: Inputs) -> list[LabelRecord]:
    """An input has no record if no point of its label was found."""
    if not bench.job.attacks or not bench.job.has_curve:
        return []
    distances: dict[int, float] = {}
    for name in _ATTACKS:
        samples = [one for one in inputs.with_status(Status.MISCLASSIFIED) if one not in distances]
        for flip in _flips(bench, inputs, choose("attack", name), samples):
            distances[flip.sample] = flip.distance
    return [LabelRecord(sample=sample, distance=distance) for sample, distance in distances.items()]


def _flips(bench: Bench, inputs: Inputs, attack: Choice, samples: Sequence[int]) -> list[Flip]:
    aimer = replace(bench.aimer, budgets=())

    def flips_of(some: Sequence[int]) -> list[Flip]:
        starts = inputs.stacked(some)
        labels = [inputs.records[sample].label for sample in some]
        columns = [bench.job.classes.column(label) for label in labels if label is not None]
        threat = replace(starts.threat, target=torch.tensor(columns))
        try:
            return flips_in(
                bench, some, attacked(aimer, threat, attack, starts.x, starts.clean, some)
            )
        except NoGradient:  # It holds for every input, so there is none to single out.
            return []

    flips = []
    for _, found in isolated(bench.network, flips_of, samples):
        if not isinstance(found, Exception):
            flips += found
    return flips
