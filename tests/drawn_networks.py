"""The bodies and heads from which the soundness campaign draws its networks."""

import random

import torch
from torch import nn
from torch.nn import functional

from networks import Apply, with_statistics

WIDTH = 16
CLASSES = 5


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


def pooling_first():
    """Pooling cancels white noise and keeps a smooth picture, so the two round very differently."""
    first = nn.Linear(48, WIDTH, bias=random.random() < 0.5)
    pool = random.choice([nn.AvgPool2d(8), nn.AdaptiveAvgPool2d(4), nn.MaxPool2d(8)])
    return nn.Sequential(pool, nn.Flatten(), first, nn.ReLU())


def small_resnet():
    """Its maps are large enough for the patches of one unit to stay small."""

    def forward(x, stem, inner, outer, down, head):
        x = functional.max_pool2d(stem(x).relu(), 3, 2, 1)
        x = (x + outer(inner(x).relu())).relu()
        return 3 * head(down(x).relu().flatten(1))

    stem = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), with_statistics(nn.BatchNorm2d(3)))
    inner, outer = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 3, 3, padding=1)
    return Apply(forward, stem, inner, outer, nn.Conv2d(3, 4, 3, 2, 1), layer(36, WIDTH))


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
    "pooling first": pooling_first,
    "small resnet": small_resnet,
    "smooth": lambda: stack(2, random.choice(CURVES)),
    "mixed": lambda: nn.Sequential(stack(3, nn.ReLU), stack(1, random.choice(CURVES))),
}


SHAPES = {"pictorial": (1, 4, 4), "pooling first": (3, 32, 32), "small resnet": (2, 12, 12)}
"""Of the bodies that take pictures."""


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
    "two classes": lambda: nn.Linear(WIDTH, 2, bias=False),
    "one logit": lambda: Apply(lambda x, head: functional.pad(head(x), (1, 0)), layer(WIDTH, 1)),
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
