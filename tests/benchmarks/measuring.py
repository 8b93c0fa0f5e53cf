"""What the benchmarks share: the essay's network, and timing of two sides in turn."""

import os
import statistics
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import rayprobe
from rayprobe.graph.logits import Logits
from rayprobe.graph.program import Program
from rayprobe_lenet_mnist.mnist import read_split


class Row(NamedTuple):
    work: str
    baseline: str
    ours: str
    ratio: str
    target: str
    met: bool


def test_data():
    if not (folder := os.environ.get("RAYPROBE_TEST_DATA")):
        sys.exit("Set RAYPROBE_TEST_DATA to the folder that holds lenet-wolfram/ and imagenette/.")
    return Path(folder).resolve()


def essay_weights():
    return test_data() / "lenet-wolfram" / "LeNet.params"


def essay_model():
    model = rayprobe.load_model("lenet_mnist", weights=essay_weights())
    model.module.requires_grad_(False)
    return model


def correct_digits(module, count):
    x, labels = (part[: 2 * count] for part in read_split("t10k"))
    correct = module(x).argmax(1) == labels
    return x[correct][:count], labels[correct][:count]


def race(*sides, rounds=3):
    """Each side's median seconds and last result. They take turns, so that drift hits all alike."""
    seconds, results = [[] for _ in sides], [None for _ in sides]
    for _ in range(rounds):
        for place, side in enumerate(sides):
            start = time.perf_counter()
            results[place] = side()
            seconds[place].append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds], results


def bare_speed(module, example, sizes, points):
    """A function that runs `points` inputs at the module's best batch size, and that size."""

    def forward(size, total):
        batch = torch.rand(size, *example.shape)
        with torch.inference_mode():
            for _ in range(total // size):
                module(batch)

    trial = 4 * max(sizes)
    seconds, _ = race(*(lambda size=size: forward(size, trial) for size in sizes), rounds=2)
    best = sizes[seconds.index(min(seconds))]
    return lambda: forward(best, points), best


@dataclass
class Passes:
    """Inputs that went forward and backward, and the batches that they went forward in."""

    forward: int = 0
    backward: int = 0
    calls: int = 0


@contextmanager
def counting_passes():
    """Through the user's module, and through its recorded graph."""
    passes = Passes()

    def counted(method):
        def forward(self, x, *more):
            passes.forward += len(x)
            passes.calls += 1
            return method(self, x, *more)

        return forward

    counted_linearise = counted(Program.linearise)

    def linearise(self, x):
        logits, pullback = counted_linearise(self, x)

        def backward(weights):
            passes.backward += len(x)
            return pullback(weights)

        return logits, backward

    with (
        mock.patch.multiple(Program, logits=counted(Program.logits), linearise=linearise),
        mock.patch.object(Logits, "forward", counted(Logits.forward)),
    ):
        yield passes
