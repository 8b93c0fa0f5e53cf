"""What a perturbation may do, and how its size is measured."""

from dataclasses import dataclass

from torch import Tensor

from rayprobe.errors import RayprobeError
from rayprobe.rays.vectors import norms


@dataclass(frozen=True)
class Threat:
    """Distances are L2, and points are held to `box` if there is one."""

    box: tuple[float, float] | None = None

    @classmethod
    def of(cls, clip: bool | tuple[float, float], bounds: tuple[float, float] = (0, 1)) -> "Threat":
        if not clip:
            return cls()
        if not isinstance(clip, bool | tuple | list) or (clip is not True and len(clip) != 2):
            raise RayprobeError(f"clip must be True, False or (low, high), not {clip!r}.")
        low, high = bounds if clip is True else clip
        if not low < high:
            raise RayprobeError(f"The range to clip to must be (low, high), not {(low, high)}.")
        return cls((float(low), float(high)))

    def distance(self, perturbation: Tensor) -> Tensor:
        return norms(perturbation)

    def clip(self, points: Tensor) -> Tensor:
        return points.clamp(*self.box) if self.box else points

    def check(self, x: Tensor) -> None:
        values = x[x.isfinite()]
        if self.box and ((values - self.clip(values)).abs() > 1e-6).any():
            raise RayprobeError(
                f"Clipping holds rays to [{self.box[0]:g}, {self.box[1]:g}], but the inputs run "
                f"from {float(values.min()):g} to {float(values.max()):g}. "
                "Give the right range, or do not clip."
            )
