"""How an attack's points are judged: by a fresh pass, by fresh draws, or by a test of votes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.attacks.descent import JUST_INSIDE
from rayprobe.attacks.nearest import attacked
from rayprobe.certificates.smoothing import SmoothedClassifier
from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import seed_from
from rayprobe.rays.faults import clean_logits
from rayprobe.rays.threat import stretched_to
from rayprobe.runs.execution.job import Bench
from rayprobe.runs.stages.inputs import Inputs, Stacked
from rayprobe.runs.stages.witnesses import Flip, flips_in
from rayprobe.schema.defaults import JUDGED_DRAWS
from rayprobe.schema.outcomes import Status
from rayprobe.schema.records import DrawsRecord

_TRIAL_DRAWS = 40  # Enough to tell the worst of a few points.
_LEAD_OF_A_LABEL = 1e-3  # Over the mean logits' best, where the model is wrong on average.


@dataclass
class Findings:
    """What a judge made of some points.

    Attributes:
        moved: The samples on which the attack got anywhere at all.
    """

    flips: list[Flip] = field(default_factory=list)
    draws: list[DrawsRecord] = field(default_factory=list)
    moved: set[int] = field(default_factory=set)

    def add(self, other: "Findings") -> None:
        self.flips += other.flips
        self.draws += other.draws
        self.moved |= other.moved


class Judge(Protocol):
    """No attack is believed. A judge puts its points to the user's own module."""

    def contestants(self) -> list[int]:
        """The samples that an attack can still do harm to."""

    def as_they_are(self, samples: Sequence[int]) -> Findings:
        """With no change at all."""

    def under(self, attack: Choice, aimer: Aimer, samples: Sequence[int]) -> Findings:
        """At each of the aimer's budgets."""


def judge_of(bench: Bench, inputs: Inputs) -> Judge:
    if bench.smoothed is not None:
        return FreshVotes(bench, inputs, bench.smoothed)
    if bench.network.is_averaged:
        return FreshDraws(bench, inputs)
    return FreshPass(bench, inputs)


@dataclass(frozen=True)
class FreshPass:
    """One pass decides, and the point that flips is kept as a witness."""

    bench: Bench
    inputs: Inputs

    def contestants(self) -> list[int]:
        return self.inputs.with_status(None, Status.TIE)

    def as_they_are(self, samples: Sequence[int]) -> Findings:
        """An input that is wrong already, or in its target, is its own witness."""
        flips = []
        for sample in samples:
            record = self.inputs.records[sample]
            assert record.prediction is not None
            if record.is_wrong or record.status is Status.AT_TARGET:
                flips.append(Flip(sample, self.inputs.x(sample), 0.0, record.prediction))
        return Findings(flips)

    def under(self, attack: Choice, aimer: Aimer, samples: Sequence[int]) -> Findings:
        some = self.inputs.stacked(samples)
        found = attacked(aimer, some.threat, attack, some.x, some.clean, samples)
        flips = flips_in(self.bench, samples, found)
        return Findings(flips, moved={flip.sample for flip in flips})


@dataclass(frozen=True)
class FreshVotes(FreshPass):
    """For a smoothed classifier. A point flips it only if a rival wins beyond sampling error."""

    smoothed: SmoothedClassifier

    def under(self, attack: Choice, aimer: Aimer, samples: Sequence[int]) -> Findings:
        findings = Findings()
        for eps in aimer.budgets:
            fallen = {flip.sample for flip in findings.flips}
            if standing := [sample for sample in samples if sample not in fallen]:
                findings.add(self._at(attack, replace(aimer, budgets=[eps]), standing))
        return findings

    def _at(self, attack: Choice, aimer: Aimer, samples: Sequence[int]) -> Findings:
        (eps,) = aimer.budgets
        some = self.inputs.stacked(samples)
        leaders = some.clean.argmax(1)
        # Votes rank no rival that got none, so the attack starts from its own mean.
        some = replace(some, clean=_led_by(clean_logits(aimer.network, some.x), leaders))
        points = _at_a_distance(JUST_INSIDE * eps, aimer, attack, some)
        rivals = self.smoothed.winning_rivals(
            points, some.threat, samples, leaders, attack.label, eps
        )
        distances = some.threat.distance(points.double() - some.x).tolist()
        findings = Findings()
        for row, sample in enumerate(samples):
            if distances[row] > 0:
                findings.moved.add(sample)
            if rivals[row] >= 0:
                new_class = self.bench.job.classes.kept[int(rivals[row])]
                findings.flips.append(Flip(sample, points[row], distances[row], new_class))
        return findings


@dataclass(frozen=True)
class FreshDraws:
    """A single flip may be a lucky draw, so each point gets the share of draws that stay correct.

    An attack aims at the mean of many draws, and its point is stretched to the budget. A trial then
    ranks the points, and other draws judge them, so that luck in the trial does not count.
    """

    bench: Bench
    inputs: Inputs

    def contestants(self) -> list[int]:
        return list(self.inputs.records)

    def as_they_are(self, samples: Sequence[int]) -> Findings:
        some = self._led_by_own_classes(samples)
        with global_seed(seed_from(self.bench.job.seed, *samples)):
            return Findings(draws=self._judged(some, some.x, None, 0.0))

    def under(self, attack: Choice, aimer: Aimer, samples: Sequence[int]) -> Findings:
        some = self._led_by_own_classes(samples)
        findings = Findings()
        for eps in aimer.budgets:
            with global_seed(seed_from(self.bench.job.seed, attack.label, eps, *samples)):
                points = _at_a_distance(eps, replace(aimer, budgets=[eps]), attack, some)
                findings.draws += self._judged(some, points, attack.label, eps)
            has_moved = (points != some.x).flatten(1).any(1)
            findings.moved.update(torch.tensor(samples)[has_moved].tolist())
        return findings

    def _led_by_own_classes(self, samples: Sequence[int]) -> Stacked:
        """An input that is wrong on average is still right in some draws, which can be spoilt."""
        some = self.inputs.stacked(samples)
        own_classes = [self.inputs.records[sample].own_class for sample in samples]
        columns = [self.bench.job.classes.column(k) for k in own_classes if k is not None]
        return replace(some, clean=_led_by(some.clean, torch.tensor(columns)))

    def _judged(
        self, some: Stacked, points: Tensor, attack: str | None, eps: float
    ) -> list[DrawsRecord]:
        in_trial = self._times_correct(some, points, _TRIAL_DRAWS)
        correct = self._times_correct(some, points, JUDGED_DRAWS)
        return [
            DrawsRecord(
                sample=sample,
                attack=attack,
                eps=eps,
                correct=int(correct[row]),
                draws=JUDGED_DRAWS,
                correct_in_trial=int(in_trial[row]),
            )
            for row, sample in enumerate(some.samples)
        ]

    def _times_correct(self, some: Stacked, points: Tensor, draws: int) -> Tensor:
        network = self.bench.network

        def of_a_batch(batch: slice) -> Tensor:
            placed = network.place(points[batch])
            logits = torch.stack([network.module(placed) for _ in range(draws)]).cpu()
            is_correct = logits.argmax(2) == some.clean[batch].argmax(1)
            return (is_correct & logits.isfinite().all(2)).sum(0)

        return torch.cat(network.passes.over(len(points), of_a_batch))


def _led_by(logits: Tensor, leaders: Tensor) -> Tensor:
    """With each row's leader lifted to the top, if it is not there."""
    best = logits.amax(1, keepdim=True)
    own = logits.gather(1, leaders[:, None])
    return logits.scatter(1, leaders[:, None], own.where(own == best, best + _LEAD_OF_A_LABEL))


def _at_a_distance(distance: float, aimer: Aimer, attack: Choice, some: Stacked) -> Tensor:
    """The attack's points. An input for which it gives none stays as it is."""
    change = aimer.aim(some.threat, attack, some.x, some.samples, clean=some.clean).u
    change = change.nan_to_num(nan=0, posinf=0, neginf=0).to(some.x.dtype)
    return some.threat.clip(some.x + stretched_to(some.threat, some.x, change, distance))
