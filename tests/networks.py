"""Small classifiers whose answers are known, and truths that do not come from the engine."""

from itertools import pairwise

import torch
from torch import nn


class Apply(nn.Module):
    """A function as a module. It is handed its `parts` after the input."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def mlp(*widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def linear(weight, bias):
    weight = torch.as_tensor(weight, dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": torch.as_tensor(bias, dtype=torch.float32)})
    return layer


def with_statistics(norm):
    """A batch norm that is far from the identity, with scales of both signs."""
    with torch.no_grad():
        for tensor in (norm.weight, norm.bias, norm.running_mean):
            tensor.normal_()
        norm.running_var.uniform_(0.5, 2)
    return norm


def tent(centre, width):
    """On one feature: class 1 within `width / 2` of `centre`, and class 0 elsewhere."""
    distances = linear([[1], [-1]], [-centre, centre])
    return nn.Sequential(distances, nn.ReLU(), linear([[1, 1], [0, 0]], [0, width / 2]))


def unit(u):
    return u / u.flatten(1).norm(dim=1).reshape(-1, *[1] * (u.ndim - 1))


def _leads(layer, x):
    """The leader's lead over each class, and its gradient."""
    weight, bias = layer.weight.detach().double(), layer.bias.detach().double()
    logits = x.double() @ weight.T + bias
    top, leader = logits.max(1)
    return top[:, None] - logits, weight[leader, None] - weight


def linear_margins(layer, x, u):
    """The margin of each ray of a linear layer, and the class past it."""
    leads, gradients = _leads(layer, x)
    falls = -(gradients * unit(u.double())[:, None]).sum(2)
    return (leads / falls).where(falls > 0, torch.inf).min(1)


def linear_nearest(layer, x):
    """The distance to a linear layer's nearest boundary, and the class past it."""
    leads, gradients = _leads(layer, x)
    return (leads / gradients.norm(dim=2)).nan_to_num(torch.inf).min(1)
