"""Follows the exact linear pieces through the front of a network, and bounds its last layers.

Bands widen at every layer, so they fail on a deep network. But a ray's pieces can be followed: at
each switching layer, the points where a unit switches are added by interpolation. At a cut, runs
of pieces become cells for the bands. Cells that the bands prove are dropped, and the rest go on
exactly to the next cut, so no layer is computed twice.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Band, Call, Switching
from rayprobe.graph.steps import Step
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.bands import BOX, PASSES_PER_CELL, USUAL_CELLS, box_call
from rayprobe.rays.provers.base import FAR_AHEAD, Cell, lines
from rayprobe.rays.provers.front import Front
from rayprobe.rays.provers.local import traced
from rayprobe.rays.provers.polyline import Polyline

_PIECES_PER_CELL = 32
_PIECES_PER_LATE_CELL = 80
_WORTH_BOUNDING = 3e8  # Less work than this is quicker to do than to try to avoid.
_LEAST_PER_RAY = 256
_MOST_ROUNDS = 100
_SHORTENINGS = 4
_FOLLOWED_SHARE = 0.7  # Of the layers after a gate, about this share comes before the cut.
_PATCH_SHARE = 0.15  # A piece that is followed as a patch costs about this share of a pass.


class Follower:
    def __init__(self, rays: Rays, front: Front) -> None:
        self._rays = rays
        self._front = front
        self._density = torch.zeros(len(rays), dtype=torch.float64)  # Pieces per unit of ε.

    @property
    def rays_at_once(self) -> int:
        return 1 if self._front.handover else max(1, self._points // _LEAST_PER_RAY)

    @property
    def _points(self) -> int:
        return self._fitting(self._front.patches if self._front.handover else self._front.points)

    def _fitting(self, points: int) -> int:
        network = self._rays.network  # A batch that was made smaller makes windows smaller too.
        shrunk = min(1, network.batch_size / network.suitable_batch(network.device.type))
        return max(16, int(points * shrunk))

    def _ends(self, rows: Tensor, start: Tensor, end: Tensor, program: Program) -> Polyline:
        owner = torch.arange(len(rows)).repeat_interleave(2)
        eps = torch.stack([start, end], 1).flatten()
        x = program.cast(self._rays.unclipped(rows[owner], eps, program.dtype))
        return Polyline(owner, eps, torch.tensor([True, False]).repeat(len(rows)), {0: x})

    def gates(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """By ray, the units that differ between its ends: in the box, and then at each cut."""
        program = self._rays.network.program()
        threat = self._rays.threat
        counts = []
        for part in torch.arange(len(rows)).split(max(1, self._rays.network.batch_size // 2)):
            line = self._ends(rows[part], start[part], end[part], program)
            found = [torch.zeros(len(part), dtype=torch.long)]
            if threat.box:
                found = [BOX.differing(box_call(threat, line.values[0]), line.values[0])]
                line.values[0] = threat.clip(line.values[0])

            def visit(step: Step, call: Call, found: list[Tensor] = found) -> Tensor:
                if isinstance(step.rule, Switching):
                    found.append(step.rule.differing(call, call.args[0].value))
                return program.run(step, call)

            program.walk(line.values, len(line), visit, program.steps[: self._front.cuts[-1] + 1])
            counts.append(torch.stack(found, 1))
        return torch.cat(counts).double()

    def cost(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        front = self._front
        gates = self.gates(rows, start, end)
        self._density[rows] = (gates.sum(1) / (end - start)).nan_to_num(0, 0)
        after = torch.tensor([front.remaining[place] for place in (0, *front.cuts)]).double()
        if front.handover:
            after = torch.full_like(after, _PATCH_SHARE * front.remaining[0] / _FOLLOWED_SHARE)
        windows = 2 + gates.sum(1) / (front.patches if front.handover else front.points)
        tail = USUAL_CELLS * PASSES_PER_CELL * front.remaining[front.end]
        return _FOLLOWED_SHARE * gates @ after + 2 * windows * front.remaining[0] + tail

    def first_width(self, rows: Tensor) -> Tensor:
        return self._points / min(len(rows), self.rays_at_once) / self._density[rows]

    def _by_patches(
        self, rows: Tensor, start: Tensor, end: Tensor, program: Program
    ) -> tuple[Polyline, Tensor] | None:
        """The polyline at the handover, and its end: a crowded stretch is cut short.

        That cannot help where a crowd of units switches at one point, as on a flat picture.
        """
        for _ in range(_SHORTENINGS if self._front.handover else 0):
            ends = self._ends(rows, start, end, program)
            if line := traced(
                program, self._rays.threat, ends, self._front.handover, 2 * self._points
            ):
                return line, end
            end = start.lerp(end, 1 / 3)
        return None

    def cell(
        self,
        rows: Tensor,
        start: Tensor,
        end: Tensor,
        leader: Tensor,
        slack: Tensor,
        dtype: torch.dtype,
    ) -> Cell:
        program = self._rays.network.program(dtype)
        share = self._points // len(rows)
        front = self._front
        threat = self._rays.threat
        if found := self._by_patches(rows, start, end, program):
            line, end = found
            window = _Window(program, front, line, end, leader, slack, 3 * share)
            window.work += len(line) * _PATCH_SHARE * front.remaining[0]
            cell = window.first_in_doubt(start, front.handover)
        else:
            quota = 2 * (self._fitting(front.points) // len(rows))
            line = self._ends(rows, start, end, program)
            window = _Window(program, front, line, end, leader, slack, quota)
            if threat.box:
                window.split(BOX, lambda values: box_call(threat, values[0]))
                window.line.values[0] = threat.clip(window.line.values[0])
            cell = window.first_in_doubt(start, 0)
        growth = (share / window.most_points).clamp(max=4 if self._front.is_whole else 2)
        is_clear = cell.first.amin(1) == FAR_AHEAD
        cell.next_width = (growth * (window.ends - start)).where(is_clear, torch.nan)
        return cell


class _Window:
    """One stretch of each ray, on its way through the network."""

    def __init__(
        self,
        program: Program,
        front: Front,
        line: Polyline,
        ends: Tensor,
        leader: Tensor,
        slack: Tensor,
        quota: int,
    ) -> None:
        self.program = program
        self.front = front
        self.line = line
        self.leader = leader
        self.slack = slack
        self.quota = max(4, quota)
        self.ends = ends.clone()
        self.work = torch.zeros_like(ends)
        self.most_points = line.owner.bincount().double()

    def split(self, rule: Switching, call_on: Callable[[dict[int, Tensor]], Call]) -> None:
        """Adds points until no unit of this layer switches between two neighbours."""
        line = self.line
        for _ in range(_MOST_ROUNDS):
            call = call_on(line.values)
            breaks = rule.breaks(call, call.args[0].value, line.joined[:-1])
            if not line.insert(*breaks, self.quota, self.ends) or rule.breaks_once:
                return
        for value in line.values.values():  # These are not exact, and NaN proves nothing.
            value.fill_(torch.nan)

    def first_in_doubt(self, start: Tensor, reached: int) -> Cell:
        """Each ray's first cell that is not safe, or else its whole stretch.

        The line holds the values from before the step at place `reached`.
        """
        program = self.program
        front = self.front
        line = self.line
        shares: dict[int, float] = {}
        for place, step in enumerate(program.steps[reached : front.end], reached):
            if place in front.cuts:
                worthwhile = len(line) * front.remaining[place] >= _WORTH_BOUNDING
                if worthwhile and place >= front.cuts[front.opening]:
                    shares[front.cuts.index(place)] = self._drop_safe_cells(place)
                if not len(line):
                    break
                self.split(step.rule, partial(self._call, step))
                counts = line.owner.bincount(minlength=len(self.ends)).double()
                self.most_points = torch.maximum(self.most_points, counts)
                self.work += counts * (
                    front.remaining[place] - front.remaining[self._next_cut(place)]
                )
            program.walk(line.values, len(line), program.run, [step])
        _adapt(front, shares)

        far = torch.full_like(self.slack, FAR_AHEAD)
        work = (
            self.work
            + 2 * (front.remaining[0] - front.remaining[front.cuts[0]])
            + PASSES_PER_CELL * front.remaining[front.end]
        )
        result = Cell(
            start.clone(), self.ends.clone(), far, far.clone(), torch.zeros_like(far), work
        )
        if line.joined.any():
            cells = line.cells(1 if front.is_whole else _PIECES_PER_CELL)
            owner, bounds, is_safe = self._bounded(cells, front.end)
            doubted = (~is_safe).nonzero()[:, 0]
            doubted = doubted[owner[doubted].diff(prepend=owner.new_tensor([-1])) != 0]
            found = line.eps[cells[:, 0]], line.eps[cells[:, -1]], *bounds
            for column, values in zip(
                (result.start, result.end, result.first, result.last, result.radius),
                found,
                strict=True,
            ):
                column[owner[doubted]] = values[doubted]
        return result

    def _call(self, step: Step, values: dict[int, Tensor]) -> Call:
        return self.program.call(step, values, len(self.line))

    def _next_cut(self, place: int) -> int:
        return next((cut for cut in self.front.cuts if cut > place), self.front.end)

    def _bounded(
        self, cells: Tensor, place: int
    ) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor], Tensor]:
        """Each cell's ray, its bounds on the leads, and whether the leader is ahead throughout."""
        line = self.line
        owner = self.line.owner[cells[:, 0]]
        if place == len(self.program.steps):
            logits = self.program.output(line.values, len(line)).cpu().double()
            leads = logits.gather(1, self.leader[line.owner, None]) - logits
            band = Band(leads[cells[:, 0]], leads[cells[:, -1]])
        else:
            band = self.program.leads(line.bands(cells), self.leader[owner], place)
        first, last, radius = lines(band, self.leader[owner])
        return (
            owner,
            (first, last, radius),
            (torch.minimum(first, last) - radius > self.slack[owner]).all(1),
        )

    def _drop_safe_cells(self, place: int) -> float:
        """Gives the share of the cells that were safe."""
        # Patches hand over late, where the bands hold on more. What fails is cut finer later.
        is_late = place == self.front.handover
        cells = self.line.cells(_PIECES_PER_LATE_CELL if is_late and place else _PIECES_PER_CELL)
        owner, (_, last, radius), is_safe = self._bounded(cells, place)
        # What lies past a certain flip can wait for the next window.
        flips = (last + radius + 3 * self.slack[owner] < 0).any(1)
        self.ends.scatter_reduce_(0, owner[flips], self.line.eps[cells[flips, -1]], "amin")
        wanted = self.line.eps[cells[:, 0]] < self.ends[owner]
        if (is_safe | ~wanted).any():
            self.line.keep(cells[~is_safe & wanted])
        return float(is_safe.double().mean())


def _adapt(front: Front, shares: dict[int, float]) -> None:
    """Opens the next window at about the earliest cut where most cells hold."""
    if shares and shares[min(shares)] > 0.9:
        front.opening = max(0, min(shares) - 1)
    elif shares:
        holding = [cut for cut, share in shares.items() if share > 0.3]
        front.opening = min(len(front.cuts) - 1, max(shares) + 1, *holding)
