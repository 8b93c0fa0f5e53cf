"""All that a worker needs in order to compute any chunk of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.data.classes import Classes
from rayprobe.graph.network import Network
from rayprobe.interfaces import Model, Probe, Tap
from rayprobe.options import Choice
from rayprobe.probes.rungs import Rungs
from rayprobe.rays.effort import Effort
from rayprobe.rays.threat import Threat


@dataclass(frozen=True)
class DirectionPlan:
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
    courses: Sequence[DirectionPlan]
    features: Tap
    probe: Probe | None
    states: Mapping[str, Mapping[str, Tensor]]
    threat: Threat
    isotropic: str | None
    effort: Effort
    seed: int
    device: str
    batch_size: int | None

    def rungs(self, network: Network) -> Rungs:
        return Rungs(network, self.features, self.probe, self.states)

    def scene(self, network: Network) -> Scene:
        return Scene(network, self.model, self.threat, self.seed)
