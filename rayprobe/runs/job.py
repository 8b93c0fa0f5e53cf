"""All that a worker needs in order to compute any chunk of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from rayprobe.data.classes import Classes
from rayprobe.graph.network import Network
from rayprobe.interfaces import Model, Probe, Tap
from rayprobe.options import Choice
from rayprobe.probes.rungs import Rungs
from rayprobe.rays.geometry import Bounds


@dataclass(frozen=True)
class Course:
    """How the rays of one direction are run. The pilot decides it once for the whole run."""

    direction: str
    draws: int
    eps_max: float
    provable: bool
    attack: bool


@dataclass(frozen=True)
class Job:
    model: Model
    example: Tensor
    classes: Classes
    restricted: bool
    directions: Mapping[str, Choice]
    courses: Sequence[Course]
    features: Tap
    probe: Probe | None
    states: Mapping[str, Mapping[str, Tensor]]
    bounds: Bounds
    isotropic: str | None
    all_crossings: bool
    budget: int
    seed: int
    device: str
    batch_size: int | None

    def rungs(self, network: Network) -> Rungs:
        return Rungs(network, self.features, self.probe, self.states)
