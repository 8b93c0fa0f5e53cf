"""Finds the inputs and directions from which no ray can start."""

import math

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.geometry import ahead_by, lead
from rayprobe.rays.threat import Threat, allowed
from rayprobe.rays.vectors import finite_rows, norms
from rayprobe.schema.outcomes import Guarantee, Status


def clean_logits(network: Network, x: Tensor) -> Tensor:
    """In float64. An input that is not finite gets NaN, and is kept away from its batch."""
    finite = finite_rows(x).cpu()
    logits = torch.full((len(x), network.classes), torch.nan, dtype=torch.float64)
    if finite.any():
        logits[finite] = network.logits(x[finite]).double()
    if network.graph is not None:
        _settle_ties(network, x, logits)
    return logits


def _settle_ties(network: Network, x: Tensor, logits: Tensor) -> None:
    """Two logits may be equal by rounding alone. Where float64 shows that, its logits are taken."""
    prediction = logits.argmax(1)
    tied = (ahead_by(logits, prediction) == 0).nonzero()[:, 0]
    if not len(tied):
        return
    exact = network.logits(x.cpu()[tied], torch.float64)
    is_ahead = ahead_by(exact, prediction[tied]) > 0
    logits[tied[is_ahead]] = exact[is_ahead]


def input_faults(clean: Tensor, threat: Threat) -> list[Status | None]:
    """Why no ray can start from each input, if none can."""
    leads = lead(clean, clean.argmax(1), threat.target).tolist()
    faults: list[Status | None] = []
    for is_finite, ahead in zip(finite_rows(clean).tolist(), leads, strict=True):
        if not is_finite:
            faults.append(Status.NON_FINITE)
        elif ahead == 0:
            faults.append(Status.TIE)
        elif ahead < 0:
            faults.append(Status.AT_TARGET)
        else:
            faults.append(None)
    return faults


def direction_faults(u: Tensor, threat: Threat) -> list[Status | None]:
    """Why each vector is no direction, if it is none."""
    faults: list[Status | None] = []
    for length in norms(allowed(threat, u)).tolist():
        if length == 0:
            faults.append(Status.ZERO_DIRECTION)
        elif not math.isfinite(length):
            faults.append(Status.NO_DIRECTION)
        else:
            faults.append(None)
    return faults


def guarantee_at_zero(network: Network) -> Guarantee:
    """What is established about an input whose own logits give it a margin of 0."""
    if network.graph is None:
        return Guarantee.BRACKETED
    return Guarantee.PROVED
