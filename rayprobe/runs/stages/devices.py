"""Checks a few of an accelerator's results on the CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.common.doubts import Doubt, raise_doubt
from rayprobe.common.errors import describe
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.graph.borrow import borrowed
from rayprobe.graph.network import Network
from rayprobe.graph.verdict import agree

_INPUTS_CHECKED = 4


def check_on_the_cpu(network: Network, inputs: Sequence[Tensor]) -> bool:
    """Raises a doubt unless the user's module gives the same logits there. False for no inputs."""
    if not inputs:
        return False
    points = torch.stack(list(inputs[:_INPUTS_CHECKED]))
    here = network.logits(points)
    try:
        with borrowed(network.module, torch.device("cpu")):
            there = network.module(points.cpu().to(network.dtype))
    except Exception as error:
        stop_if_of_the_machine(error)
        text = f"The results of {network.device} could not be checked on the CPU: {describe(error)}"
        raise_doubt(Doubt("unchecked-device", text, may_flatter=False))
        return True
    if not agree(there, here):
        gap = float((there - here).abs().max())
        text = (
            f"The device disagrees with the CPU: the logits of {network.device} are off by up to "
            f"{gap:.2g}, which is more than rounding."
        )
        raise_doubt(Doubt("device", text, "Repeat the run with `--device cpu`."))
    return True
