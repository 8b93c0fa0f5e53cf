"""Shot noise and impulse noise. One uniform draw decides each value, at every severity."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from rayprobe_standard.benchmark import draws
from rayprobe_standard.benchmark.kind import Kind
from rayprobe_standard.corruptions.photometry import Generators

_WHITE = 255
# Each count's probability is then right to 1 / 4096, and a table takes 4 MB.
_QUANTILES = 4096


class Shot(NamedTuple):
    rate: int  # The mean count of photons at white.


class Impulse(NamedTuple):
    share: float  # Of values. Half of them turn black, and half white.


def count_photons(x: Tensor, constants: Shot, generators: Generators) -> Tensor:
    """By inverse transform sampling, as `torch.poisson` would draw anew for each rate."""
    levels = (_WHITE * x).round().int()
    quantiles = (_QUANTILES * draws.uniform(generators, *x.shape[1:])).int()
    places = _QUANTILES * levels + quantiles.to(x.device)
    table = _poisson_quantiles(constants.rate, x.device)
    return table.index_select(0, places.flatten()).view(x.shape)


@cache
def _poisson_quantiles(rate: int, device: torch.device) -> Tensor:
    """Count / rate, up to white, for each grey level in turn at each quantile."""
    means = rate * np.linspace(0, 1, _WHITE + 1)
    distributions = special.pdtr(np.arange(rate), means[:, None])
    quantiles = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    counts = np.concatenate([row.searchsorted(quantiles) for row in distributions])
    return torch.tensor(counts / rate, dtype=torch.float32, device=device)


def add_impulses(x: Tensor, constants: Impulse, generators: Generators) -> Tensor:
    lots = draws.uniform(generators, *x.shape[1:]).to(x.device)
    peppered = x.masked_fill(lots < constants.share / 2, 0)
    return peppered.masked_fill(lots >= 1 - constants.share / 2, 1)


shot_noise = Kind(
    "shot_noise",
    count_photons,
    imagenet=[Shot(rate) for rate in (60, 25, 12, 5, 3)],
    cifar=[Shot(rate) for rate in (500, 250, 100, 75, 50)],
    random=True,
)

impulse_noise = Kind(
    "impulse_noise",
    add_impulses,
    imagenet=[Impulse(share) for share in (0.03, 0.06, 0.09, 0.17, 0.27)],
    cifar=[Impulse(share) for share in (0.01, 0.02, 0.03, 0.05, 0.07)],
    at_zero={"share": 0},
    random=True,
)
