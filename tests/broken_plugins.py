"""For each conformance check, plugins that fail it and no other."""

import random
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from rayprobe import Aim, Corruption, Data, Model, Split
from rayprobe_standard.probes import NearestNeighbours


def marked_random(direction):
    direction.random = True
    return direction


def noise(x, context):
    return torch.stack([torch.randn(x.shape[1:], generator=g) for g in context.generators]).to(x)


def one_stream(x, context):
    return torch.randn(x.shape, generator=context.generators[0]).to(x)


def shrinks_weights(x, context):
    next(context.module.parameters()).mul_(0.5)
    return x


def leaves_a_hook(x, context):
    context.model.module.register_forward_hook(lambda *_: None)
    return x


def leaves_training_on(x, context):
    context.module.train()
    return x


class FailsToConstruct:
    def __init__(self):
        raise OSError("its table is missing")


DIRECTIONS = [
    ("loads", FailsToConstruct),
    ("signature", lambda x: x),
    ("shape", lambda x, context: x.flatten(1)),
    ("shape", lambda x, context: x.squeeze()),
    ("shape", lambda x, context: x.numpy()),
    ("shape", lambda x, context: Aim(x, x[:, :1])),
    ("dtype", lambda x, context: (x > 0.5).long()),
    ("dtype", lambda x, context: x @ torch.eye(x.shape[-1])),
    ("finite", lambda x, context: (x - 0.5).log()),
    ("finite", lambda x, context: 0 * x),
    ("inputs_untouched", lambda x, context: x.neg_()),
    ("inputs_untouched", lambda x, context: x + context.logits.zero_().sum()),
    ("model_untouched", shrinks_weights),
    ("model_untouched", leaves_a_hook),
    ("model_untouched", leaves_training_on),
    ("same_seed", lambda x, context: torch.randn_like(x)),
    ("same_seed", lambda x, context: x + np.random.rand()),
    ("same_seed", lambda x, context: x + random.random()),
    ("random_declared", noise),
    ("random_declared", marked_random(lambda x, context: x)),
    ("batch_independent", lambda x, context: x - x.mean(0) + 0.1),
    ("batch_independent", marked_random(one_stream)),
]

TAPS = [
    ("loads", FailsToConstruct),
    ("signature", lambda activation, layer: activation),
    ("shape", lambda activation: activation),
    ("shape", lambda activation: activation.mean((2, 3))),
    ("dtype", lambda activation: activation.flatten(1) > 0),
    ("finite", lambda activation: (rows := activation.flatten(1)) / rows.norm(dim=1)[:, None]),
    ("inputs_untouched", lambda activation: activation.relu_().flatten(1)),
    ("same_seed", lambda activation: functional.dropout(activation.flatten(1))),
    ("batch_independent", lambda activation: (activation - activation.mean(0)).flatten(1)),
    ("memory_format", lambda activation: activation.view(len(activation), -1)),
]


class Altered:
    """A sound probe, with a change to its data, its state, its features or its scores."""

    def __init__(self, **changes):
        self.sound = NearestNeighbours()
        self.changes = changes

    def change(self, step, value):
        return self.changes[step](value) if step in self.changes else value

    def fit(self, data):
        return self.change("state", self.sound.fit(self.change("data", data)))

    def scores(self, state, features):
        return self.change("scores", self.sound.scores(state, self.change("features", features)))


class KeepsStateOnSelf(NearestNeighbours):
    def fit(self, data):
        self.state = super().fit(data)
        return {}

    def scores(self, state, features):
        return super().scores(self.state, features)


def renumbered(data):
    return replace(data, labels=data.labels.unique(return_inverse=True)[1])


def without_missing_columns(scores):
    return scores[:, scores[0].isfinite()]


PROBES = [
    ("loads", FailsToConstruct),
    ("signature", lambda features: features),
    ("state", Altered(state=lambda state: {**state, "k": 30})),
    ("shape", Altered(scores=lambda scores: scores.T)),
    ("dtype", Altered(scores=lambda scores: scores.long())),
    ("finite", Altered(scores=lambda scores: scores.exp().floor().log())),
    ("logits", Altered(scores=lambda scores: scores.softmax(1))),
    ("inputs_untouched", Altered(data=lambda data: replace(data, logits=data.logits.zero_()))),
    ("inputs_untouched", Altered(features=lambda features: features.add_(0.01))),
    ("same_seed", Altered(scores=lambda scores: scores + 0.1 * torch.rand_like(scores))),
    ("stateless", KeepsStateOnSelf),
    ("batch_independent", Altered(scores=lambda scores: scores / len(scores))),
    ("class_columns", Altered(data=renumbered)),
    ("class_columns", Altered(scores=without_missing_columns)),
]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class CountsCalls(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x


def model(first=lambda x: x, last=lambda x: x, **fields):
    """Without arguments, a sound model."""
    layers = OrderedDict(
        first=Apply(first), body=nn.Linear(6, 8), relu=nn.ReLU(), head=nn.Linear(8, 3)
    )
    module = nn.Sequential(OrderedDict(**layers, last=Apply(last)))
    return Model(module, **{"input_shape": (6,), "taps": ["relu", "head"], **fields})


def data(x, labels=None):
    return lambda: Data(Split.of(x, labels))


def by_hand_softmax(x):
    return x.exp() / x.exp().sum(1, keepdim=True)


MODELS = [
    ("loads", FailsToConstruct),
    ("signature", lambda: model()),
    ("builds", lambda name, weights: nn.Linear(6, 3)),
    ("shape", model(input_shape=(7,))),
    ("shape", model(data=data(torch.rand(4, 1, 6)))),
    ("dtype", model(last=lambda x: x.half())),
    ("dtype", model(data=data(torch.ones(4, 6, dtype=torch.uint8)))),
    ("finite", model(last=lambda x: x.abs() / 0)),
    ("finite", model(last=lambda x: -x.abs() / 0)),
    ("logits", model(last=nn.Softmax(1))),
    ("logits", model(last=nn.LogSoftmax(1))),
    ("logits", model(last=by_hand_softmax)),
    ("inputs_untouched", model(first=lambda x: x.sub_(0.5))),
    ("model_untouched", model(first=CountsCalls())),
    ("same_seed", model(first=functional.dropout)),
    ("same_seed", lambda name, weights: model()),
    ("batch_independent", model(first=lambda x: x - x.mean())),
    ("taps_in_order", model(taps=["head", "relu"])),
    ("taps_in_order", model(taps=["relu#2"])),
    ("classes", model(class_names=["cat", "dog"])),
    ("classes", model(class_aliases={"lynx": 3})),
    ("classes", model(data=data(torch.rand(3, 6), torch.tensor([1, 2, 3])))),
    ("input_units", model(data=data(torch.full((4, 6), 255.0)))),
    ("input_units", model(prepare_image=lambda picture: torch.zeros(picture.size))),
    ("input_units", model(baseline=torch.zeros(5))),
    ("settings", model(defaults={"sample": 5})),
    ("settings", model(defaults={"samples": 0})),
    ("settings", model(facts={"mean": torch.zeros(1)})),
]

READERS = [
    ("loads", FailsToConstruct),
    ("signature", lambda path: None),
    ("declines", lambda path, model: np.loadtxt(path)),
    ("declines", lambda path, model: data(torch.zeros(1, 3))()),
]


def rule(name, equivalent):
    equivalent.name = name
    return equivalent


RULES = [
    ("loads", FailsToConstruct),
    ("operation_exists", rule("nowhere::ramp", lambda x: x.relu())),
    ("signature", rule("aten::hardshrink", lambda x: x)),
]


def per_input(strength):
    return strength.view(-1, 1, 1, 1)


def darken(x, strength):
    return x * (1 - per_input(strength))


CORRUPTIONS = [
    ("loads", FailsToConstruct),
    ("shape", lambda x, strength: x),
    ("finite", lambda x, strength: darken(x, strength).where(x > 0.1, torch.nan)),
    ("same_seed", lambda x, strength: darken(x, strength * torch.rand(()))),
    ("batch_independent", lambda x, strength: darken(x, strength.mean())),
    ("starts_unchanged", lambda x, strength: darken(x, strength) / 2),
    ("straight_between_corners", Corruption(lambda x, strength: darken(x, strength**2), corners=1)),
]

SECTIONS = [("loads", FailsToConstruct), ("signature", lambda: None)]

BROKEN = {
    "direction": DIRECTIONS,
    "attack": [("flips", lambda x, context: 1e-6 * torch.ones_like(x))],
    "corruption": CORRUPTIONS,
    "tap": TAPS,
    "probe": PROBES,
    "model": MODELS,
    "reader": READERS,
    "rule": RULES,
    "section": SECTIONS,
}
