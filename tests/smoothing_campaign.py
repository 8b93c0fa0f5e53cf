"""How often a smoothed radius is too large: `python tests/smoothing_campaign.py 20000`.

For a linear model of two classes, the smoothed classifier is the model, and the true radius is the
distance to its boundary.
"""

import math
import sys

import torch

import rayprobe
from networks import linear

ALPHA = 0.05
SIGMA = 0.5
_BUDGET = 0.5
_JUST_INSIDE = 0.999


def share_too_large(trials, is_tempted, most_draws=100_000, seed=0):
    """A tempted input lies just inside the budget, so that any early stop at it is wrong."""
    source = torch.Generator().manual_seed(seed)
    normal = torch.nn.functional.normalize(torch.randn(2, generator=source), dim=0)
    distances = 3 * SIGMA * torch.rand(trials, generator=source)
    if is_tempted:
        distances = torch.full((trials,), _JUST_INSIDE * _BUDGET)
    found = rayprobe.certify(
        linear([normal.tolist(), [0, 0]], [0, 0]),
        distances[:, None] * normal,
        smoothing=SIGMA,
        alpha=ALPHA,
        most_draws=most_draws,
        at=_BUDGET if is_tempted else None,
        seed=seed,
    )
    is_wrong = (found.radius > distances) | (found.prediction == 1)
    return float(is_wrong.float().mean())


def most_allowed(trials):
    return ALPHA + 3 * math.sqrt(ALPHA * (1 - ALPHA) / trials)


if __name__ == "__main__":
    trials = int(sys.argv[1])
    most_draws = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000
    shares = [share_too_large(trials, is_tempted, most_draws) for is_tempted in (False, True)]
    print(f"Too large: {shares[0]:.2%} at any distance, and {shares[1]:.2%} just inside a budget")
    sys.exit(max(shares) > most_allowed(trials))
