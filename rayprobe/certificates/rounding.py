"""The allowance for rounding on a ball. It is measured as a proof's is on a ray.

A certificate holds for the function that the weights define. The allowance also keeps it clear of
points that the user's module flips only by its own rounding, and dwarfs that of the bounds.
"""

import torch
from torch import Tensor

from rayprobe.certificates.ball import Ball
from rayprobe.certificates.matrices import Vector
from rayprobe.graph.network import Network
from rayprobe.rays.provers.allowance import FLOAT32_ROUNDING, FLOAT64_GAIN, SAFETY, largest_errors

_POINTS = 4  # On the ball's surface, beside its centre.


def slack(network: Network, ball: Ball, x: Tensor, rewritten: Vector, leader: int) -> Vector:
    """How far rounding may move the leader's lead over each class.

    `rewritten` are the logits at `x` as the bounds compute them, with any digits that they lose.
    """
    source = torch.Generator().manual_seed(0)
    slopes = torch.randn(_POINTS, x.numel(), generator=source, dtype=torch.float64)
    _, z = ball.lowest_point(slopes)
    changes = (ball.within(z) * ball.units).reshape(-1, *x.shape[1:])
    points = torch.cat([x, x + changes])
    if network.dtype == torch.float32:
        points = points.float().double()  # The module only ever sees such points.
    exact = network.logits(points, torch.float64)
    coarse = network.logits(points, torch.float32).double()
    errors = largest_errors(coarse[:, None], exact[:, None], FLOAT32_ROUNDING)[0]
    if network.dtype == torch.float64:
        errors = FLOAT64_GAIN * errors
    errors = errors + (torch.from_numpy(rewritten) - exact[0]).abs().nan_to_num(nan=0, posinf=0)
    return (SAFETY * (errors + errors[leader])).numpy()
