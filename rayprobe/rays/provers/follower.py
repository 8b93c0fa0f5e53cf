"""A prover that follows a ray's exact linear pieces. It suits deep networks.

Bands widen at every layer, so they fail on a deep network. But the pieces of a stretch can be
followed through the network's front, as `window` does, and bands need bound only the rest. This
file predicts what that costs, and sizes the windows.
"""

from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.graph.batch_sizes import suitable_batch
from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Call, Switching
from rayprobe.graph.steps import Step
from rayprobe.rays.effort import Tuning
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.bands import BOX, PASSES_PER_RAY, box_call
from rayprobe.rays.provers.cells import FAR_AHEAD, Cell, Request
from rayprobe.rays.provers.front import Front
from rayprobe.rays.provers.local import traced
from rayprobe.rays.provers.polyline import Polyline
from rayprobe.rays.provers.window import Window

# The model of cost, fitted to ResNet-18 and `resnet4b`.
_FOLLOWED_SHARE = 0.7  # Of the layers after a switch, about this share is followed exactly.
_PATCH_SHARE = 0.15  # A piece that is followed as a patch costs about this share of a pass.

_LEAST_POINTS = 16
# A stretch is sized to fill its share of a window, and may overrun it by these factors.
_OVERRUN = 2
_OVERRUN_AFTER_PATCHES = 3
# The next stretch is at most this much wider. Where bands end the front, they must hold on it too.
_MOST_GROWTH = 4
_MOST_GROWTH_BEFORE_BANDS = 2
# A stretch with too many patches is cut to a third, this many times at most.
_SHORTENINGS = 4
_SHORTENED_TO = 1 / 3
# Shares of the cells that are clear at a cut: enough to try an earlier one, and to keep this one.
_NEARLY_ALL_CLEAR = 0.9
_ENOUGH_CLEAR = 0.3


class Follower:
    """A `Prover` whose cell is the first stretch of a window on which the leader is in doubt."""

    def __init__(self, rays: Rays, front: Front, tuning: Tuning) -> None:
        self._rays = rays
        self._front = front
        self._tuning = tuning
        self._pieces_per_eps = torch.zeros(len(rays), dtype=torch.float64)

    @property
    def rays_at_once(self) -> int:
        if self._front.handover:
            return 1
        return max(1, self._points // self._tuning.least_points_per_ray)

    @property
    def _points(self) -> int:
        """The size of a window."""
        if self._front.handover:
            return self._shrunk(self._front.patches)
        return self._shrunk(self._front.points)

    def _shrunk(self, points: int) -> int:
        """A batch that was made smaller, by the user or for lack of memory, shrinks windows too."""
        network = self._rays.network
        share = min(1, network.batch_size / suitable_batch(network.widest, network.device.type))
        return max(_LEAST_POINTS, int(points * share))

    def switches(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """By ray, the units that differ between its two ends: in the box, then at each cut."""
        rays_per_batch = max(1, self._rays.network.batch_size // 2)
        counts = []
        for part in torch.arange(len(rows)).split(rays_per_batch):
            counts.append(self._switches_of_a_batch(rows[part], start[part], end[part]))
        return torch.cat(counts).double()

    def _switches_of_a_batch(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        program = self._rays.network.program()
        threat = self._rays.threat
        x = self._ends(rows, start, end, program).values[0]
        counts = [torch.zeros(len(rows), dtype=torch.long)]
        if threat.box:
            counts = [BOX.differing(box_call(threat, x), x)]

        def count_and_run(step: Step, call: Call) -> Tensor:
            if isinstance(step.rule, Switching):
                counts.append(step.rule.differing(call, call.args[0].value))
            return program.run(step, call)

        steps = program.steps[: self._front.cuts[-1] + 1]
        program.walk({0: threat.clip(x)}, len(x), count_and_run, steps)
        return torch.stack(counts, 1)

    def cost(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        front = self._front
        switches = self.switches(rows, start, end)
        pieces = switches.sum(1)
        self._pieces_per_eps[rows] = (pieces / (end - start)).nan_to_num(nan=0, posinf=0)
        one_pass = front.remaining[0]
        if front.handover:
            following = pieces * _PATCH_SHARE * one_pass
            windows = 2 + pieces / front.patches
        else:
            work_after = torch.tensor([front.remaining[place] for place in (0, *front.cuts)])
            following = _FOLLOWED_SHARE * switches @ work_after.double()
            windows = 2 + pieces / front.points
        ends_of_windows = 2 * windows * one_pass
        bounding_the_rest = PASSES_PER_RAY * front.remaining[front.end]
        return following + ends_of_windows + bounding_the_rest

    def first_width(self, rows: Tensor) -> Tensor:
        points_per_ray = self._points / min(len(rows), self.rays_at_once)
        return points_per_ray / self._pieces_per_eps[rows]

    def cell(self, request: Request) -> Cell:
        program = self._rays.network.program(request.dtype)
        points_per_ray = self._points // len(request.rows)
        window = None
        if self._front.handover:
            window = self._window_of_patches(request, program, points_per_ray)
        if window is None:
            window = self._window_of_points(request, program)
        cell = window.first_cell_in_doubt()
        if self._tuning.opening is None:
            self._move_opening(window.clear_shares)

        most_growth = _MOST_GROWTH if self._front.is_whole else _MOST_GROWTH_BEFORE_BANDS
        growth = (points_per_ray / window.most_points).clamp(max=most_growth)
        was_clear = cell.leads.first.amin(1) == FAR_AHEAD
        next_width = growth * (window.ends - request.start)
        return replace(cell, next_width=next_width.where(was_clear, torch.nan))

    def _ends(self, rows: Tensor, start: Tensor, end: Tensor, program: Program) -> Polyline:
        """The unclipped inputs at both ends of each stretch, between which they are straight."""
        owner = torch.arange(len(rows)).repeat_interleave(2)
        eps = torch.stack([start, end], 1).flatten()
        joined = torch.tensor([True, False]).repeat(len(rows))
        x = program.cast(self._rays.unclipped(rows[owner], eps, program.dtype))
        return Polyline(owner, eps, joined, {0: x})

    def _window_of_points(self, request: Request, program: Program) -> Window:
        """A window that starts at the input, where each piece is a whole row of values."""
        line = self._ends(request.rows, request.start, request.end, program)
        quota = _OVERRUN * (self._shrunk(self._front.points) // len(request.rows))
        window = Window(program, self._front, self._tuning, request, line, 0, quota)
        if self._rays.threat.box:
            window.clip(self._rays.threat)
        return window

    def _window_of_patches(self, request: Request, program: Program, points: int) -> Window | None:
        """A window that starts at the handover, to which the pieces came as patches.

        It is `None` where a crowd of units switches at one point, as on a flat picture, since no
        shorter stretch helps then.
        """
        front = self._front
        for _ in range(_SHORTENINGS):
            ends = self._ends(request.rows, request.start, request.end, program)
            line = traced(
                program,
                self._rays.threat,
                ends,
                until=front.handover,
                most_points=_OVERRUN * points,
                most_pairs=self._tuning.most_pairs,
            )
            if line is not None:
                quota = _OVERRUN_AFTER_PATCHES * points
                window = Window(program, front, self._tuning, request, line, front.handover, quota)
                window.work += len(line) * _PATCH_SHARE * front.remaining[0]
                return window
            request = replace(request, end=request.start.lerp(request.end, _SHORTENED_TO))
        return None

    def _move_opening(self, clear_shares: dict[int, float]) -> None:
        """Opens the next window at about the earliest cut where enough cells were clear."""
        if not clear_shares:
            return
        earliest = min(clear_shares)
        holding = [cut for cut, share in clear_shares.items() if share > _ENOUGH_CLEAR]
        if clear_shares[earliest] > _NEARLY_ALL_CLEAR:
            self._front.opening = max(0, earliest - 1)
        elif holding:
            self._front.opening = min(holding)
        else:
            self._front.opening = min(len(self._front.cuts) - 1, max(clear_shares) + 1)
