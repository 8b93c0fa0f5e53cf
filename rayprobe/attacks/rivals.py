"""Finds the classes whose boundaries look nearest, by linearising the model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.problem import Problem
from rayprobe.graph.gradients import Pullback
from rayprobe.rays.geometry import without_class
from rayprobe.rays.vectors import as_matrix, dot, norms, per_row

# A step that lands exactly on the boundary is carried this much further, so that it crosses. It is
# a length, and it gains at most the clean lead.
_NUDGE = 1e-4
# A boundary that lies outside the box ranks after all others, since it may bend into it.
_OUTSIDE_THE_BOX = 1e30
_SIZE_OF_A_TRIAL = 0.01  # For each feature, as a share of the input's spread.


@dataclass(frozen=True)
class _Shortlist:
    """How the candidates are picked where there are too many classes to linearise them all.

    Attributes:
        highest: How many are taken for their logits.
        steepest: How many more are taken for how far random moves shift their logits.
        trials: How many such moves are tried.
    """

    highest: int
    steepest: int
    trials: int


_SHORTLIST = _Shortlist(highest=8, steepest=12, trials=12)
_SHORTLIST_FOR_MANY_FEATURES = _Shortlist(highest=4, steepest=1, trials=1)  # From ResNet-18.


@dataclass(frozen=True)
class Boundaries:
    """The linearised boundaries of some rivals. Each tensor runs by input, and then by rival.

    Attributes:
        gradients: Of each rival's gain on the class in its way.
        moves: The shortest that cross each boundary.
        lengths: Theirs. It is huge if the box has no such move, and infinite if there is none.
    """

    classes: Tensor
    gradients: Tensor
    moves: Tensor
    lengths: Tensor

    def __getitem__(self, index: Tensor | tuple[Tensor, Tensor]) -> "Boundaries":
        return Boundaries(
            self.classes[index], self.gradients[index], self.moves[index], self.lengths[index]
        )

    @property
    def count(self) -> int:
        return self.classes.shape[1]

    def nearest(self, count: int) -> "Boundaries":
        """Up to so many for each input, the nearest first."""
        ranks = self.lengths.argsort(dim=1, stable=True)[:, :count]
        inputs = torch.arange(len(ranks), device=ranks.device)
        return self[inputs[:, None], ranks]


def linear_boundaries(
    problem: Problem, z: Tensor, logits: Tensor, pullback: Pullback, rivals: Tensor
) -> Boundaries:
    """From the model as it was linearised at `z`. Each rival takes one backward pass."""
    clean_leads = problem.lead(problem.clean)
    most_nudge = clean_leads.where(clean_leads > 0, torch.inf)
    gradients = []
    moves = []
    lengths = []
    for rival in rivals.T:
        weights = problem.contrast(logits, rival)
        gradient = pullback(weights)
        # The nudge is also a length in the input's own units, where rounding happens.
        slope = torch.minimum(norms(problem.scaled(gradient)), problem.norm.dual(gradient))
        gap = -dot(weights, logits)
        nudge = torch.minimum(_NUDGE * slope, most_nudge)
        move, length = problem.shortest_move(z, gradient, gap + nudge)
        can_move = as_matrix(move).abs().amax(1) > 0
        gradients.append(gradient)
        moves.append(move)
        lengths.append(length.masked_fill(length.isinf() & can_move, _OUTSIDE_THE_BOX))
    return Boundaries(
        rivals, torch.stack(gradients, 1), torch.stack(moves, 1), torch.stack(lengths, 1)
    )


def nearest_rivals(problem: Problem, count: int) -> Boundaries:
    """Up to `count` for each clean input. A class with a low logit may be among them."""
    candidates = _candidates(problem, count)
    origin = problem.origin()
    _, pullback = problem.roughly().linearise(origin)
    return linear_boundaries(problem, origin, problem.clean, pullback, candidates).nearest(count)


def _candidates(problem: Problem, least: int) -> Tensor:
    shortlist = _SHORTLIST_FOR_MANY_FEATURES if problem.has_many_features else _SHORTLIST
    highest = max(shortlist.highest, least - shortlist.steepest)
    count = highest + shortlist.steepest
    if problem.target is not None or problem.clean.shape[1] - 1 <= count:
        return problem.rivals(problem.clean, count)

    by_logit = problem.rivals(problem.clean, highest)
    closeness = without_class(_closeness(problem, shortlist.trials), problem.leader)
    by_slope = closeness.scatter(1, by_logit, -torch.inf).topk(shortlist.steepest).indices
    return torch.cat([by_logit, by_slope], 1)


def _closeness(problem: Problem, trials: int) -> Tensor:
    """For every class, how far random moves shift its gap to the leader, as a share of that gap.

    A forward pass shows all classes at once, where a backward pass shows one.
    """

    def gaps(logits: Tensor) -> Tensor:
        return logits.gather(1, problem.leader[:, None]) - logits

    clean_gaps = gaps(problem.clean)
    size = per_row(_SIZE_OF_A_TRIAL * problem.spreads(), problem.x)
    squared_shifts = torch.zeros_like(clean_gaps)
    for _ in range(trials):
        moved = problem.logits(problem.inside(size * problem.noise()))
        squared_shifts += (gaps(moved) - clean_gaps) ** 2
    return (squared_shifts.sqrt() / clean_gaps).nan_to_num(nan=0)
