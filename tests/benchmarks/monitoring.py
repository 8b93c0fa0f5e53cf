"""The monitor against `evaluate`, on each checkpoint of a network that is trained on PGD."""

import time

import fresh
from measuring import Row, counting_passes

import rayprobe

_BUDGET = 0.15
_INPUTS = 256


def monitor(first_digit=0, seed=0):
    """A gradient pass is one forward and one backward."""
    x, labels = (part[first_digit:] for part in fresh.digits("t10k", first_digit + _INPUTS))
    watch = rayprobe.Monitor((x, labels), norm="linf", at=_BUDGET)
    settings = {"norm": "linf", "at": _BUDGET, "curve": False, "samples": "all", "progress": False}
    training = fresh.checkpoints(fresh.convolutional, fresh.with_pgd(_BUDGET), epochs=6, seed=seed)
    for epoch, module in enumerate(training):
        start = time.perf_counter()
        with counting_passes() as passes:
            ours = watch(module, epoch)[f"robust_accuracy@{_BUDGET}"]
        seconds = time.perf_counter() - start
        theirs = rayprobe.evaluate(module, (x, labels), **settings).table("robust_accuracy")
        cost = (passes.forward + passes.backward) / 2 / _INPUTS
        yield Row(
            f"The monitor after epoch {epoch + 1}",
            f"`evaluate`: {theirs.accuracy[0]:.1%}",
            f"{ours:.1%}, in {cost:.0f} gradient passes an input and {seconds:.1f} s",
            "",
            "Within 2 points, and after the first in 30",
            abs(ours - theirs.accuracy[0]) <= 0.02 and (cost <= 30 or epoch == 0),
        )
