"""All that a worker needs in order to compute any chunk of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import Batch
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import Model, References
from rayprobe.probes.rungs import Probes
from rayprobe.rays.effort import Effort
from rayprobe.rays.threat import Threat


@dataclass(frozen=True)
class DirectionPlan:
    """How the rays of one direction are run. The pilot decides it once for the whole run.

    Attributes:
        eps_max: `None` where each ray has its own.
        provable: Whether proofs are tried.
    """

    direction: str
    draws: int
    eps_max: float | None
    provable: bool
    attack: bool
    random: bool = False
    path: bool = False


@dataclass(frozen=True)
class Task:
    """A chunk's inputs. The threat has a row for each of the batch's samples."""

    batch: Batch
    threat: Threat


@dataclass(frozen=True)
class Job:
    """Attributes:
    controls: For each direction, an input on which it has worked.
    held_out: The rungs' scores on clean inputs, by which a ray's readable taps are known.
    """

    model: Model
    example: Tensor
    classes: Classes
    restricted: bool
    directions: Mapping[str, Choice]
    plans: Sequence[DirectionPlan]
    controls: Mapping[str, Task]
    probes: Probes
    held_out: Tensor
    attack: Choice | None
    references: References | None
    budgets: Sequence[float]
    witnesses: bool
    effort: Effort
    seed: int
    device: str
    batch_size: int | None

    def scene(self, network: Network) -> Scene:
        return Scene(network, self.model, self.seed, self.references, self.budgets)
