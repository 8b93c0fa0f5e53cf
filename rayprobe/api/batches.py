"""What the public functions on a batch of inputs share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.plugging.interfaces import Model
from rayprobe.plugging.models import open_model
from rayprobe.rays import inputs
from rayprobe.rays.results import Certificates, Margins, Nearest
from rayprobe.rays.threat import Threat, check_within
from rayprobe.rays.threat_options import check_target

Batch = Tensor | ArrayLike
Result = TypeVar("Result", Certificates, Margins, Nearest)


@contextmanager
def network_for(model: Model, x: Tensor, threat: Threat) -> Iterator[Network]:
    """Opens the model for these inputs, and checks that the threat suits both."""
    check_within(threat, x)
    with open_model(model, inputs.an_example(x)) as network:
        check_target(threat, network.classes)
        yield network


def checked_rays(x: Any, u: Any) -> tuple[Tensor, Tensor]:
    x = inputs.as_batch(x, "x")
    u = inputs.as_batch(u, "u")
    if x.shape != u.shape:
        raise RayprobeError(f"u must have the shape of x, {tuple(x.shape)}, not {tuple(u.shape)}.")
    return x, u


def placed_like(x: Tensor, result: Result) -> Result:
    """Results come back on the device of `x`, and in its precision if that is float32 or more."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    placed: dict[str, Any] = {}
    for field in fields(result):
        value = getattr(result, field.name)
        if not isinstance(value, Tensor):
            continue
        if value.is_floating_point():
            value = value.to(dtype)
        placed[field.name] = value.to(x.device)
    return replace(result, **placed)
