"""Makes the corrupted inputs that the report's explorer shows, once all stages are done."""

import numpy as np
import torch

from rayprobe.common.errors import describe, warn
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.results.reading import Results
from rayprobe.results.showcase import telling_rays
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.shapes import PREVIEW_VALUES, is_picture
from rayprobe.store.entries import Arrays

_MOST_VALUES = 2_500_000  # For one curve: sixteen frames at 224 px.
_LEAST_FRAMES = 4
_WHITE = 255


def frames_of_shown_curves(plan: Plan, results: Results) -> Arrays:
    """For each curve's key, `eps` and the inputs there. A picture is kept in 8 bits."""
    arrays: Arrays = {}
    for row in telling_rays(results):
        key = results.key(row)
        try:
            eps, frames = _frames(plan, results, row)
        except Exception as error:
            stop_if_of_the_machine(error)
            warn(f"The pictures of sample {key[0]} are left out: {describe(error)}")
            continue
        name = results.frames_name(key)
        arrays |= {f"{name}_eps": eps, name: frames}
    return arrays


def _frames(plan: Plan, results: Results, row: int) -> tuple[np.ndarray, np.ndarray]:
    """At the points that were evaluated, so that the class of each is known."""
    sample, label, draw = results.key(row)
    x = plan.reader.read([sample]).x
    ladder = results.arrays.of_ray((sample, label, draw)).ladder(results.taps)
    count = max(_LEAST_FRAMES, _MOST_VALUES // x.numel())
    eps = _spread(ladder.eps, float(results.rays.margin[row]), count)

    strengths = torch.tensor([results.curves[label].strength(one, draw) for one in eps.tolist()])
    copies = x.expand(len(eps), *x.shape[1:])
    frames = plan.corrupters[label].apply(copies, strengths.double(), [sample] * len(eps))
    frames = plan.threats.whole.clip(frames).nan_to_num()
    if not is_picture(x.shape[1:]):
        return eps, frames.flatten(1)[:, :PREVIEW_VALUES].float().numpy()
    black, white = results.pixel_range
    return eps, (_WHITE * (frames - black) / (white - black)).round().clamp(
        0, _WHITE
    ).byte().numpy()


def _spread(eps: np.ndarray, margin: float, count: int) -> np.ndarray:
    """The start, both sides of the flip, and then whichever lies furthest from those so far."""
    past = min(int(np.searchsorted(eps, margin)), len(eps) - 1)
    chosen = {0, max(0, past - 1), past}
    while len(chosen) < min(count, len(eps)):
        gaps = np.abs(eps[:, None] - eps[sorted(chosen)]).min(1)
        chosen.add(int(gaps.argmax()))
    return eps[sorted(chosen)]
