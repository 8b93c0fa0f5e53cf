"""Whether a tap's probe can read the two classes of a ray, and what the readable taps say."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rayprobe.probes.ladder import Ladder

READABLE = 0.6
"""The least correlation with the model, less its sampling error, at which a tap is readable."""

_CAUTION = 1.645  # Standard errors. For normal scores, the truth is higher 95% of the time.
_LEAST_INPUTS = 10
_MANY_CLASSES = 20  # With fewer, centring mixes each class with the others.
_PAST_THE_FLIP = 1.2  # Nearer to the flip, the network's own lead is within any probe's error.


def correlations(held_out: Tensor, first: int, second: int) -> list[float]:
    """For each tap, a cautious estimate of how well its probe follows the model about two classes.

    `held_out` has scores by input, rung and class, each centred over the classes. A probe must
    follow the gap between the two classes. Among many classes it must also follow each alone, as
    the data may hold only one of them, whose swings would hide the other.
    """
    count, rungs, classes = held_out.shape
    if count < _LEAST_INPUTS:
        return [0.0] * (rungs - 1)
    one = held_out[..., first].double()
    other = held_out[..., second].double()
    followed = [one - other]
    if classes > _MANY_CLASSES:
        followed += [one, other]
    series = torch.stack(followed)
    series = series - series.mean(1, keepdim=True)
    series = series / series.norm(dim=1, keepdim=True)
    worst = (series[..., :-1] * series[..., -1:]).sum(1).nan_to_num(0, 0, 0).amin(0)
    fishers_z = worst.clamp(-1, 1 - 1e-9).atanh()
    standard_error = 1 / math.sqrt(count - 3)
    return (fishers_z - _CAUTION * standard_error).tanh().tolist()


def centred(scores: Tensor) -> Tensor:
    """A probe's scores are only defined up to a constant. Masked and unnamed classes set none."""
    typical = scores.nan_to_num(-1e30, -1e30, -1e30).median(0, keepdim=True).values
    in_play = (typical[:, -1:] > -1e8) & (typical > -1e8)
    return scores - scores.where(in_play, torch.nan).nanmean(2, keepdim=True)


def formation(ladder: Ladder, margin: float, readable: Sequence[bool]) -> tuple[int, bool] | None:
    """The first readable tap from which all readable ones give the new class, a little past
    the flip.

    Also whether the tap before it was seen not to, so that the class cannot have formed earlier.
    """
    end = min(
        [
            _PAST_THE_FLIP * margin * (1 + 1e-9),
            *(eps for eps, _ in ladder.crossings if eps > margin),
        ]
    )
    points = np.flatnonzero((ladder.eps > margin) & (ladder.eps <= end))
    first = None
    for tap in reversed(np.flatnonzero(readable) if len(points) else ()):
        if not ladder.moving[points[-1], tap] > 0:
            break
        first = int(tap)
    return None if first is None else (first, first == 0 or bool(readable[first - 1]))
