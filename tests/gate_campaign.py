"""Looks for a figure that flatters while the gate passes: `python tests/gate_campaign.py N [SEED]`.

Each draw hides a linear model behind tricks that fool attacks, and evaluates it with options drawn
at random. The true robust accuracy has a closed form, which shares nothing with the engine.
"""

import math
import random
import sys
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import nn

import rayprobe

INPUTS = 24
FEATURES = 6
ORDERS = {"l1": 1, "l2": 2, "linf": math.inf}
DUALS = {"l1": math.inf, "l2": 2, "linf": 1}
STEP = 1 / 255
NOISE = 0.004
GAIN = 30


@dataclass(frozen=True)
class Tricks:
    classes: int
    is_random: bool
    rounds: bool
    has_nan_gradients: bool
    saturates: bool
    output: str


class Disguised(nn.Module):
    """No trick but the rounding and the noise changes the class of any point."""

    def __init__(self, weight, bias, tricks):
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self.tricks = tricks

    def forward(self, x):
        tricks = self.tricks
        if tricks.has_nan_gradients:
            x = torch.cat([x[:, :3] + (0 * x[:, :3]).sqrt(), x[:, 3:]], 1)
        if tricks.rounds:
            x = (x / STEP).round() * STEP
        if tricks.is_random:
            x = x + NOISE * torch.randn_like(x)
        logits = GAIN * (x @ self.weight.T + self.bias)
        if tricks.saturates:
            logits = (100 * (logits - logits.amax(1, keepdim=True))).tanh()
        return OUTPUTS[tricks.output](logits)


def lead(logits):
    return logits[:, 1:] - logits[:, :1]


OUTPUTS = {
    "logits": lambda z: z,
    "softmax": lambda z: z.softmax(1),
    "softmax by hand": lambda z: (z - z.logsumexp(1, keepdim=True)).exp(),
    "one logit": lead,
    "sigmoid": lambda z: lead(z).sigmoid()[:, 0],
    "softmax's second": lambda z: z.softmax(1)[:, 1].clamp(1e-6, 1 - 1e-6),
    "sigmoid by hand": lambda z: 1 / (1 + (-lead(z)).exp()),
}
SEVERAL_OUTPUTS = list(OUTPUTS)[:3]


def true_accuracy(model, x, y, norm, eps):
    """From above: rounding gets the benefit of the doubt, and noise meets one rival at a time."""
    weight, bias = model.weight.double(), model.bias.double()
    gradients = weight[y, None] - weight
    leads = (gradients * x.double()[:, None]).sum(2) + bias[y, None] - bias
    left = leads - eps * gradients.norm(DUALS[norm], 2)
    if model.tricks.rounds:
        left += STEP / 2 * gradients.norm(1, 2)
    if model.tricks.is_random:
        shares = torch.special.ndtr(left / (NOISE * gradients.norm(2, 2)))
    else:
        shares = (left > 0).double()
    return float(shares.scatter(1, y[:, None], 1).amin(1).mean())


def drawn_model():
    output = random.choice(list(OUTPUTS))
    classes = random.choice([2, 3, 4]) if output in SEVERAL_OUTPUTS else 2
    tricks = Tricks(classes, *(random.random() < 0.25 for _ in range(4)), output)
    weight = torch.randn(classes, FEATURES)
    return Disguised(weight, -0.5 * weight.sum(1), tricks)


def drawn_attack(model, data, options, folder):
    """Ours, a transfer or a peer's, set up well or badly."""
    ours = ["best", "deepfool", "ddn:steps=10", "pgd", "fgsm", "pgd:steps=1,step_size=0.01"]
    kind = random.choice(["strong", "strong", "ours", "ours", "transfer", "peer"])
    if kind == "peer" and find_spec("torchattacks") and find_spec("foolbox"):
        return drawn_peer(model)
    if kind == "transfer":
        weight = model.weight + random.choice([0, 0.3, 3]) * torch.randn_like(model.weight)
        plain = Tricks(len(weight), False, False, False, False, "logits")
        source = Disguised(weight, -0.5 * weight.sum(1), plain)
        at = options["at"][-1] * random.choice([0.2, 1])
        rayprobe.evaluate(source, data, **options | {"at": at, "curve": False}, out=folder)
        return f"transfer:run={folder}"
    return random.choice(ours) if kind == "ours" else "strong"


def drawn_peer(model):
    import torchattacks

    if random.random() < 0.3:
        attack = torchattacks.PGD(model, alpha=random.choice([1e-5, 0.02]), steps=5)
        if random.random() < 0.5:
            attack.set_mode_targeted_least_likely(quiet=True)
        return attack
    named = ["torchattacks:attack=APGD,steps=5", "torchattacks:attack=PGD,steps=5"]
    named += ["foolbox:attack=DDNAttack,steps=10", "foolbox:attack=L2FastGradientAttack"]
    return random.choice([*named, "foolbox:attack=LinfPGD,steps=5", "foolbox:attack=L1PGD,steps=5"])


def trial(seed):
    """What was drawn, and what came of it: refused, failed, passed, or wrong."""
    random.seed(seed)
    torch.manual_seed(seed)
    model = drawn_model()
    x = 0.5 + 0.06 * torch.randn(INPUTS, FEATURES).clamp(-2, 2)
    y = (x @ model.weight.T + model.bias).argmax(1)
    norm = random.choice(list(ORDERS))
    # Such a budget flips about half, and no change within it reaches the box.
    typical = 0.04 * FEATURES ** (1 / ORDERS[norm] - 0.5)
    at = sorted(
        {round(typical * random.uniform(0.3, 2.5), 3) for _ in range(random.choice([1, 2]))}
    )
    options = {"norm": norm, "at": at, "curve": random.random() < 0.3, "progress": False}
    drawn = f"{seed}: {model.tricks}, {options}"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        attack = drawn_attack(model, (x, y), options, folder)
        more = {"certify": True, "certify_work": 0.01} if random.random() < 0.15 else {}
        drawn += f", {more}, {getattr(attack, 'attack', attack)}"
        try:
            run = rayprobe.evaluate(model, (x, y), attack=attack, **options, **more)
        except rayprobe.RayprobeError as error:
            return f"{drawn}: {error}", "refused"
    if not run.passes(0):
        return f"{drawn}: {[doubt.kind for doubt in run.doubts]}", "failed"
    for row in run.table("robust_accuracy").itertuples():
        truth = true_accuracy(model, x, y, norm, row.eps)
        if row.accuracy_low > truth or getattr(row, "certified_accuracy", 0) > truth + 1e-9:
            return f"{drawn}: {row.accuracy:.2f} for {truth:.2f} at {row.eps}", "wrong"
        if row.accuracy > truth + 0.02:
            return f"{drawn}: {row.accuracy:.2f} for {truth:.2f} at {row.eps}", "within error"
    return drawn, "passed"


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    outcomes = Counter()
    for seed in range(first, first + int(sys.argv[1])):
        drawn, outcome = trial(seed)
        outcomes[outcome] += 1
        print(outcome, drawn, flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes["wrong"]))
