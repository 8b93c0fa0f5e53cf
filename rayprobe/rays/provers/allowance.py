"""The allowance for rounding, which is measured on each ray's own points.

The logits are computed in float32 and in float64 at both ends of a stretch of the ray, and their
difference is float32's error there. A wide multiple of it is allowed for on the whole stretch. So
the allowance follows the input's units, offsets and smoothness, and no ray affects another's.

It is an estimate, and no bound: a model whose rounding is far worse inside a stretch than at both
of its ends can defeat it.
"""

import torch
from torch import Tensor

from rayprobe.rays.geometry import Rays
from rayprobe.rays.vectors import per_row

FLOAT32_ROUNDING = 2.0**-24
_FLOAT64_ROUNDING = 2.0**-53
# An error is seen at a few points only, and each may be small by chance. With normal errors, four
# independent ones fall short by this factor about once in ten million times.
SAFETY = 64
# Float64 has 29 more bits than float32. Three of them are kept as a further reserve.
FLOAT64_GAIN = 2.0**-26
# If float32's error is this share of the lead, it has too few digits left to speak for float64.
_HOPELESS_SHARE = 2.0**-8
# A stretch that is measured goes this many times as far as the cell that asked for it. It is
# measured again, nearer, for a cell that is far shorter, since errors grow along a ray.
_LOOK_AHEAD = 64
_FAR_TOO_LONG = 4096
# With two classes there may be only one logit to err, so points between the ends are added.
_FRACTIONS = (0.0, 1.0)
_FRACTIONS_FOR_TWO_CLASSES = (0.0, 0.3, 0.65, 1.0)


class Allowance:
    """For each ray, how far rounding may move each logit on the stretch that was last measured."""

    def __init__(self, rays: Rays, eps_max: Tensor) -> None:
        self._rays = rays
        self._eps_max = eps_max
        self._measured_from = torch.zeros_like(eps_max)
        self._measured_to = torch.zeros_like(eps_max)
        self._errors = {
            torch.float32: torch.zeros_like(rays.clean),
            torch.float64: torch.zeros_like(rays.clean),
        }

    def cover(self, rows: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Makes sure that the allowance holds from `start` on, and says how far, up to `end`."""
        # A crossing at the very end of a stretch can be decided only by a cell that passes it.
        next_step = torch.minimum(end, start + self._rays.tolerance(rows, start))
        is_outside = (start < self._measured_from[rows]) | (next_step > self._measured_to[rows])
        is_due = is_outside | (_FAR_TOO_LONG * end < self._measured_to[rows])
        if is_due.any():
            due = rows[is_due]
            far = torch.minimum(_LOOK_AHEAD * end[is_due], self._eps_max[due])
            self._measure(due, start[is_due], far)
        return torch.minimum(end, self._measured_to[rows])

    def slack(self, rows: Tensor, leader: Tensor, dtype: torch.dtype) -> Tensor:
        """How far rounding at `dtype` may move the leader's lead over each class."""
        errors = self._errors[dtype][rows]
        return SAFETY * (errors + errors.gather(1, leader[:, None]))

    def _measure(self, rows: Tensor, start: Tensor, end: Tensor) -> None:
        self._measured_from[rows] = start
        self._measured_to[rows] = end
        fractions = _FRACTIONS_FOR_TWO_CLASSES if self._rays.network.classes == 2 else _FRACTIONS
        points = torch.stack([start.lerp(end, fraction) for fraction in fractions])

        exact = self._nudged_logits(rows, points, FLOAT32_ROUNDING)
        coarse = self._logits(rows, points, torch.float32)
        errors = largest_errors(coarse, exact, FLOAT32_ROUNDING)
        self._errors[torch.float32][rows] = errors
        self._errors[torch.float64][rows] = FLOAT64_GAIN * errors.nan_to_num(posinf=0)

        best_two = exact.topk(2)
        lead = (best_two.values[..., 0] - best_two.values[..., 1]).amax(0)
        leaders_error = errors.gather(1, best_two.indices[0, :, :1])[:, 0]
        is_hopeless = ~(leaders_error < _HOPELESS_SHARE * lead) | errors.isinf().any(1)
        if is_hopeless.any():
            self._measure_float64(rows[is_hopeless], points[:, is_hopeless])

    def _measure_float64(self, rows: Tensor, points: Tensor) -> None:
        """Float64's own error shows when its inputs move by a few of their last digits."""
        plain = self._logits(rows, points, torch.float64)
        nudged = self._nudged_logits(rows, points, 4 * _FLOAT64_ROUNDING)
        errors = largest_errors(nudged, plain, _FLOAT64_ROUNDING)
        known = self._errors[torch.float64]
        known[rows] = torch.maximum(known[rows], errors)

    def _logits(self, rows: Tensor, points: Tensor, dtype: torch.dtype) -> Tensor:
        """By point, ray and class. `points` holds an ε by point and ray."""
        logits = self._rays.logits(rows.repeat(len(points)), points.flatten(), dtype)
        return logits.unflatten(0, points.shape)

    def _nudged_logits(self, rows: Tensor, points: Tensor, rounding: float) -> Tensor:
        """The same in float64, with every feature moved as far as rounding x + εu could move it.

        Without that, a point that happens to round well would hide a feature with a large offset.
        """
        rays = self._rays
        source = torch.Generator().manual_seed(0)
        x = rays.exact_x(rows)
        logits = []
        for eps in points:
            step = per_row(eps, x) * rays.u[rows]
            signs = 2.0 * torch.randint(2, x.shape[1:], generator=source) - 1
            nudge = (x.abs() + step.abs()).mul_(rounding * signs)
            logits.append(rays.network.logits(rays.threat.clip(x + step) + nudge, torch.float64))
        return torch.stack(logits)


def largest_errors(computed: Tensor, exact: Tensor, rounding: float) -> Tensor:
    """By ray and class, the largest error at any point. It is `inf` where a logit is not finite.

    A class whose own errors were small by chance gets those of the two leading classes. A class
    that is far behind, such as a masked one, may have huge errors, and they stay its own.
    """
    errors = (computed - exact).abs() + rounding * exact.abs()
    errors = errors.nan_to_num(nan=torch.inf, posinf=torch.inf)
    of_the_leaders = errors.gather(2, exact.topk(2).indices).amax(2, keepdim=True)
    return torch.maximum(errors, of_the_leaders).amax(0)
