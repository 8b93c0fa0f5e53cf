"""What the wrappers of both libraries share."""

import inspect
import re
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayprobe import Context, RayprobeError, digest
from rayprobe.zoo import seeded

_ADDRESS = re.compile(r" at 0x\w+")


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
        # A run lets an input lie outside the range by a rounding error, and Foolbox does not.
        start = threat.clip(x)
        found = []
        for batch in torch.arange(len(x)).split(context.batch_size):
            # Both libraries draw from the global generators, a batch at a time.
            with seeded(context.generators[int(batch[0])].initial_seed()):
                found.append(self.points(start[batch], classes[batch], context).detach())
        return torch.cat(found) - start


def class_named(library: ModuleType, name: str) -> Any:
    found = getattr(library, name, None)
    if not isinstance(found, type):
        names = [key for key, value in vars(library).items() if isinstance(value, type)]
        raise RayprobeError(
            f"{library.__name__} has no attack {name!r}. Choose from: {', '.join(sorted(names))}."
        )
    return found


def other_norm(name: str, own_norm: str, run_norm: str, remedy: str) -> RayprobeError:
    """In another norm, an attack misses most flips within the budget, and accuracy looks high."""
    return RayprobeError(f"{name} works in {own_norm}, and the run in {run_norm}. {remedy}.")


def fingerprint_of(value: object, holders: tuple[object, ...] = ()) -> str:
    """Of an attack's settings at every depth, so that a run with others is another run."""
    if any(value is holder for holder in holders):
        return "a cycle"
    if isinstance(value, np.ndarray):
        return digest(value.shape, value.tobytes())
    if isinstance(value, Tensor):
        return digest(value)
    parts = [fingerprint_of(part, (*holders, value)) for part in _parts_of(value)]
    if parts:
        return digest(type(value).__qualname__, parts)
    return digest(_ADDRESS.sub("", repr(value)))


def _parts_of(value: Any) -> list[object]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, nn.Module):
        return [repr(value), value.state_dict()]
    if isinstance(value, type):
        return []
    if inspect.isfunction(value):
        code = value.__code__
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [code.co_code, code.co_names, code.co_consts, value.__defaults__, captured]
    if hasattr(value, "raw"):  # Foolbox keeps tensors in EagerPy's wrapper.
        return [value.raw]
    return sorted(getattr(value, "__dict__", {}).items())
