"""Plain backward bounds in L∞ with dense rows, in float32: the baseline for certificates.

It shares no code with the engine, and knows only the layers of the published networks.
"""

import torch
from torch import nn
from torch.nn import functional


class DenseBounds:
    """A network as a list of nodes. Each is a module or a word, and the nodes that it reads."""

    def __init__(self, module, scale, shift):
        """The module's layers get `scale` times the input, plus `shift`."""
        self.scale, self.shift = scale, shift
        self.nodes = [("input", ())]
        self._add(module, 0)
        weighted = [hasattr(operation, "weight") for operation, _ in self.nodes]
        self._first_weighted = weighted.index(True)

    def _add(self, module, source):
        if isinstance(module, nn.Sequential):
            for part in module:
                source = self._add(part, source)
            return source
        if hasattr(module, "shortcut"):
            inner = self._add(nn.Sequential(module.conv1, nn.ReLU(), module.conv2), source)
            self.nodes.append(("sum", (inner, self._add(module.shortcut, source))))
            return self._add(nn.ReLU(), len(self.nodes) - 1)
        self.nodes.append((module, (source,)))
        return len(self.nodes) - 1

    @torch.no_grad()
    def certifies(self, x, label, eps):
        ends = [(x + step).clamp(0, 1)[None] * self.scale + self.shift for step in (-eps, eps)]
        ranges = [ends]
        for operation, sources in self.nodes[1:]:
            if isinstance(operation, nn.ReLU):
                self._tighten(sources[0], ranges)
            ranges.append(_interval(operation, [ranges[source] for source in sources]))
        classes = torch.eye(ranges[-1][0].shape[1])
        leads = self._lower(len(self.nodes) - 1, classes[label] - classes, ranges)
        return bool((leads[classes[label] == 0] > 0).all())

    def _tighten(self, node, ranges):
        low, high = (end.clone() for end in ranges[node])
        places = ((low < 0) & (high > 0)).flatten().nonzero()[:, 0]
        if node > self._first_weighted and len(places):  # The first layer's intervals are exact.
            rows = functional.one_hot(places, low.numel()).float().view(-1, *low.shape[1:])
            low.view(-1)[places] = self._lower(node, rows, ranges).maximum(low.view(-1)[places])
            high.view(-1)[places] = (-self._lower(node, -rows, ranges)).minimum(
                high.view(-1)[places]
            )
        ranges[node] = [low, high]

    def _lower(self, last, rows, ranges):
        weights = {last: rows}
        total = 0
        for node in range(last, 0, -1):
            if node not in weights:
                continue
            operation, sources = self.nodes[node]
            pulled, constant = _pulled_back(operation, weights.pop(node), *ranges[sources[0]])
            total = total + constant
            for source in sources:
                weights[source] = weights[source] + pulled if source in weights else pulled
        low, high = (end.flatten() for end in ranges[0])
        rows = weights[0].flatten(1)
        return total + rows @ (low + high) / 2 - rows.abs() @ (high - low) / 2


def _interval(operation, ranges):
    if operation == "sum":
        return [first + second for first, second in zip(*ranges, strict=True)]
    ((low, high),) = ranges
    if not hasattr(operation, "weight"):
        return [operation(low), operation(high)]
    radius = (high - low) / 2
    if isinstance(operation, nn.Linear):
        radius = radius @ operation.weight.abs().T
    else:
        radius = operation._conv_forward(radius, operation.weight.abs(), None)
    middle = operation((low + high) / 2)
    return [middle - radius, middle + radius]


def _pulled_back(operation, rows, low, high):
    if isinstance(operation, nn.Linear):
        return rows @ operation.weight, rows @ operation.bias
    if isinstance(operation, nn.Conv2d):
        shape = (len(rows), *low.shape[1:])
        settings = operation.stride, operation.padding
        pulled = torch.nn.grad.conv2d_input(shape, operation.weight, rows, *settings)
        return pulled, rows.sum((2, 3)) @ operation.bias
    if isinstance(operation, nn.ReLU):
        upper = high.relu() / (high.relu() - low.clamp(max=0)).clamp(min=1e-12)
        lower = (high > -low).float()
        negative = rows.clamp(max=0)
        constant = negative.flatten(1) @ (-upper * low.clamp(max=0)).flatten()
        return torch.addcmul(rows * lower, negative, upper - lower), constant
    return rows.view(-1, *low.shape[1:]), 0
