"""What the wrappers of both libraries share."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from rayprobe import Context, RayprobeError, digest
from rayprobe.zoo import seeded

_PLAIN = (bool, int, float, str, type(None))


class Wrapper(ABC):
    """The libraries know one range for all features, and no scale or mask."""

    attack = True
    passes_options_on = True
    name: str

    @abstractmethod
    def points(self, x: Tensor, classes: Tensor, context: Context) -> Tensor:
        """The library's adversarial inputs. `classes` are the right ones, or else the targets."""

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        threat = context.threat
        if threat.scale is not None or threat.mask is not None:
            raise RayprobeError(f"The attack {self.name} cannot keep to a scale or a mask.")
        if threat.box is None or isinstance(threat.box[0], Tensor):
            raise RayprobeError(f"The attack {self.name} needs inputs clipped to one range.")
        classes = context.prediction if threat.target is None else context.rival
        found = []
        for batch in torch.arange(len(x)).split(context.batch_size):
            # Both libraries draw from the global generators, a batch at a time.
            with seeded(context.generators[int(batch[0])].initial_seed()):
                found.append(self.points(x[batch], classes[batch], context).detach())
        return torch.cat(found) - x


def class_named(library: ModuleType, name: str) -> Any:
    found = getattr(library, name, None)
    if not isinstance(found, type):
        names = [key for key, value in vars(library).items() if isinstance(value, type)]
        raise RayprobeError(
            f"{library.__name__} has no attack {name!r}. Choose from: {', '.join(sorted(names))}."
        )
    return found


def fingerprint_of(attack: object) -> str:
    """Of its settings, so that a run with others is another run."""
    settings = [(key, value) for key, value in vars(attack).items() if isinstance(value, _PLAIN)]
    return digest(type(attack).__name__, sorted(settings, key=lambda pair: pair[0]))
