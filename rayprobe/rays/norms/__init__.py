"""The norms that ε can be measured in. All that differs between them is in this package."""

from rayprobe.rays.norms.base import Norm, Room
from rayprobe.rays.norms.l1 import L1
from rayprobe.rays.norms.l2 import L2
from rayprobe.rays.norms.linf import LInfinity

__all__ = ["EUCLIDEAN", "NORMS", "Norm", "Room"]

EUCLIDEAN = "l2"
NORMS: dict[str, Norm] = {"l1": L1(), EUCLIDEAN: L2(), "linf": LInfinity()}
