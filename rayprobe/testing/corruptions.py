"""Checks for corruptions."""

from functools import cached_property, partial

import torch
from torch import Tensor

from rayprobe.curves.choices import corrupters_of, offers_for
from rayprobe.curves.corrupter import Corrupter
from rayprobe.testing import evidence
from rayprobe.testing.evidence import Failure
from rayprobe.testing.samples import BATCH
from rayprobe.testing.suite import Suite, check

_SHAPE = (3, 24, 32)
_NEARLY_AT_THE_START = 1e-3  # Of the curve's reach.
_SLIGHT = 0.05  # The most that a pixel may then have changed on average.


class CorruptionChecks(Suite):
    """On small colour pictures, with another strength for each."""

    kind = "corruption"

    @cached_property
    def x(self) -> Tensor:
        return torch.rand(BATCH, *_SHAPE, generator=evidence.generator(0))

    @cached_property
    def value(self) -> list[Corrupter]:
        subject = self.subject
        target = subject.name if subject.is_installed else subject.load()
        offers = offers_for((target, subject.options), _SHAPE, own={})
        return list(corrupters_of(offers, (0.0, 1.0), seed=0).values())

    def changed(self, corrupter: Corrupter, rows: list[int] | None = None) -> Tensor:
        rows = list(range(BATCH)) if rows is None else rows
        severities = corrupter.corruption.strengths
        strengths = torch.tensor([severities[row % len(severities)] for row in rows]).double()
        return corrupter.apply(self.x[rows], strengths, rows)

    @check("Write it as `(x, strength)`, and return a batch in the shape of `x`.", essential=True)
    def shape(self) -> None:
        for corrupter in self.value:
            if torch.equal(self.changed(corrupter), self.x):
                raise Failure(f"{corrupter.label} changes nothing")

    @check("Guard divisions and logarithms.")
    def finite(self) -> None:
        for corrupter in self.value:
            if not self.changed(corrupter).isfinite().all():
                raise Failure(f"{corrupter.label} gives NaN or infinity")

    @check("Set `random=True`, and draw from each input's own generator.", essential=True)
    def same_seed(self) -> None:
        for corrupter in self.value:
            evidence.require_repeatable(partial(self.changed, corrupter))

    @check("Give each input its own strength, and take no statistic over axis 0.")
    def batch_independent(self) -> None:
        for corrupter in self.value:
            evidence.require_independent(partial(self.changed, corrupter), BATCH)

    @check("Set `start` to the strength at which it changes nothing.")
    def starts_unchanged(self) -> None:
        for corrupter in self.value:
            corruption = corrupter.corruption
            if corruption.whole_steps:
                continue
            strength = corruption.start + corruption.sign * _NEARLY_AT_THE_START * corruption.reach
            changed = corrupter.apply(self.x, torch.full((BATCH,), strength).double(), range(BATCH))
            if (changed - self.x).abs().mean() > _SLIGHT:
                raise Failure(f"{corrupter.label} is far from the input at {strength:g}")

    @check("Leave out `corners`, or give the spacing between which it really is straight.")
    def straight_between_corners(self) -> None:
        for corrupter in self.value:
            corruption = corrupter.corruption
            if corruption.corners is None:
                continue
            length = corruption.sign * min(corruption.corners, corruption.reach)
            strengths = corruption.start + length * torch.tensor([0, 0.25, 1]).double()
            first, between, last = corrupter.apply(self.x[[0, 0, 0]], strengths, [0, 0, 0])
            if not evidence.agree(between, first.lerp(last, 0.25)):
                raise Failure(f"{corrupter.label} bends before its first corner")
