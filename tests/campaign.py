"""Checks `proved` against the module itself in float64: `python tests/campaign.py RAYS [SEED]`.

Each trial draws a network, the units of its inputs, a threat and a prover. RAYS counts proved ones.
"""

import math
import random
import sys
import warnings
from collections import Counter

import torch
from torch import nn
from torch.nn import functional

from drawn_networks import BODIES, HEADS, SHAPES, WIDTH
from rayprobe.rays.effort import Tuning
from truth import Truth, wrong_rays
from tuned import PRECISIONS, margin_with

EPS_MAX = 12.0
UNITS = "plain", "one scale", "a scale for each feature", "offsets"
PROVERS = "chosen", "bands in float32", "follower"


class Standardise(nn.Module):
    def __init__(self, mean, spread):
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("spread", spread)

    def forward(self, x):
        return (x - self.mean) / self.spread


def powers_of_ten(least, most, shape=()):
    return 10 ** (least + (most - least) * torch.rand(shape))


def drawn_units(kind, shape):
    """Scales run from 1e-10 to 1e12. An offset is up to 1e5 spreads, as a date's is."""
    spread = torch.ones(shape)
    mean = torch.zeros(shape)
    if kind == "one scale":
        spread *= powers_of_ten(-10, 12)
    elif kind != "plain":
        spread = powers_of_ten(-10, 12, shape)
    if kind == "offsets":
        mean = spread * powers_of_ten(0, 5, shape) * (torch.rand(shape) < 0.3)
    return Standardise(mean, spread)


def drawn_inputs(rays, shape):
    """In standard units. Half the trials on pictures get smooth ones."""
    if len(shape) == 3 and random.random() < 0.5:
        coarse = 4 * torch.rand(rays, shape[0], 2, 2) - random.choice([0, 2])
        return functional.interpolate(coarse, shape[1:], mode="bilinear").clamp(-2, 2)
    return torch.randn(rays, *shape).clamp(-2, 2)


def drawn_threat(units):
    """The options, and the size of a unit of ε. Without `scale`, ε is in the inputs' own units."""
    options = random.choice([{}, {}, {}, {"norm": "linf"}, {"target": 1}])
    options["all_crossings"] = random.random() < 0.4
    if random.random() < 0.3:
        options["clip"] = (units.mean - 2.1 * units.spread, units.mean + 2.1 * units.spread)
    if random.random() < 0.5:
        return options | {"scale": units.spread * (0.2 + torch.rand(units.spread.shape))}, 1.0
    return options, float(units.spread.double().square().mean().sqrt())


def drawn_tuning(prover):
    if prover == "chosen":
        return Tuning()
    if prover == "bands in float32":
        return PRECISIONS["float32"]
    return Tuning(
        first_prover="follower",
        precision="mixed",
        opening=random.random(),
        most_points=1024,
        least_points_per_ray=8,
        pieces_per_cell=random.choice([2, 5, 32]),
        worth_bounding=0,
        worth_patches=1,
        least_map=random.choice([0, 10, 20]),
    )


def trial(seed, rays):
    """What was drawn, and the counts of rays, proved rays and wrong ones."""
    random.seed(seed)
    torch.manual_seed(seed)
    body = list(BODIES)[seed % len(BODIES)]
    head = list(HEADS)[seed % len(HEADS)]
    kind = random.choice(UNITS)
    prover = random.choice(PROVERS)
    shape = SHAPES.get(body, (WIDTH,))
    # Large pictures are dear, and the patch prover takes one ray at a time.
    if math.prod(shape) > WIDTH or (body in SHAPES and prover == "follower"):
        rays = max(2, rays // 16)

    units = drawn_units(kind, shape)
    module = nn.Sequential(units, BODIES[body](), HEADS[head]()).eval()
    x = units.mean + units.spread * drawn_inputs(rays, shape)
    u = units.spread * drawn_inputs(rays, shape)
    options, unit_of_eps = drawn_threat(units)
    with warnings.catch_warnings(action="ignore"):
        tuning = drawn_tuning(prover)
        found = margin_with(tuning, module, x.double(), u, EPS_MAX * unit_of_eps, **options)
    wrong = wrong_rays(Truth(module, x, u, **options), found, options["all_crossings"])

    measured = [row for row, status in enumerate(found.status) if status in ("crossed", "censored")]
    proved = [row for row in measured if found.guarantee[row] == "proved"]
    counts = Counter(rays=len(measured), proved=len(proved), wrong=len(wrong))
    return f"{seed}: {body}, {head}, {kind}, {prover}, {list(options)}", counts


if __name__ == "__main__":
    total = Counter()
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    while total["proved"] < int(sys.argv[1]):
        drawn, counts = trial(seed, 300)
        if counts["wrong"] or counts["proved"] < 0.98 * counts["rays"]:
            print(drawn, dict(counts), flush=True)
        total += counts
        seed += 1
    print(f"{total['rays']:,} rays, {total['proved']:,} proved, {total['wrong']} wrong")
    sys.exit(bool(total["wrong"]))
