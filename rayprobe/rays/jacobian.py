"""Checks the analytic Jacobian against finite differences and autograd."""

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.vectors import norms, per_row, unit


def jacobian_errors(network: Network, x: Tensor) -> dict[str, float]:
    """The largest relative error, over the inputs, of the gradient of a random mix of logits."""
    generator = torch.Generator().manual_seed(0)
    x = x.detach().cpu().double()
    scale = per_row(1 + norms(x), x)
    # Clean inputs often sit on a pooling tie, where the Jacobian is not unique.
    x = x + 1e-3 * scale * unit(torch.randn(x.shape, generator=generator))
    weights = torch.randn(len(x), network.classes, generator=generator).double()

    exact = network.program(torch.float64)
    gradient = exact.linearise(x)[1](weights).cpu()
    length = norms(gradient).clamp(min=1e-300)
    along = unit(unit(torch.randn(x.shape, generator=generator)) / 2 + unit(gradient).nan_to_num())
    step = 1e-8 * scale
    rise = (exact.logits(x + step * along) - exact.logits(x - step * along)).cpu()
    measured = (rise * weights).sum(1) / (2 * step.flatten())
    predicted = (gradient * along).reshape(len(x), -1).sum(1)

    analytic, automatic = (
        linearise(x)[1](weights).cpu().double()
        for linearise in (network.linearise, network.autograd)
    )
    return {
        "finite_differences": float(((measured - predicted).abs() / length).max()),
        "autograd": float((norms(analytic - automatic) / length).max()),
    }
