"""Projected gradient descent on an input's lead, at a fixed radius."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.attacks.problem import Problem, Shortest, places_of
from rayprobe.attacks.turns import turned
from rayprobe.rays.vectors import as_matrix, dot, per_row

JUST_INSIDE = 1 - 5e-4
"""The share of a budget that is searched. It leaves room to carry a flip clear of rounding."""


class Descent:
    """Searches a ball round each input, and remembers how close each has come to flipping.

    Attributes:
        radius: Of each ball. It is just inside the input's budget.
        z: The point where each input's lead has been lowest.
    """

    def __init__(self, problem: Problem, shortest: Shortest, budget: Tensor) -> None:
        self.problem = problem
        self.radius = JUST_INSIDE * budget
        self._budget = budget
        self._shortest = shortest
        self._clean_leads = problem.lead(problem.clean)
        self._lowest_leads = torch.full_like(self._clean_leads, torch.inf)
        self.z = problem.origin()

    def standing(self, share: float = torch.inf) -> Tensor:
        """The places of the inputs that survive their budget with at most this `share` left."""
        survives = self._shortest.length(self.problem) > self._budget
        return places_of(survives & ~(self.shares_left() > share))

    def standing_among(self, rows: Tensor, share: float = torch.inf) -> Tensor:
        return rows[torch.isin(rows, self.standing(share))]

    def shares_left(self) -> Tensor:
        """The lowest lead that each input has had, as a share of its clean one."""
        return self._lowest_leads / self._clean_leads

    def look_at(self, rows: Tensor, z: Tensor) -> None:
        part = self.problem[rows]
        self._note(rows, part, z, part.logits(z))

    def run(
        self,
        rows: Tensor,
        z: Tensor,
        rival: Tensor | None,
        turns: Sequence[float],
        roughly: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Descends from `z`. Gives the point where each rival was least behind, and by how much.

        An input leaves once it flips, or once a step leaves it where it was.
        """
        part = self.problem[rows]
        if roughly:
            part = part.roughly()
        best_z = z.clone()
        least_gaps = torch.full_like(self.radius[rows], torch.inf)
        places = part.each()  # Among `rows`, of the inputs that are left.
        for turn in (*turns, None):  # The last round only looks at where the turns led.
            if not len(places):
                break
            logits, pullback = part.linearise(z)
            leads = self._note(rows, part, z, logits)
            weights = part.contrast(logits, None if rival is None else rival[places])
            gaps = -dot(weights, logits)
            is_closer = gaps < least_gaps[places]
            best_z[places] = z.where(per_row(is_closer, z), best_z[places])
            least_gaps[places] = gaps.where(is_closer, least_gaps[places])
            if turn is None:
                break

            radius = self.radius[rows]
            before = z
            z = turned(part, z, pullback(weights), turn, radius, radius)
            has_moved = as_matrix(z - before).abs().amax(1) > 0
            going = places_of(has_moved & part.is_undecided(leads))
            if len(going) < len(places):
                part = part[going]
                rows = rows[going]
                places = places[going]
                z = z[going]
        return best_z, least_gaps

    def _note(self, rows: Tensor, part: Problem, z: Tensor, logits: Tensor) -> Tensor:
        leads = self._shortest.offer(part, z, logits)
        is_lower = leads < self._lowest_leads[rows]
        self.z[rows] = z.where(per_row(is_lower, z), self.z[rows])
        self._lowest_leads[rows] = leads.where(is_lower, self._lowest_leads[rows])
        return leads
