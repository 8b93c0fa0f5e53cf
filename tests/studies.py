"""Small studies that several test files run."""

import subprocess
import sys

import torch

import rayprobe
from networks import mlp

PROBE_INPUTS = 300


def tabular(inputs=24, classes=3, seed=0):
    """An MLP, and data that it classifies correctly: analysed inputs, then probe inputs."""
    torch.manual_seed(seed)
    module = mlp(6, 16, 16, classes)
    x = 3 * torch.randn(inputs + PROBE_INPUTS, 6)
    with torch.no_grad():
        module[-1].bias -= module(x).mean(0)  # So that every class occurs.
        labels = module(x).argmax(1)
    return module, (x[:inputs], labels[:inputs]), (x[inputs:], labels[inputs:])


def analyze(module, data, probe_data=None, **settings):
    defaults = {"samples": "all", "eps_max": 20, "progress": False, "planes": 0}
    defaults |= {"probe": None} if probe_data is None else {"probe_data": probe_data}
    return rayprobe.analyze(module, data, **defaults | settings)


def command(*arguments):
    return [sys.executable, "-m", "rayprobe", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", **options)
