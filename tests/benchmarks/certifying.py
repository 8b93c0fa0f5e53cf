"""Certificates: how many inputs, how close to the exact distance, and how fast."""

import time

import numpy as np
import torch
from dense_bounds import DenseBounds
from measuring import Row, race, test_data
from sklearn.datasets import load_breast_cancer

import rayprobe
from exact_distances import exact_distance
from networks import mlp
from published import published
from rayprobe.certificates.certifier import Certifier
from rayprobe.certificates.lowering import lowered
from rayprobe.graph.network import open_network
from rayprobe.rays.threat import Threat

_ROWS = {
    "cifar_cnn_a_mix4": (2 / 255, 200, 95),
    "kw_mnist_small_0_3": (0.3, 100, 71),
    "mnist_9_200": (0.015, 100, 45),
    "resnet2b": (2 / 255, 50, 22),
}


def _evaluated(module, x, labels, eps):
    start = time.perf_counter()
    settings = {"norm": "linf", "samples": "all", "curve": False, "progress": False}
    run = rayprobe.evaluate(module, (x, labels), at=eps, certify=True, **settings)
    return run.table("robust_accuracy").iloc[0], (time.perf_counter() - start) / len(x)


def certified_counts():
    for name, (eps, count, target) in _ROWS.items():
        row, seconds = _evaluated(*published(test_data(), name, count), eps)
        yield Row(
            f"`{name}`, L∞ {eps:.3g}, {count} inputs",
            f"The attack leaves {row.robust}",
            f"{row.certified} certified, {seconds:.1f} s an input",
            "",
            f"{target}, within 10 s an input",
            row.certified >= target and seconds <= 10,
        )


def true_count():
    module, _, _ = published(test_data(), "mnist_cnn_a", 1)
    with np.load(test_data() / "published" / "mnist-sdp-200.npz") as arrays:
        x, labels = torch.tensor(arrays["x"]) / 255, torch.tensor(arrays["y"]).long()
    row, seconds = _evaluated(module, x, labels, 0.3)
    yield Row(
        "`mnist_cnn_a`, L∞ 0.3, `mnist-sdp-200.npz`",
        "Published: 152 or 153",
        f"{row.certified} to {row.robust}, {seconds:.1f} s an input",
        "",
        "The interval holds it",
        row.certified <= 153 and row.robust >= 152,
    )


def _dense_bounds(module):
    """The published CIFAR networks normalise first."""
    if hasattr(module, "mean"):
        return DenseBounds(module, 1 / module.std, -module.mean / module.std)
    if hasattr(module[0], "function"):
        shift = module[0](torch.zeros(3, 1, 1))
        return DenseBounds(module[1], module[0](torch.ones(3, 1, 1)) - shift, shift)
    return DenseBounds(module, 1, 0)


def plain_bounds():
    for name, (eps, _, _) in _ROWS.items():
        module, x, _ = published(test_data(), name, 20)
        classes = module(x).argmax(1).tolist()

        def theirs(module=module, x=x, classes=classes, eps=eps):
            bounds = _dense_bounds(module)
            return [bounds.certifies(one, k, eps) for one, k in zip(x, classes, strict=True)]

        def ours(module=module, x=x, classes=classes, eps=eps):
            with open_network(module, x[0]) as network:
                layered, threat = lowered(network), Threat("linf", (0.0, 1.0))
                pairs = zip(x.split(1), classes, strict=True)
                return [Certifier(network, layered, threat, *pair).holds(eps) for pair in pairs]

        (slow, quick), (expected, found) = race(theirs, ours, rounds=1)
        yield Row(
            f"Plain bounds, `{name}`, 20 inputs",
            f"Dense rows: {slow:.2f} s, {sum(expected)} certified",
            f"{quick:.2f} s, {sum(found)} certified",
            f"{slow / quick:.1f}×",
            "3×, and the same inputs",
            slow / quick >= 3 and expected == found,
        )


def _trained_on_a_table():
    x, labels = map(torch.tensor, load_breast_cancer(return_X_y=True))
    x = ((x - x.mean(0)) / x.std(0)).float()
    torch.manual_seed(0)
    module = mlp(30, 32, 16, 2)
    optimiser = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-3)
    for _ in range(200):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x[100:]), labels[100:]).backward()
        optimiser.step()
    return module.requires_grad_(False), x[:40]


def exact_radii():
    """The mixed-integer program is given the attack's distance as its reach, for nothing."""
    module, x = _trained_on_a_table()
    reaches = 1.01 * rayprobe.nearest(module, x, "best", norm="linf").distance

    def by_milp():
        pairs = zip(x, reaches.tolist(), strict=True)
        return torch.tensor([exact_distance(module, one, "linf", reach) for one, reach in pairs])

    (theirs, ours), (exact, found) = race(
        by_milp, lambda: rayprobe.certify(module, x, norm="linf"), rounds=1
    )
    ratios = found.radius / exact
    close = float((ratios >= 0.98).double().mean())
    yield Row(
        f"Radii of a 30-32-16-2 network, {len(x)} rows",
        f"`scipy.optimize.milp`: {theirs / len(x):.2f} s a row",
        f"{ours / len(x):.2f} s; {close:.0%} within 2%, at most {ratios.max():.3f}",
        f"{theirs / ours:.1f}×",
        "90% within 2%, and sooner",
        close >= 0.9 and ours < theirs and float(ratios.max()) <= 1,
    )
