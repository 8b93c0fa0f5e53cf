"""Checks a few of an accelerator's results on the CPU."""

import torch
from torch import Tensor

from rayprobe.common.errors import describe, warn
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.graph.borrow import borrowed
from rayprobe.graph.network import Network
from rayprobe.graph.verdict import agree


def check_on_the_cpu(network: Network, points: Tensor) -> None:
    """Warns unless the user's module gives the same logits there as the engine does here."""
    here = network.logits(points)
    try:
        with borrowed(network.module, torch.device("cpu")):
            there = network.module(points.cpu().to(network.dtype))
    except Exception as error:
        stop_if_of_the_machine(error)
        warn(f"The results of {network.device} could not be checked on the CPU: {describe(error)}")
        return
    if not agree(there, here):
        gap = float((there - here).abs().max())
        warn(
            f"THE DEVICE DISAGREES WITH THE CPU: at {len(points)} margins, the logits of "
            f"{network.device} are off by up to {gap:.2g}, which is more than rounding. Repeat the "
            "run with --device cpu before you rely on it."
        )
