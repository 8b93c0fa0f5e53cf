"""Checks the analytic Jacobian against finite differences and autograd."""

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.vectors import dot, norms, per_row, unit
from rayprobe.schema.run import JacobianError

# Both are shares of each feature's own size, so that they suit any units.
_OFF_THE_TIES = 1e-3  # Clean inputs often sit on a pooling tie, where the Jacobian is not unique.
_STEP = 1e-8


def jacobian_errors(network: Network, x: Tensor) -> JacobianError:
    """The largest relative error, over the inputs, of the gradient of a random mix of logits."""
    errors = network.pools.over(len(x), lambda pool: _largest_errors(network, x[pool]))
    by_differences, by_autograd = torch.stack(errors).amax(0).tolist()
    return JacobianError(finite_differences=by_differences, autograd=by_autograd)


def _largest_errors(network: Network, x: Tensor) -> Tensor:
    """Against finite differences, and against autograd."""
    source = torch.Generator().manual_seed(0)
    x = x.detach().cpu().double()
    sizes = _feature_sizes(x)
    x = x + _OFF_THE_TIES * sizes * torch.randn(x.shape, generator=source)
    weights = torch.randn(len(x), network.classes, generator=source).double()

    exact = network.program(torch.float64)
    _, pullback = exact.linearise(x)
    gradient = pullback(weights).cpu() * sizes
    length = norms(gradient).clamp(min=torch.finfo(torch.float64).tiny)
    # Mostly along the gradient, where the rise is clear of rounding, and partly at random.
    along = unit(unit(gradient).nan_to_num() + unit(torch.randn(x.shape, generator=source)) / 2)
    step = _STEP * sizes * along
    rise = (exact.logits(x + step) - exact.logits(x - step)).cpu()
    measured = dot(rise, weights) / (2 * _STEP)
    by_differences = (measured - dot(gradient, along)).abs() / length

    _, analytic = network.linearise(x)
    _, automatic = network.autograd(x)
    gap = analytic(weights).cpu().double() - automatic(weights).cpu().double()
    by_autograd = norms(gap * sizes) / length
    return torch.stack([by_differences.max(), by_autograd.max()])


def _feature_sizes(x: Tensor) -> Tensor:
    """Each value's magnitude. A zero gets the median of its input's others, or else 1."""
    sizes = x.abs()
    typical = sizes.where(sizes > 0, torch.nan).flatten(1).nanmedian(1).values.nan_to_num(nan=1)
    return sizes.where(sizes > 0, per_row(typical, x))
