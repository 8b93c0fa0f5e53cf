"""Checks `proved` against the module itself in float64: `python tests/campaign.py RAYS [SEED]`.

Nothing here reads rayprobe's graph. Each trial draws a network, a threat and a prover.
"""

import copy
import random
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

import rayprobe
from networks import Apply, with_statistics
from rayprobe.rays.provers import choice, follower, front, march

WIDTH, CLASSES, EPS_MAX = 16, 5, 12.0


def layer(inputs, outputs):
    linear = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(linear.weight)
    return linear


def stack(depth, activation):
    return nn.Sequential(
        *(part for _ in range(depth) for part in (layer(WIDTH, WIDTH), activation()))
    )


def convolutional():
    def forward(x, first, norm, second):
        x = functional.max_pool2d(norm(first(x.view(-1, 1, 4, 4))).relu(), 3, 1, 1)
        return functional.max_pool2d((x + second(x)).relu(), 2).flatten(1)

    return Apply(
        forward,
        nn.Conv2d(1, 4, 3, padding=1),
        with_statistics(nn.BatchNorm2d(4)),
        nn.Conv2d(4, 4, 3, padding=1),
    )


def pictorial():
    """It takes its input as a picture, so that its pieces can be followed as patches."""

    def forward(x, stem, inner, outer, skip):
        x = functional.max_pool2d(stem(x).relu(), 3, 1, 1)
        x = functional.leaky_relu(outer(inner(x).clamp(-0.5, 0.5)) + skip(x), 0.1)
        return 3 * functional.max_pool2d(x, 2).abs().flatten(1)

    stem = nn.Sequential(nn.Conv2d(1, 3, 3, padding=2), with_statistics(nn.BatchNorm2d(3)))
    inner, outer = nn.Conv2d(3, 3, 3, 2, 2), nn.Conv2d(3, 4, 3, padding=1)
    return Apply(forward, stem, inner, outer, nn.Conv2d(3, 4, 1, 2, 1))


def residual():
    def forward(x, *parts):
        for inner, outer in zip(parts[::2], parts[1::2], strict=True):
            x = functional.leaky_relu(x + outer(torch.cat([inner(x).clamp(-1, 1), x], 1)) / 2, 0.1)
        return x

    return Apply(
        forward, *(part for _ in range(3) for part in (layer(WIDTH, 8), layer(WIDTH + 8, WIDTH)))
    )


CURVES = (
    nn.Sigmoid,
    nn.Tanh,
    nn.GELU,
    lambda: nn.GELU("tanh"),
    nn.SiLU,
    nn.Softplus,
    nn.ELU,
    nn.SELU,
    nn.Hardswish,
)
BODIES = {
    "none": nn.Identity,
    "shallow": lambda: stack(2, nn.ReLU),
    "deep": lambda: stack(8, nn.ReLU),
    "convolutional": convolutional,
    "residual": residual,
    "pictorial": pictorial,
    "smooth": lambda: stack(2, random.choice(CURVES)),
    "mixed": lambda: nn.Sequential(stack(3, nn.ReLU), stack(1, random.choice(CURVES))),
}


def quantised(x, head):
    """The weights are rounded in float32, whatever the activations are."""
    weight = head.weight.float()
    scale = weight.abs().amax(1, keepdim=True) / 127.5
    return functional.linear(
        x, ((weight / scale).round().clamp(-128, 127) * scale).to(x.dtype), head.bias
    )


def prototypes():
    return Apply(
        lambda x, centres: -(x[:, None] - centres.weight).abs().sum(2), nn.Embedding(CLASSES, WIDTH)
    )


def masked():
    value = random.choice([-1e9, torch.finfo(torch.float32).min, -torch.inf])
    added = torch.zeros(CLASSES).masked_fill(torch.arange(CLASSES) >= 3, value)
    fills = random.random() < 0.5
    return Apply(
        lambda x, head: head(x).masked_fill(added < 0, value) if fills else head(x) + added,
        layer(WIDTH, CLASSES),
    )


def narrow():
    """One class leads only on a thin slab, which no grid would find."""

    def forward(x, head, normal):
        logits = head(x)
        spike = logits.amax(1, keepdim=True) + 0.003 - normal(x).abs()
        return torch.cat([logits, spike], 1)

    return Apply(forward, layer(WIDTH, CLASSES), layer(WIDTH, 1))


HEADS = {
    "linear": lambda: layer(WIDTH, CLASSES),
    "maxout": lambda: Apply(
        lambda x, head: head(x).view(-1, CLASSES, 3).amax(2), layer(WIDTH, 3 * CLASSES)
    ),
    "one-vs-rest": lambda: Apply(
        lambda x, *heads: torch.cat([head(x) for head in heads], 1),
        *(nn.Sequential(layer(WIDTH, 4), nn.ReLU(), layer(4, 1)) for _ in range(CLASSES)),
    ),
    "prototypes": prototypes,
    "pooled": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 8)), nn.Conv1d(2, CLASSES, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten()
    ),
    "masked": masked,
    "offset": lambda: Apply(lambda x, head: head(x) + 1e4, layer(WIDTH, CLASSES)),
    "quantised": lambda: Apply(quantised, layer(WIDTH, CLASSES)),
    "narrow": narrow,
}
PROVERS = "chosen", "bands in float32", "follower"


def forced(prover, patches):
    if prover != "chosen":
        patches.enter_context(mock.patch.object(march, "_SMALL_UNITS", 0))
        patches.enter_context(
            mock.patch.object(choice, "_bands_suit", lambda _: prover != "follower")
        )
    if prover == "follower":
        share, find = random.random(), front._find_front

        def opening_anywhere(network):
            if found := find(network):
                found.opening, found.points = int(share * len(found.cuts)), 1024
            return found

        least_map = random.choice([0, 10, 20])
        patches.enter_context(
            mock.patch.multiple(
                front, _find_front=opening_anywhere, _WORTH_PATCHES=1, _LEAST_MAP=least_map
            )
        )

        settings = {
            "_WORTH_BOUNDING": 0,
            "_PIECES_PER_CELL": random.choice([2, 5, 32]),
            "_LEAST_PER_RAY": 8,
        }
        patches.enter_context(mock.patch.multiple(follower, _adapt=lambda *_: None, **settings))


class Truth:
    """The module in float64, along one batch of rays."""

    def __init__(self, module, x, u, norm="l2", clip=False, scale=1.0, **_):
        self.module, self.x, self.box = copy.deepcopy(module).double().eval(), x.double(), clip
        self.predicted = copy.deepcopy(module).eval()(x).argmax(1)
        self.u = u.double() / (u.double() / scale).norm(2 if norm == "l2" else torch.inf, 1, True)

    def logits(self, rows, eps):
        points = self.x[rows, None] + eps[..., None] * self.u[rows, None]
        points = points.clamp(*self.box) if self.box else points
        return self.module(points.flatten(0, 1)).unflatten(0, eps.shape)

    def least_lead(self, rows, start, end, leader):
        """Of each leader on its stretch: a grid, and then a zoom into its deepest dips."""

        def leads(rows, eps, leader):
            logits = self.logits(rows, eps)
            own = leader[:, None, None].expand(-1, eps.shape[1], 1)
            return logits.gather(2, own)[..., 0] - logits.scatter(2, own, -torch.inf).amax(2)

        eps = start[:, None].lerp(end[:, None], torch.linspace(0, 1, 200).double())
        values = leads(rows, eps, leader)
        dips = values.where(values <= -functional.max_pool1d(-values, 3, 1, 1), torch.inf)
        least = values.amin(1)
        for place in dips.topk(4, largest=False).indices.T:
            centre, reach = eps.gather(1, place[:, None]), (end - start)[:, None] / 199
            for _ in range(6):
                near = (centre + reach * torch.linspace(-1, 1, 9)).clamp(
                    start[:, None], end[:, None]
                )
                lowest, where = leads(rows, near, leader).min(1)
                least, centre, reach = (
                    least.minimum(lowest),
                    near.gather(1, where[:, None]),
                    reach / 4,
                )
        return least


def wrong_rays(truth, found, every):
    """A proved ray is wrong if a claimed stretch holds another class, or a crossing is
    no change."""
    stretches, crossings = [], []
    for row, listed in enumerate(found.crossings):
        if found.guarantee[row] != "proved" or found.status[row] not in ("crossed", "censored"):
            continue
        end = float(found.proved_to[row] if every else found.distance[row].clamp(max=EPS_MAX))
        listed = [(eps, k) for eps, k in listed if eps <= end + 1e-5]
        starts = [(0.0, int(found.prediction[row])), *listed]
        for (low, k), high in zip(starts, [*(eps for eps, _ in listed), end], strict=True):
            slack = max(1e-4, 1e-5 * high)
            if high - low > 2 * slack:
                stretches.append((row, low + slack, high - slack, k))
        crossings += [(row, eps, k) for eps, k in listed]
    wrong = set()
    if stretches:
        rows, start, end, leader = torch.tensor(stretches, dtype=torch.float64).T
        wrong |= set(
            rows[truth.least_lead(rows.long(), start, end, leader.long()) < 0].long().tolist()
        )
    if crossings:
        rows, eps, k = torch.tensor(crossings, dtype=torch.float64).T
        offsets = torch.cat([torch.linspace(-1, 1, 21), torch.logspace(-6, -1, 11)]).double()
        around = eps[:, None] + (1e-5 * eps[:, None]).clamp(min=1e-4) * offsets
        classes = truth.logits(rows.long(), around).argmax(2)
        # A ray starts from the module's own answer, which rounding may give to the runner-up.
        classes[eps == 0, 0] = truth.predicted[rows.long()][eps == 0]
        changes = (classes == k[:, None]).any(1) & (classes != k[:, None]).any(1)
        wrong |= set(rows[~changes].long().tolist())
    return wrong


def trial(seed, rays):
    """What was drawn, and the counts of rays, proved rays and wrong ones."""
    random.seed(seed)
    torch.manual_seed(seed)
    body, head = list(BODIES)[seed % len(BODIES)], list(HEADS)[seed % len(HEADS)]
    module, prover = nn.Sequential(BODIES[body](), HEADS[head]()), random.choice(PROVERS)
    x, u = torch.randn(rays, WIDTH).clamp(-2, 2), torch.randn(rays, WIDTH)
    options = {
        "all_crossings": random.random() < 0.4,
        "clip": random.choice([False, False, (-2, 2)]),
    }
    options |= random.choice(
        [{}, {}, {}, {"norm": "linf"}, {"scale": 0.2 + torch.rand(WIDTH)}, {"target": 1}]
    )
    shape = (1, 4, 4) if body == "pictorial" else (WIDTH,)
    shaped = options | ({"scale": options["scale"].view(shape)} if "scale" in options else {})
    with ExitStack() as patches, warnings.catch_warnings(action="ignore"):
        forced(prover, patches)
        found = rayprobe.margin(
            module, x.double().view(-1, *shape), u.view(-1, *shape), EPS_MAX, **shaped
        )
    with torch.no_grad():
        truth = Truth(nn.Sequential(nn.Unflatten(1, shape), module), x, u, **options)
        wrong = wrong_rays(truth, found, options["all_crossings"])
    measured = [
        g
        for g, status in zip(found.guarantee, found.status, strict=True)
        if status in ("crossed", "censored")
    ]
    return f"{seed}: {body}, {head}, {prover}, {list(options)[2:]}", Counter(
        rays=len(measured), proved=measured.count("proved"), wrong=len(wrong)
    )


if __name__ == "__main__":
    total, seed = Counter(), int(sys.argv[2]) if len(sys.argv) > 2 else 0
    while total["rays"] < int(sys.argv[1]):
        drawn, counts = trial(seed, 200)
        if counts["wrong"] or counts["proved"] < 0.98 * counts["rays"]:
            print(drawn, dict(counts), flush=True)
        total, seed = total + counts, seed + 1
    print(f"{total['rays']:,} rays, {total['proved']:,} proved, {total['wrong']} wrong")
    sys.exit(bool(total["wrong"]))
