"""A short trial, which decides whether a run aims in low precision."""

import platform
from contextlib import suppress

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.common.timing import least_seconds
from rayprobe.graph.low_precision import has_bfloat16
from rayprobe.graph.network import Network
from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.interfaces import digest
from rayprobe.probes import cache
from rayprobe.rays.vectors import cosines, norms
from rayprobe.runs.planning.pilot import Pilot
from rayprobe.runs.planning.plan import Plan
from rayprobe.schema.run import Identity, Precision
from rayprobe.schema.values import AUTO

_INPUTS_TRIED = 4
# In bfloat16, ResNet-18's gradients have a cosine of 0.96, and its logits are off by a tenth.
_LEAST_COSINE = 0.9
_MOST_LOGIT_ERROR = 0.1  # As a share of how far the logits lie from their mean.
_LEAST_SPEED_UP = 1.15  # Less would not pay for the passes that check it.


def chosen_precision(plan: Plan, identity: Identity, pilot: Pilot) -> Precision:
    """Even where low precision is asked for, a model that it would misread does not get it."""
    asked = plan.settings.search_precision
    network = plan.network
    has_a_use = bool(plan.attacks or plan.directions or plan.probe)
    if asked == Precision.FULL or not has_a_use or network.dtype != torch.float32:
        return Precision.FULL
    if asked == AUTO and not (network.defaults.is_large and has_bfloat16(network.device)):
        return Precision.FULL  # A small model's time goes to calls, and not to arithmetic.

    some = pilot.some(pilot.first_rows(_INPUTS_TRIED))
    if not some.samples:
        return Precision.FULL
    x = network.place(some.x)
    leader, rival = network.place(some.clean).topk(2).indices.T
    weights = network.place(one_hot(rival, network.classes) - one_hot(leader, network.classes))
    if not _agrees(network, x, weights):
        return Precision.FULL
    if asked == AUTO and _speed_up(network, identity, x, weights) < _LEAST_SPEED_UP:
        return Precision.FULL
    return Precision.LOW


def _logits_and_gradient(network: Network, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    with global_seed(0):  # A random model gets the same draws in both precisions.
        logits, pullback = network.linearise(x)
        return logits.cpu(), pullback(weights).cpu()


def _agrees(network: Network, x: Tensor, weights: Tensor) -> bool:
    try:
        logits, gradient = _logits_and_gradient(network, x, weights)
        rough_logits, rough_gradient = _logits_and_gradient(network.in_low_precision(), x, weights)
    except Exception as error:  # Such as an operation that has no kernel for it.
        stop_if_of_the_machine(error)
        return False
    errors = norms(rough_logits - logits) / norms(logits - logits.mean(1, keepdim=True))
    is_aligned = cosines(rough_gradient, gradient).median() >= _LEAST_COSINE
    return bool(is_aligned and errors.max() <= _MOST_LOGIT_ERROR)


def _speed_up(network: Network, identity: Identity, x: Tensor, weights: Tensor) -> float:
    """A machine's first timing is kept, so that its load cannot change a later run's rows."""
    key = digest(identity.operations, platform.node(), str(network.device), torch.__version__)
    with suppress(OSError, SafetensorError):
        return float(load_file(cache.path_for("trials", key))["speed_up"])
    speed_up = _seconds(network, x, weights) / _seconds(network.in_low_precision(), x, weights)
    cache.write("trials", key, save({"speed_up": torch.tensor(speed_up, dtype=torch.float64)}))
    return speed_up


def _seconds(network: Network, x: Tensor, weights: Tensor) -> float:
    return least_seconds(lambda: _logits_and_gradient(network, x, weights))
