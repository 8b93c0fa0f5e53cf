"""The undecided units as one dense network, on which many bounds are tuned at once."""

import copy
from dataclasses import dataclass, fields
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from rayprobe.certificates.ball import Ball
from rayprobe.certificates.layers import INPUT
from rayprobe.certificates.matrices import dense
from rayprobe.certificates.undecided import Functions, Undecided


@dataclass(frozen=True)
class Goals:
    """Functions to bound from below: `clean`, plus a term in z and one in the units' changes."""

    of_z: Tensor
    of_units: Tensor
    clean: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Goals":
        return Goals(self.of_z[rows], self.of_units[rows], self.clean[rows])

    def float(self) -> "Goals":
        return Goals(self.of_z.float(), self.of_units.float(), self.clean.float())


@dataclass(frozen=True)
class Tuned:
    """For each bound and unit, the part of the ball that is meant and the values that are free.

    Attributes:
        sides: 1 where the unit is taken to be on, -1 where off, and 0 where it is not split.
        alpha: The slopes of the lower lines. Any from 0 to 1 lies below a ReLU.
        beta: The Lagrange multipliers of the splits. Any that is at least 0 leaves a lower bound.
    """

    sides: Tensor
    alpha: Tensor
    beta: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Tuned":
        return Tuned(self.sides[rows], self.alpha[rows], self.beta[rows])

    @staticmethod
    def joined(parts: "list[Tuned]") -> "Tuned":
        columns = [[getattr(part, field.name) for part in parts] for field in fields(Tuned)]
        return Tuned(*map(torch.cat, columns))


@dataclass(frozen=True)
class Bound:
    """Lower bounds, and the way that they were reached.

    Attributes:
        weights: On each unit's output, once all later units have given way to lines.
        slopes: Of the line that each gave way to, as `offsets` are.
        z: Where the final linear function is least.
    """

    values: Tensor
    weights: Tensor
    slopes: Tensor
    offsets: Tensor
    z: Tensor


class Core:
    """All its attributes run over the undecided units, layer after layer.

    Attributes:
        inputs: Each unit's input, as a goal.
        work: The multiplications that one bound takes.
    """

    def __init__(self, layers: dict[int, Undecided], ball: Ball) -> None:
        self.ball = ball
        ends = pairwise(accumulate([len(one.low) for one in layers.values()], initial=0))
        self._spans = {number: slice(*span) for number, span in zip(layers, ends, strict=True)}
        self.size = sum(len(one.low) for one in layers.values())
        units = list(layers.values())
        parts = [self.goals(one.inputs) for one in units]
        self.inputs = Goals(
            torch.cat([part.of_z for part in parts]),
            torch.cat([part.of_units for part in parts]),
            torch.cat([part.clean for part in parts]),
        )
        self.low = torch.from_numpy(np.concatenate([one.low for one in units]))
        self.high = torch.from_numpy(np.concatenate([one.high for one in units]))
        self.clean_outputs = torch.from_numpy(np.concatenate([one.clean_outputs for one in units]))
        self.lower_slope = torch.cat([one.lines.lower_slope for one in units])
        self.lower_offset = torch.cat([one.lines.lower_offset for one in units])
        self.upper_slope = torch.cat([one.lines.upper_slope for one in units])
        self.upper_offset = torch.cat([one.lines.upper_offset for one in units])
        self.is_relu = torch.cat([torch.full((len(one.low),), one.are_relus) for one in units])
        self.work = work_of_a_bound(self.size, len(ball.units))

    def goals(self, functions: Functions) -> Goals:
        count = len(functions.clean)
        of_z = torch.zeros(count, len(self.ball.units), dtype=torch.float64)
        of_units = torch.zeros(count, self.size, dtype=torch.float64)
        for source, matrix in functions.terms.items():
            if source == INPUT:
                of_z = torch.from_numpy(dense(matrix)) * self.ball.units
            else:
                of_units[:, self._spans[source]] = torch.from_numpy(dense(matrix))
        return Goals(of_z, of_units, torch.from_numpy(functions.clean))

    def float(self) -> "Core":
        """A copy in float32, for searching."""
        quick = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Goals) or (torch.is_tensor(value) and value.is_floating_point()):
                setattr(quick, name, value.float())
        return quick

    def untuned(self, count: int) -> Tuned:
        """What gives the plain bounds."""
        slopes = self.lower_slope.float().repeat(count, 1)
        return Tuned(torch.zeros_like(slopes), slopes, torch.zeros_like(slopes))

    def bound(self, goals: Goals, tuned: Tuned) -> Bound:
        """β-CROWN (Wang et al. 2021). It holds for any tuned α and β, as they are clamped."""
        dtype = self.low.dtype
        sides = tuned.sides.to(dtype)
        is_on = sides.clamp(min=0)
        is_free = 1 - sides.abs()

        # 1. A unit that is split is z or 0. A free one has α·z ≤ ReLU(z) ≤ its chord.
        alpha = tuned.alpha.to(dtype).clamp(0, 1)
        if not self.is_relu.all():
            alpha = alpha.where(self.is_relu, self.lower_slope)
        lower = torch.addcmul(is_on, is_free, alpha)
        upper = torch.addcmul(is_on, is_free, self.upper_slope)

        # 2. A split adds the constraint s·z ≥ 0 on a unit's input z. For any β ≥ 0, f − β·s·z ≤ f
        # on that branch, so a lower bound of the left side holds for f.
        beta = tuned.beta.to(dtype).clamp(min=0)
        of_inputs = -sides * beta

        # 3. From the last layer back, w·σ(z) ≥ w·(a·z + b), with the lower line where w ≥ 0 and
        # else the upper. The invariant: f is at least the terms in the layers that are left.
        weights = goals.of_units.clone()
        is_negative = torch.empty_like(weights)  # As numbers, which multiply far faster.
        slopes = torch.empty_like(weights)
        for span in reversed(self._spans.values()):
            is_negative[:, span] = weights[:, span] < 0
            slopes[:, span] = lower[:, span].lerp(upper[:, span], is_negative[:, span])
            of_inputs[:, span].addcmul_(weights[:, span], slopes[:, span])
            earlier = self.inputs.of_units[span, : span.start]
            weights[:, : span.start].addmm_(of_inputs[:, span], earlier)

        # 4. Now f ≥ c + g·δ for a change δ. Add c at the centre to the least of g·δ on the ball.
        offsets = is_free * self.lower_offset.lerp(self.upper_offset, is_negative)
        of_change = torch.addmm(goals.of_z, of_inputs, self.inputs.of_z)
        least, z = self.ball.lowest_point(of_change)
        at_clean = of_inputs @ self.inputs.clean + (weights * (offsets - self.clean_outputs)).sum(1)
        values = (goals.clean + at_clean + least).nan_to_num(nan=-torch.inf, posinf=-torch.inf)
        return Bound(values, weights, slopes, offsets, z)

    def inputs_at(self, bound: Bound) -> Tensor:
        """Each unit's input at the bound's z, if all follow the lines that they gave way to."""
        inputs = torch.addmm(self.inputs.clean, bound.z, self.inputs.of_z.T)
        changes = bound.offsets - self.clean_outputs
        for span in self._spans.values():
            earlier = self.inputs.of_units[span, : span.start]
            inputs[:, span].addmm_(changes[:, : span.start], earlier.T)
            changes[:, span].addcmul_(bound.slopes[:, span], inputs[:, span])
        return inputs

    def values_at(self, goals: Goals, z: Tensor) -> Tensor:
        """The goals' true values at a z each, if all units are ReLUs."""
        inputs = torch.addmm(self.inputs.clean, z, self.inputs.of_z.T)
        changes = torch.empty_like(inputs)
        for span in self._spans.values():
            earlier = self.inputs.of_units[span, : span.start]
            inputs[:, span].addmm_(changes[:, : span.start], earlier.T)
            changes[:, span] = inputs[:, span].relu() - self.clean_outputs[span]
        return goals.clean + (goals.of_z * z).sum(1) + (goals.of_units * changes).sum(1)


_WORK_PER_VALUE = 200  # Its passes through memory take as long as so many multiplications.


def work_of_a_bound(units: int, features: int) -> int:
    return units * (features + units // 2) + _WORK_PER_VALUE * (2 * units + features // 2)
