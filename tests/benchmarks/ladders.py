"""Fitting probes against stock scikit-learn, and scanning with them against the bare network."""

import warnings

import torch
from measuring import Row, bare_speed, essay_model, race, test_data
from searches import essay_rays
from sklearn.linear_model import LogisticRegression

import rayprobe
from rayprobe.data.sources import as_data
from rayprobe.graph.network import open_network
from rayprobe.probes.rungs import Probes, Rungs
from rayprobe.probes.scan import Points
from rayprobe.rays.geometry import Rays
from rayprobe.rays.provers.proof import Proof
from rayprobe.rays.search import Search
from rayprobe.rays.threat import Threat
from rayprobe_lenet_mnist.mnist import read_split
from rayprobe_standard.probes import Logistic, Logit
from rayprobe_standard.taps import Pool, flatten


def _features(model, x, tap):
    with open_network(model.module, x[0]) as network:
        parts = [
            network.tapped(batch, model.taps, lambda _, value: tap(value).clone())
            for batch in x.split(network.batch_size)
        ]
    by_tap = zip(*(matrices for _, matrices in parts), strict=True)
    return torch.cat([logits for logits, _ in parts]), [torch.cat(tap) for tap in by_tap]


def _fitted(model, probe, logits, matrices, labels):
    data = (rayprobe.ProbeData(matrix, labels, logits, 0) for matrix in matrices)
    return dict(zip(model.taps, map(probe.fit, data), strict=True))


def probes():
    model, (x, labels), (test_x, test_labels) = essay_model(), *map(read_split, ("train", "t10k"))
    (logits, matrices), labels = _features(model, x[:5000], flatten), labels[:5000]

    def stock():
        with warnings.catch_warnings(action="ignore"):
            return [LogisticRegression().fit(m.numpy(), labels.numpy()) for m in matrices]

    (theirs, ours), (solvers, states) = race(
        stock, lambda: _fitted(model, Logistic(), logits, matrices, labels)
    )
    losses = []
    for solver, state, held in zip(
        solvers, states.values(), _features(model, test_x, flatten)[1], strict=True
    ):
        accuracy = (Logistic().scores(state, held).argmax(1) == test_labels).double().mean()
        losses.append(100 * (solver.score(held.numpy(), test_labels.numpy()) - float(accuracy)))
    yield Row(
        "Fitting ten probes on 5,000 digits",
        f"`LogisticRegression`: {theirs:.1f} s",
        f"{ours:.2f} s, accuracy {-max(losses):+.2f} to {-min(losses):+.2f} points",
        f"{theirs / ours:.1f}×",
        "4×, at most 0.5 points lost",
        theirs / ours >= 4 and max(losses) <= 0.5,
    )


def _scan_row(work, model, tap, probe, states, x, u, per_ray, sizes, target):
    """Capture, forming the points, all probes, both ladders and their sorting are timed."""

    def scan():
        with open_network(model.module, x[0]) as network:
            ends = torch.full((len(x),), 30.0, dtype=torch.float64)
            rays = Rays(network, Threat(), x, u, network.logits(x))
            search = Search(Proof(rays), ends)
            points = Points(
                search, Rungs(network, Probes(tap, probe, {name: name for name in states}, states))
            )
            points.evaluate_table(ends[:, None] * torch.linspace(0, 1, per_ray))
            return points.by_ray()

    total = len(x) * per_ray
    bare, size = bare_speed(model.module, x[0], sizes, total)
    (theirs, ours), _ = race(bare, scan)
    return Row(
        work,
        f"No probes, batches of {size}: {total / theirs:,.0f} points/s",
        f"{total / ours:,.0f} points/s",
        f"{theirs / ours:.2f}×",
        f"{target}×",
        theirs / ours >= target,
    )


def scan():
    model, (x, labels) = essay_model(), read_split("train")
    states = _fitted(model, Logistic(), *_features(model, x[:2000], flatten), labels[:2000])
    rays, sizes = essay_rays(model.module, 512)[0], (16, 32, 64, 128, 256, 512, 1024)
    work = "LeNet's ladder scan, ten probes"
    yield _scan_row(work, model, flatten, Logistic(), states, *rays, 64, sizes, 1.3)


def resnet_scan():
    model = rayprobe.load_model("timm", "resnet18.a1_in1k")
    split = as_data(test_data() / "imagenette", model).training
    x = torch.stack([split.read(index) for index in range(0, split.size, 6)])
    logits, matrices = _features(model, x, Pool())
    states = _fitted(model, Logit(), logits, matrices, logits.argmax(1))
    work, u = f"ResNet-18's ladder scan, {len(states)} probes", torch.randn(x[:16].shape)
    yield _scan_row(work, model, Pool(), Logit(), states, x[:16], u, 64, (1, 2, 4, 8, 16, 32), 0.9)
