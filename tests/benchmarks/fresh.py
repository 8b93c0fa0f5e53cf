"""Small networks that the benchmarks train themselves, so that nothing was tuned on them."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from rayprobe_lenet_mnist.mnist import read_split

_BATCH = 100


def digits(split, count=None):
    """Light on dark, with their labels."""
    x, labels = read_split(split)
    return 1 - x[:count], labels[:count]


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 49, 100), nn.ReLU(), nn.Linear(100, 10)),
    )


def dense():
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(784, 256), nn.ReLU()),
        *(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)),
    )


def unchanged(_module, x, _labels):
    return x


def with_noise(sigma):
    return lambda _module, x, _labels: x + sigma * torch.randn_like(x)


def with_pgd(eps, steps=3):
    def attacked(module, x, labels):
        change = torch.empty_like(x).uniform_(-eps, eps)
        for _ in range(steps):
            loss = cross_entropy(module((x + change.requires_grad_()).clamp(0, 1)), labels)
            (gradient,) = torch.autograd.grad(loss, change)
            change = (change.detach() + 1.5 * eps / steps * gradient.sign()).clamp(-eps, eps)
        return (x + change).clamp(0, 1)

    return attacked


def checkpoints(build, change=unchanged, epochs=3, seed=0):
    """The one module, after each epoch."""
    torch.manual_seed(seed)
    module = build()
    optimiser = torch.optim.Adam(module.parameters(), 2e-3)
    x, labels = digits("train")
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(_BATCH):
            changed = change(module, x[rows], labels[rows])
            optimiser.zero_grad()
            cross_entropy(module(changed), labels[rows]).backward()
            optimiser.step()
        yield module


def trained(build, change=unchanged, epochs=3):
    *_, module = checkpoints(build, change, epochs)
    return module.eval().requires_grad_(False)
