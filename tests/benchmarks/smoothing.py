"""Sequential smoothing against the fixed protocol, on a network that is trained with noise."""

import time
from unittest import mock

import fresh
import torch
from measuring import Row
from scipy import stats

import rayprobe
from rayprobe.graph.program import Program

_SIGMA = 0.5
_ALPHA = 0.001
_DRAWS = 100_000
_INPUTS = 100


@torch.no_grad()
def _fixed_protocol(module, one):
    """Cohen et al.'s: the class and its radius."""

    def classes(draws):
        return module(one + _SIGMA * torch.randn(draws, *one.shape)).argmax(1)

    chosen = classes(100).mode().values
    votes = sum(int((classes(500) == chosen).sum()) for _ in range(_DRAWS // 500))
    p = stats.beta.ppf(_ALPHA, votes, _DRAWS - votes + 1)
    return int(chosen), _SIGMA * stats.norm.ppf(p)


def _measured(module, x, radii):
    """The certificates, the draws for each input, and the share of time in the model."""
    draws = in_the_model = 0
    logits = Program.logits

    def timed(program, batch, *more):
        nonlocal draws, in_the_model
        start = time.perf_counter()
        result = logits(program, batch, *more)
        in_the_model += time.perf_counter() - start
        draws += len(batch)
        return result

    start = time.perf_counter()
    with mock.patch.object(Program, "logits", timed):
        found = rayprobe.certify(module, x, smoothing=_SIGMA, at=radii)
    return found, draws / len(x), in_the_model / (time.perf_counter() - start)


def smoothing():
    module = fresh.trained(fresh.convolutional, fresh.with_noise(_SIGMA))
    x, labels = fresh.digits("t10k", _INPUTS)
    chosen, fixed = torch.tensor([_fixed_protocol(module, one) for one in x]).T
    for radii, most in (([0.5], 1 / 20), ([0.5, 1, 1.5], 1 / 5)):
        found, draws, share = _measured(module, x, radii)
        theirs = [int(((chosen == labels) & (fixed >= radius)).sum()) for radius in radii]
        ours = [int(((found.prediction == labels) & (found.radius >= r)).sum()) for r in radii]
        gap = max(abs(one - other) for one, other in zip(theirs, ours, strict=True))
        yield Row(
            f"Smoothing at {radii}, {_INPUTS} digits",
            f"{_DRAWS + 100:,} draws: {theirs} certified",
            f"{draws:,.0f} draws: {ours}, with {share:.0%} of the time in the model",
            f"{_DRAWS / draws:.0f}×",
            f"{1 / most:.0f}×, within 1% of the inputs, and 85%",
            draws <= most * _DRAWS and gap <= 0.01 * _INPUTS and share >= 0.85,
        )
