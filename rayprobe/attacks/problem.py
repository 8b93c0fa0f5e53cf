"""A batch of inputs as an attack sees it, and the shortest flips that have been found for it."""

import copy
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.graph.gradients import Linearised
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.geometry import lead, without_class
from rayprobe.rays.threat import norm_of, room_at
from rayprobe.rays.vectors import dot, finite_rows, like, norms, per_row

_MANY_FEATURES = 20_000  # Between CIFAR's pictures and ImageNet's.

# Where low precision leaves less than this share of the clean lead, a full pass gives the logits.
_NEARLY_FLIPPED = 0.1

_OUT_OF_REACH = 0.1  # A move that still lacks this share of its gain is held back by the box.


def places_of(flags: Tensor) -> Tensor:
    """Where they are true. This waits for the device, which indexing with the result does not."""
    return flags.cpu().nonzero()[:, 0]


class Problem:
    """The inputs under attack, with their threat.

    Attacks work on a perturbation `z` in multiples of each feature's scale, so that its plain norm
    is the distance. `problem[rows]` is the same problem for some of the inputs.

    Attributes:
        rows: The place of each input in the batch that the attack was given.
        clean: The logits at `z` = 0.
        leader: The class there.
        target: The class to reach, if there is one.
        gradients: Where they come from: the model, unless `surrogates.py` has wrapped it.
        may_be_rough: Whether `roughly` changes anything.
        room: What the box and the mask leave for `z`, if there is a box.
        has_many_features: Whether the inputs are so large that attacks take fewer steps.
    """

    def __init__(self, x: Tensor, context: Context) -> None:
        self.x = x.detach()
        self.context = context
        self.threat = context.threat
        self.norm = norm_of(self.threat)
        self.rows = torch.arange(len(x), device=x.device)
        self.clean = context.logits
        self.leader = self.clean.argmax(1)
        self.target = None if self.threat.target is None else context.rival
        self.gradients: Gradients = _of_the_model
        self.may_be_rough = context.rough_linearise is not None
        self.has_many_features = x[0].numel() > _MANY_FEATURES
        # Clipping a perturbation would take it out of a subspace, so there only points are clipped.
        self.room = None if self.threat.subspace else room_at(self.threat, self.x)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor) -> Self:
        part = copy.copy(self)
        part.x = self.x[rows]
        part.rows = self.rows[rows]
        part.clean = self.clean[rows]
        part.leader = self.leader[rows]
        part.threat = self.threat[rows]
        if self.target is not None:
            part.target = self.target[rows]
        if self.room is not None:
            part.room = self.room[rows]
        return part

    def with_gradients(self, gradients: "Gradients") -> Self:
        """The same problem, to any attack, but for where its gradients come from."""
        wrapped = copy.copy(self)
        wrapped.gradients = gradients
        wrapped.may_be_rough = False
        return wrapped

    def roughly(self) -> Self:
        """For steps that are far longer than the rounding of low precision."""
        return self.with_gradients(_in_low_precision) if self.may_be_rough else self

    def in_full_precision(self) -> Self:
        return self.with_gradients(_of_the_model)

    def origin(self) -> Tensor:
        """The perturbation that changes nothing."""
        return torch.zeros_like(self.x)

    def each(self) -> Tensor:
        """The places of the inputs in this problem, from 0."""
        return torch.arange(len(self), device=self.x.device)

    def far_distance(self) -> Tensor:
        """For each input, a distance that is more than enough to wipe it out."""
        return 1 + self.norm.length(self.scaled(self.x))

    def spreads(self) -> Tensor:
        """The range of each input's values, in `z`. With a scale, or for a flat input, it is 1."""
        if self.threat.scale is not None:
            return self.x.new_ones(len(self))
        values = self.x.flatten(1)
        spreads = values.amax(1) - values.amin(1)
        return spreads.where(spreads > 0, 1)

    def scaled(self, perturbation: Tensor) -> Tensor:
        """From the input's own units to a `z`."""
        if self.threat.scale is not None:
            perturbation = perturbation / like(self.threat.scale, perturbation)
        return self._masked(perturbation)

    def _masked(self, z: Tensor) -> Tensor:
        if self.threat.mask is None:
            return z
        return z.where(self.threat.mask.to(z.device), 0)

    def inside(self, z: Tensor) -> Tensor:
        """The nearest perturbation that the threat allows."""
        if self.room is not None:
            return self.room.clamp(z)
        if self.threat.subspace is not None:
            return self.threat.subspace(z)
        return self._masked(z)

    def points(self, z: Tensor) -> Tensor:
        """The inputs after `z`, as the model gets them."""
        return self.threat.clip(self.x + self.threat.in_units(z))

    def logits(self, z: Tensor) -> Tensor:
        logits, _ = self.context.linearise(self.points(z), gradient=False)
        return logits

    def linearise(self, z: Tensor) -> Linearised:
        """The logits at `z`, and the map from weights on them to a gradient in `z`."""
        points = self.points(z)
        logits, pullback = self.gradients(self, points)

        def gradient_in_z(weights: Tensor) -> Tensor:
            gradient = self.threat.in_units(pullback(weights))
            if self.threat.subspace is None:
                return gradient
            is_unclipped = points == self.x + self.threat.in_units(z)
            return self.threat.subspace(gradient * is_unclipped)

        return logits, gradient_in_z

    def lead(self, logits: Tensor) -> Tensor:
        """How far each input is from flipping. It is negative once the attack has succeeded."""
        return lead(logits, self.leader, self.target).where(finite_rows(logits), torch.inf)

    def is_undecided(self, leads: Tensor) -> Tensor:
        """Whether an attack at a budget goes on. A random model errs more often past a flip."""
        return (leads >= 0) | self.context.random

    def rivals(self, logits: Tensor, count: int) -> Tensor:
        """For each input, up to `count` classes that are worth reaching, the highest first."""
        if self.target is not None:
            return self.target[:, None]
        others = without_class(logits, self.leader)
        return others.topk(min(count, logits.shape[1] - 1)).indices

    def contrast(self, logits: Tensor, rival: Tensor | None) -> Tensor:
        """The weights on the logits that give the rival's less that of the class in its way.

        Without a `rival`, the highest one at these logits is meant.
        """
        if rival is None:
            rival = self.rivals(logits, 1)[:, 0]
        in_the_way = self.leader
        if self.target is not None:
            in_the_way = without_class(logits, rival).argmax(1)
        classes = logits.shape[1]
        return (one_hot(rival, classes) - one_hot(in_the_way, classes)).to(logits.dtype)

    def cross_entropy_weights(self, logits: Tensor) -> Tensor:
        """The weights on the logits that raise the leader's loss, or lower the target's.

        They are proportional to the loss's own, which underflow on a confident input.
        """
        k = self.leader if self.target is None else self.target
        weights = without_class(logits, k).softmax(1) - one_hot(k, logits.shape[1])
        return weights if self.target is None else -weights

    def shortest_move(self, z: Tensor, gradient: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        """The shortest move from `z` that adds `gain` to a linear function, and its length.

        The length is infinite if the box has no such move.
        """
        room = None if self.room is None else self.room.left_after(z)
        move = self.norm.shortest_move(gradient, gain, room)
        reaches = gain - dot(gradient, move) <= _OUT_OF_REACH * gain.abs()
        return move, self.norm.length(move).where(reaches, torch.inf)

    def noise(self) -> Tensor:
        """Standard normal, from each input's own generator."""
        generators = [self.context.generators[row] for row in self.rows.tolist()]
        draws = [torch.randn(self.x.shape[1:], generator=source) for source in generators]
        return like(torch.stack(draws), self.x)


Gradients = Callable[[Problem, Tensor], Linearised]
"""From some inputs and a point for each, to the logits there and their pullback."""


def _of_the_model(problem: Problem, points: Tensor) -> Linearised:
    return problem.context.linearise(points)


def _in_low_precision(problem: Problem, points: Tensor) -> Linearised:
    """No flip is taken on its word, and a gradient that it loses is taken in full precision."""
    context = problem.context
    assert context.rough_linearise is not None
    logits, rough_pullback = context.rough_linearise(points)
    is_far = problem.lead(logits) > _NEARLY_FLIPPED * problem.lead(problem.clean)
    doubted = places_of(~(is_far & finite_rows(logits)))
    if len(doubted):
        in_full, _ = context.linearise(points[doubted], gradient=False)
        logits = logits.index_copy(0, doubted.to(logits.device), in_full)

    def pullback(weights: Tensor) -> Tensor:
        gradient = rough_pullback(weights)
        lost = places_of(norms(gradient) == 0)
        if len(lost):
            gradient[lost] = context.gradient(points[lost], weights[lost])
        return gradient

    return logits, pullback


class Shortest:
    """The shortest perturbation that has been seen to flip each input of a whole batch.

    An attack offers it every point that it evaluates, from any part of the `whole` problem.
    """

    def __init__(self, whole: Problem) -> None:
        self._whole = whole
        self._z = torch.full_like(whole.x, torch.nan)
        self._length = whole.x.new_full((len(whole),), torch.inf)

    def fresh(self) -> "Shortest":
        """Another for the same batch, which has seen nothing yet."""
        return Shortest(self._whole)

    def length(self, part: Problem) -> Tensor:
        """For each input of `part`; `inf` where no flip has been seen."""
        return self._length[part.rows]

    def z(self, part: Problem) -> Tensor:
        """For each input of `part`; zero where no flip has been seen."""
        return self._z[part.rows].nan_to_num(nan=0)

    def offer(self, part: Problem, z: Tensor, logits: Tensor) -> Tensor:
        """Keeps each `z` that flips its input and is the shortest so far. Gives the leads there."""
        leads = part.lead(logits)
        length = part.norm.length(z)
        rows = part.rows
        is_better = (leads < 0) & (length < self._length[rows])
        # Choosing rows by a mask would wait for the device, at every step of every attack.
        self._z[rows] = z.where(per_row(is_better, z), self._z[rows])
        self._length[rows] = length.where(is_better, self._length[rows])
        return leads

    def merge(self, other: "Shortest") -> None:
        is_better = other._length < self._length
        self._z[is_better] = other._z[is_better]
        self._length[is_better] = other._length[is_better]

    def perturbation(self) -> Tensor:
        """An attack's result: in the input's own units, and NaN where no flip was seen."""
        found = self._whole.threat.in_units(self._z)
        return found.where(per_row(self._length.isfinite(), found), torch.nan)
