"""Takes one stretch of each ray through the front of a network, as its exact linear pieces.

At each cut, the points where a unit switches are added by interpolation. Before that, runs of
pieces are handed to the bands as cells. A cell that they clear is dropped, and the others go on
exactly to the next cut, so no layer is computed twice.

The invariant: from a ray's start to its entry in `ends`, every ε lies either on the polyline, which
is exact, or in a cell that `judgement.is_clear` has passed.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Band, Call, Switching
from rayprobe.rays.effort import Tuning
from rayprobe.rays.provers import judgement
from rayprobe.rays.provers.bands import BOX, PASSES_PER_CELL, box_call
from rayprobe.rays.provers.cells import FAR_AHEAD, Cell, Leads, Request
from rayprobe.rays.provers.front import Front
from rayprobe.rays.provers.polyline import Polyline
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import starts_of_runs

_LEAST_QUOTA = 4
_MOST_SPLITS = 100  # Of one layer. A maximum needs a round for each of its winners.
# Patches hand over late, where bands hold on more pieces. Timed on ResNet-18.
_LONGER_CELLS_AT_HANDOVER = 2.5


class Window:
    """A polyline on its way through the network. `line` holds the values from before step `place`.

    Attributes:
        ends: Where each ray's stretch ends. It is cut short if it outgrows its `quota` of points.
        work: What each ray has cost.
        most_points: The most points that each ray has held.
        clear_shares: The share of the cells that were clear at each cut tried, by its number.
    """

    def __init__(
        self,
        program: Program,
        front: Front,
        tuning: Tuning,
        request: Request,
        line: Polyline,
        place: int,
        quota: int,
    ) -> None:
        self._program = program
        self._front = front
        self._tuning = tuning
        self._request = request
        self._line = line
        self._first_place = place
        self._quota = max(_LEAST_QUOTA, quota)
        self.ends = request.end.clone()
        self.work = torch.zeros_like(request.end)
        self.most_points = line.owner.bincount().double()
        self.clear_shares: dict[int, float] = {}

    def clip(self, threat: Threat) -> None:
        """Holds the inputs to the threat's box, with a point wherever one of them meets it."""
        line = self._line
        self._split(BOX, lambda: box_call(threat, line.values[0]))
        line.values[0] = threat.clip(line.values[0])

    def first_cell_in_doubt(self) -> Cell:
        """For each ray, its first cell that is not clear, or else its whole stretch."""
        self._walk_the_front()
        front = self._front
        work = self.work + 2 * (front.remaining[0] - front.remaining[front.cuts[0]])
        work += PASSES_PER_CELL * front.remaining[front.end]
        far_ahead = torch.full_like(self._request.slack, FAR_AHEAD)
        clear = Leads(far_ahead, far_ahead.clone(), torch.zeros_like(far_ahead))
        result = Cell(self._request.start.clone(), self.ends.clone(), clear, work)
        if not self._line.joined.any():
            return result

        # Where the front reaches the logits, a cell of one piece is an exact line.
        cells = self._line.cells(1 if front.is_whole else self._tuning.pieces_per_cell)
        owner = self._line.owner[cells[:, 0]]
        leads = self._leads(cells, front.end)
        in_doubt = (~judgement.is_clear(leads, self._request.slack[owner])).nonzero()[:, 0]
        first = in_doubt[starts_of_runs(owner[in_doubt])]
        rays = owner[first]
        result.start[rays] = self._line.eps[cells[first, 0]]
        result.end[rays] = self._line.eps[cells[first, -1]]
        result.leads.first[rays] = leads.first[first]
        result.leads.last[rays] = leads.last[first]
        result.leads.radius[rays] = leads.radius[first]
        return result

    def _walk_the_front(self) -> None:
        program = self._program
        front = self._front
        line = self._line
        for place in range(self._first_place, front.end):
            if place in front.cuts:
                is_worth_bounding = (
                    len(line) * front.remaining[place] >= self._tuning.worth_bounding
                )
                if is_worth_bounding and place >= front.cuts[front.opening]:
                    self._drop_clear_cells(place)
                if not len(line):
                    return
                self._split_at_cut(place)
            program.walk(line.values, len(line), program.run, [program.steps[place]])

    def _split_at_cut(self, place: int) -> None:
        front = self._front
        line = self._line
        step = self._program.steps[place]
        self._split(step.rule, lambda: self._program.call(step, line.values, len(line)))
        points = line.owner.bincount(minlength=len(self.ends)).double()
        self.most_points = torch.maximum(self.most_points, points)
        next_cut = next((cut for cut in front.cuts if cut > place), front.end)
        self.work += points * (front.remaining[place] - front.remaining[next_cut])

    def _split(self, rule: Switching, present_call: Callable[[], Call]) -> None:
        """Adds points until no unit of this layer switches between two neighbours."""
        line = self._line
        for _ in range(_MOST_SPLITS):
            call = present_call()
            after, fraction = rule.breaks(call, call.args[0].value, line.joined[:-1])
            has_grown = line.insert(after, fraction, self._quota, self.ends)
            if not has_grown or rule.breaks_once:
                return
        for value in line.values.values():  # They are not exact, and NaN proves nothing.
            value.fill_(torch.nan)

    def _leads(self, cells: Tensor, place: int) -> Leads:
        """Bounds on these cells, by bands from `place` to the logits."""
        line = self._line
        leader = self._request.leader[line.owner[cells[:, 0]]]
        if place < len(self._program.steps):
            return Leads.of(self._program.leads(line.bands(cells), leader, place), leader)
        logits = self._program.output(line.values, len(line)).cpu().double()
        at_points = logits.gather(1, self._request.leader[line.owner, None]) - logits
        return Leads.of(Band(at_points[cells[:, 0]], at_points[cells[:, -1]]), leader)

    def _drop_clear_cells(self, place: int) -> None:
        line = self._line
        pieces = self._tuning.pieces_per_cell
        if place > 0 and place == self._front.handover:
            pieces = int(_LONGER_CELLS_AT_HANDOVER * pieces)
        cells = line.cells(pieces)
        owner = line.owner[cells[:, 0]]
        slack = self._request.slack[owner]
        leads = self._leads(cells, place)
        is_clear = judgement.is_clear(leads, slack)
        self.clear_shares[self._front.cuts.index(place)] = float(is_clear.double().mean())

        # What lies past a flip can wait for the next window, so the stretch ends there.
        highest_at_end = leads.last + leads.radius + judgement.SLACKS_PAST_A_CROSSING * slack
        ends_flipped = (highest_at_end < 0).any(1)
        self.ends.scatter_reduce_(0, owner[ends_flipped], line.eps[cells[ends_flipped, -1]], "amin")
        is_kept = ~is_clear & (line.eps[cells[:, 0]] < self.ends[owner])
        if not is_kept.all():
            line.keep(cells[is_kept])
