"""The γ ladder of one ray, and everything that is derived from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rayprobe.common.display import as_html

Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Ladder:
    """What each probe, and the network, makes of the points of one ray.

    Attributes:
        eps: The points, rising from 0.
        classes: The network's class at each point.
        frozen: γ for the class at ε = 0: a row per point, a column per rung.
        moving: γ for the network's class at each point.
        rungs: The taps in order, then `"network"`.
        crossings: Each `(ε, class after it)`.
    """

    eps: Floats
    classes: NDArray[np.integer]
    frozen: Floats
    moving: Floats
    rungs: tuple[str, ...]
    crossings: tuple[tuple[float, int], ...] = ()

    def _repr_html_(self) -> str:
        leads = dict(zip(self.rungs, self.frozen.T, strict=True))
        columns = {"eps": self.eps, "class": self.classes, **leads}
        return as_html(columns, ["Under each layer is the lead of the first class."])

    @property
    def depth(self) -> Floats:
        """Prediction depth at each point; NaN where it never locks, or there are no probes."""
        return prediction_depth(self.moving)

    @property
    def tap_crossings(self) -> dict[str, float]:
        """Each tap's first zero of the frozen γ, interpolated between points; `inf` if none."""
        return dict(zip(self.rungs[:-1], first_zeros(self.eps, self.frozen).tolist(), strict=False))


def prediction_depth(moving: Floats) -> Floats:
    """The last column is the network's own rung, which is not a probe."""
    agrees = moving[:, :-1] > 0
    trailing = agrees[:, ::-1].cumprod(1).sum(1)
    return np.where(trailing > 0, agrees.shape[1] - trailing, np.nan)


def first_zeros(eps: Floats, frozen: Floats) -> Floats:
    """Where each column first stops being positive."""
    lost = frozen <= 0
    after = lost.argmax(0)
    columns = np.arange(frozen.shape[1])
    before = np.maximum(after - 1, 0)
    high = frozen[before, columns]
    low = frozen[after, columns]
    with np.errstate(invalid="ignore", divide="ignore"):
        fraction = np.nan_to_num(high / (high - low), nan=1, posinf=1, neginf=1)
    return np.where(lost.any(0), eps[before] + fraction * (eps[after] - eps[before]), np.inf)
