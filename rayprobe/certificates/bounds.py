"""The certifier that bounds the logits on a ball, and searches for the largest ball that holds."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rayprobe.certificates.ball import Ball
from rayprobe.certificates.branch_and_bound import Branching
from rayprobe.certificates.certifier import Question
from rayprobe.certificates.core import Core, work_of_a_bound
from rayprobe.certificates.layers import Layered
from rayprobe.certificates.lowering import lowered
from rayprobe.certificates.matrices import Vector
from rayprobe.certificates.relaxation import Hopeless, Relaxation
from rayprobe.certificates.rounding import slack
from rayprobe.certificates.tuning import Schedule, ascend
from rayprobe.certificates.undecided import Functions, Undecided
from rayprobe.certificates.work import Work
from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat

# These were chosen on the benchmark's models. They decide how much is certified, not what is sound.
_TIGHTENING = Schedule(steps=8, first=0.5, last=0.1)
_SHARE_FOR_TIGHTENING = 0.3  # Of the work that is left, for one side of one layer.
_MOST_DENSE_VALUES = 4e7
_ROWS_AT_ONCE = 128

# A radius that fails is divided by these in turn, until one holds. Together they span any units.
_DESCENTS = tuple(3**power for power in range(1, 15))
_PLAIN_RADIUS_WITHIN = 1.08
_NEAR_THE_FLIP = 0.99
_BISECTIONS = 4
_SHARE_PER_ATTEMPT = 0.4
_SHARE_FOR_THE_WITNESS = 0.1  # Of the work, to try the same bounds on a ball that must fail.


class ByBounds:
    """A `Certifier` for small models. `seconds` is the most work for one input's branching."""

    def __init__(self, network: Network, seconds: float) -> None:
        """Raises `RayprobeError`, with the cause, if the model cannot be certified."""
        self._network = network
        self._model = lowered(network)
        self._seconds = seconds

    def radii(self, questions: Sequence[Question]) -> list[float]:
        return [self._radius(question) for question in questions]

    def _radius(self, question: Question) -> float:
        """With budgets, all the work goes to those that no witness has decided.

        No attempt reaches the witness, so none could contradict it. So the bounds that gave the
        radius are also tried on the witness's own ball. If they hold there, that is the answer, and
        `certified_radii` refuses it.
        """
        bounds = InputBounds(
            self._network, self._model, question.threat, question.x, question.leader
        )
        flips_at = question.flips_at
        radius = bounds.plain_radius(flips_at) if question.seeks_radius else 0.0
        if question.budgets:
            undecided = [budget for budget in question.budgets if radius < budget < flips_at]
            radius = max(radius, bounds.largest_budget(undecided, self._seconds))
        else:
            radius = bounds.widened(radius, flips_at, self._seconds)

        work = Work(_SHARE_FOR_THE_WITNESS * self._seconds) if bounds.needed_work else None
        if radius > 0 and math.isfinite(flips_at) and bounds.holds(flips_at, work):
            return flips_at
        return radius


class InputBounds:
    """For one input. `x` is a batch of that one, and `threat` is its own.

    Attributes:
        needed_work: Whether some ball held only after tightening or branching.
    """

    def __init__(
        self, network: Network, model: Layered, threat: Threat, x: Tensor, leader: int
    ) -> None:
        self._network = network
        self._model = model
        self._threat = threat
        self._x = network.place(x).cpu().double()
        self._clean = model.trace(self._x.flatten().numpy())
        self._leader = leader
        self.needed_work = False
        # A target cannot lead while it stays behind any one class, such as the leader.
        self._rivals = [k for k in range(network.classes) if k != leader]
        if threat.target is not None:
            self._rivals = [int(threat.target)]
        contrasts = np.zeros((len(self._rivals), network.classes))
        contrasts[:, leader] = 1
        contrasts[range(len(self._rivals)), self._rivals] -= 1
        self._terms_of_leads = model.logits.through(contrasts).terms

    def holds(self, radius: float, work: Work | None = None) -> bool:
        """Whether no flip lies within `radius`. Without `work`, only plain bounds are tried."""
        ball = Ball(self._threat, self._x, radius)
        logits = self._clean.logits
        allowed = slack(self._network, ball, self._x, logits, self._leader)
        leads = (logits[self._leader] - logits - allowed)[self._rivals]
        if not (leads > 0).all():
            return False
        try:
            relaxation, still_open = self._relaxed(ball, leads, None)
            if not len(still_open.clean):
                return True
            if work is None or not _suits_a_core(relaxation.undecided, ball):
                return False
            relaxation, still_open = self._relaxed(ball, leads, work)
        except Hopeless:
            return False
        does_hold = not len(still_open.clean)
        if not does_hold and relaxation.undecided:
            core = Core(relaxation.undecided, ball)
            does_hold = Branching(core, core.goals(still_open), work).succeeds()
        self.needed_work |= does_hold
        return does_hold

    def _relaxed(
        self, ball: Ball, leads: Vector, work: Work | None
    ) -> tuple[Relaxation, Functions]:
        """With the leads that plain bounds leave open. `work` goes to tightening the ranges."""
        tighten = None if work is None else partial(_tightened, ball, work)
        with np.errstate(over="ignore", invalid="ignore"):
            relaxation = Relaxation(self._model, self._clean, ball, tighten)
            functions = relaxation.functions(self._terms_of_leads, leads)
            is_open = ~(relaxation.lower_bounds(functions) > 0)
        return relaxation, functions[np.flatnonzero(is_open)]

    def plain_radius(self, flips_at: float) -> float:
        """By plain bounds, to a few percent. `flips_at` is the nearest known flip, or `inf`."""
        radius = self._furthest_worth_trying(flips_at)
        if self.holds(radius):
            return radius
        for divisor in _DESCENTS:
            failing = radius
            radius /= divisor
            if radius > 0 and self.holds(radius):
                break
        else:
            return 0.0
        while failing > _PLAIN_RADIUS_WITHIN * radius:
            middle = math.sqrt(radius * failing)
            if self.holds(middle):
                radius = middle
            else:
                failing = middle
        return radius

    def widened(self, radius: float, flips_at: float, seconds: float) -> float:
        """It first tries for just short of the flip, which small models reach, and then bisects."""
        failing = self._furthest_worth_trying(flips_at)
        attempt = _NEAR_THE_FLIP * failing
        for _ in range(1 + _BISECTIONS):
            if not 0 < radius < _NEAR_THE_FLIP * failing or seconds <= 0:
                break
            allowed = _SHARE_PER_ATTEMPT * seconds
            work = Work(allowed)
            if self.holds(attempt, work):
                radius = attempt
            else:
                failing = attempt
            seconds -= allowed - work.seconds_left
            attempt = math.sqrt(radius * failing)
        return radius

    def largest_budget(self, budgets: Sequence[float], seconds: float) -> float:
        """The largest of these that it certifies, or 0. It works upwards, until one fails."""
        work = Work(seconds)
        largest = 0.0
        for budget in sorted(budgets):
            if not self.holds(budget, work if seconds else None):
                break
            largest = budget
        return largest

    def _furthest_worth_trying(self, flips_at: float) -> float:
        """Without a known flip, that is across the whole box, or far past the input's own size."""
        if math.isfinite(flips_at):
            return flips_at
        if self._threat.box is not None:
            low, high = self._threat.box
            across = float(self._threat.distance((high - low) + torch.zeros_like(self._x)))
            if math.isfinite(across):
                return across
        return 1 + float(self._threat.distance(self._x))


def _suits_a_core(layers: dict[int, Undecided], ball: Ball) -> bool:
    units = sum(len(one.low) for one in layers.values())
    return 0 < units * (units + len(ball.units)) <= _MOST_DENSE_VALUES


def _tightened(
    ball: Ball, work: Work, functions: Functions, layers: dict[int, Undecided]
) -> Vector:
    """Lower bounds that each have lower lines of their own, if that is within reach."""
    count = len(functions.clean)
    units = sum(len(one.low) for one in layers.values())
    cost = 2 * (_TIGHTENING.steps + 2) * count * work_of_a_bound(units, len(ball.units))
    if cost > _SHARE_FOR_TIGHTENING * work.left:
        return np.full(count, -np.inf)
    core = Core(layers, ball)
    quick = core.float()
    goals = core.goals(functions)
    bounds = []
    for rows in torch.arange(count).split(_ROWS_AT_ONCE):
        _, tuned = ascend(quick, goals[rows].float(), core.untuned(len(rows)), _TIGHTENING, work)
        bounds.append(core.bound(goals[rows], tuned).values)
    return torch.cat(bounds).numpy()
