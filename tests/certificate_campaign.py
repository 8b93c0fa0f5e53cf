"""Looks for a flip inside a certified ball: `python tests/certificate_campaign.py INPUTS [SEED]`.

Each trial draws a network, the units of its inputs and a threat, and half of them add huge
constants. An input's nearest flip is exact, where a mixed-integer program gives one, and otherwise
a witness that the module itself confirms. The ball that reaches just past it must not be certified.
That is the sharper test, as `certify` never looks past its own witness; a few inputs of each trial
get their radius too.
"""

import copy
import math
import random
import sys
import warnings
from collections import Counter

import torch
from torch import nn

import rayprobe
from campaign import UNITS, drawn_inputs, drawn_units
from drawn_networks import BODIES, HEADS, SHAPES, WIDTH
from exact_distances import exact_distance
from networks import Apply, mlp
from rayprobe.certificates.bounds import InputBounds
from rayprobe.certificates.lowering import lowered
from rayprobe.certificates.work import Work
from rayprobe.graph.network import open_network
from rayprobe.rays.threat_options import build_threat

ORDERS = {"l1": 1, "l2": 2, "linf": math.inf}
WORK = 0.02
RADII_PER_TRIAL = 2
JUST_PAST = 1.0001
SPREADS_IN_THE_BOX = 2.1


def drawn_threat(units, norm, is_scaled):
    options = {"norm": norm}
    if is_scaled:
        options["scale"] = units.spread
    if random.random() < 0.4:
        reach = SPREADS_IN_THE_BOX * units.spread
        options["clip"] = (units.mean - reach, units.mean + reach)
    if random.random() < 0.3:
        options["mask"] = torch.rand(units.spread.shape) < 0.7
        options["mask"].view(-1)[0] = True
    return options


def with_far_constants(layers):
    """The same function, with floors, ceilings and biases up to `finfo.max` that never bind."""
    largest = torch.finfo(torch.float32).max
    size = random.choice([largest, 10 ** random.uniform(6, 38)])
    far = torch.tensor(size)

    def idle_unit(x):
        return x + (x.clamp(-1e3, 1e3) - size).relu()

    guard = random.choice(
        [
            lambda x: torch.maximum(x, -far),
            lambda x: torch.maximum(torch.full_like(x, -size), x),
            lambda x: torch.minimum(x, far),
            lambda x: x.clamp(-far, far),
            lambda x: x.clamp(-size, size),
            lambda x: torch.stack([torch.full_like(x, -size), x, x - size]).amax(0),
            idle_unit,
        ]
    )
    parts = list(layers)
    parts.insert(random.randint(1, len(parts)), Apply(guard))
    return nn.Sequential(*parts)


def exact_distances(layers, units, x, options, reaches):
    """In the units' spreads, so the threat must be scaled by them."""
    standard = (x.double() - units.mean) / units.spread
    found = []
    for row, reach in enumerate(reaches.tolist()):
        room = torch.tensor([[-math.inf], [math.inf]]).expand(2, x.shape[1]).double()
        if "clip" in options:
            room = (torch.stack(options["clip"]).double() - x[row]) / units.spread
        if "mask" in options:
            room = room.where(options["mask"], 0)
        found.append(exact_distance(layers, standard[row], options["norm"], reach, room.numpy()))
    return torch.tensor(found, dtype=torch.float64)


def confirmed_distances(module, x, found, options):
    """To each witness at which the module gives another class in float64; otherwise `inf`."""
    changes = (found.point - x.double()) / options.get("scale", 1)
    distances = changes.flatten(1).norm(ORDERS[options["norm"]], 1)
    exact = copy.deepcopy(module).double()
    flips = exact(found.point.nan_to_num()).argmax(1) != exact(x.double()).argmax(1)
    return distances.where(flips, math.inf).nan_to_num(nan=math.inf, posinf=math.inf)


def certified_past(module, x, distances, options):
    """How many balls are certified although they reach past a flip."""
    threat = build_threat(x.shape, (0, 1), **options)
    wrong = 0
    with open_network(module, x[0]) as network:
        layered = lowered(network)
        for row, leader in enumerate(module(x).argmax(1).tolist()):
            if 0 < distances[row] < math.inf:
                certifier = InputBounds(network, layered, threat[[row]], x[row : row + 1], leader)
                wrong += certifier.holds(JUST_PAST * float(distances[row]), Work(WORK))
    return wrong


def trial(seed, inputs):
    """What was drawn, and the counts of inputs with a known flip, of radii, and of faults."""
    random.seed(seed)
    torch.manual_seed(seed)
    has_oracle = seed % 3 == 0
    kind = random.choice(UNITS)
    if has_oracle:
        name, shape, norm = "for the oracle", (5,), random.choice(["l1", "linf"])
        layers = mlp(5, *random.choice([(10,), (6, 6), (4, 4, 4)]), random.choice([2, 3]))
        layers[-1].bias.data -= layers(torch.randn(100, 5)).mean(0).detach()
    else:
        body, head = random.choice(list(BODIES)), random.choice(list(HEADS))
        name, shape = f"{body}, {head}", SHAPES.get(body, (WIDTH,))
        norm = random.choice(list(ORDERS))
        layers = nn.Sequential(BODIES[body](), HEADS[head]())
        if math.prod(shape) > WIDTH:
            inputs = max(2, inputs // 16)

    units = drawn_units(kind, shape)
    has_far_constants = seed % 2 == 0
    if has_far_constants:
        name += ", far constants"
    guarded = with_far_constants(layers) if has_far_constants else layers
    module = nn.Sequential(units, guarded).eval().requires_grad_(False)
    x = units.mean + units.spread * drawn_inputs(inputs, shape)
    options = drawn_threat(units, norm, is_scaled=has_oracle or random.random() < 0.5)
    with warnings.catch_warnings(action="ignore"):
        found = rayprobe.nearest(module, x, "best", **options)
        nearest = confirmed_distances(module, x, found, options)
        if has_oracle:
            reaches = (1.01 * nearest).clamp(max=20)
            nearest = nearest.minimum(exact_distances(layers, units, x, options, reaches))
        wrong = certified_past(module, x, nearest, options)
        radii = rayprobe.certify(module, x[:RADII_PER_TRIAL], work=WORK, **options).radius
    counts = Counter(
        inputs=int(nearest.isfinite().sum()),
        exact=int(nearest.isfinite().sum()) if has_oracle else 0,
        radii=len(radii),
        positive=int((radii > 0).sum()),
        wrong=wrong + int((radii > nearest[: len(radii)]).sum()),
    )
    return f"{seed}: {name}, {kind}, {norm}, {list(options)[1:]}", counts


if __name__ == "__main__":
    total = Counter()
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    while total["inputs"] < int(sys.argv[1]):
        drawn, counts = trial(seed, 100)
        if counts["wrong"] or not counts["positive"]:
            print(drawn, dict(counts), flush=True)
        total += counts
        seed += 1
    print(
        f"{total['inputs']:,} inputs, {total['exact']:,} with exact distances, "
        f"{total['positive']:,} of {total['radii']:,} radii positive, {total['wrong']} wrong"
    )
    sys.exit(bool(total["wrong"]))
