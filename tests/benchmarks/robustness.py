"""Robust accuracy against AutoAttack, and `best` in L∞ against FMN."""

import torch
from measuring import Row, correct_digits, race, test_data

import rayprobe
from published import published

_ROWS = (
    ("madry_tiny", "linf", "0.3", 0.3),
    ("madry_tiny", "l2", "2", 2.0),
    ("mnist_cnn_a", "linf", "0.3", 0.3),
    ("resnet2b", "linf", "2/255", 2 / 255),
    ("resnet2b", "l2", "0.5", 0.5),
    ("resnet4b", "linf", "2/255", 2 / 255),
)


def autoattack():
    from pyautoattack import AutoAttack

    totals = torch.zeros(2)
    for name, norm, written, eps in _ROWS:
        module, x, labels = published(test_data(), name)

        def theirs(module=module, x=x, labels=labels, norm=norm, eps=eps):
            attack = AutoAttack(
                module, norm=norm.title(), eps=eps, version="standard", seed=0, device="cpu"
            )
            points, _ = attack.run_standard_evaluation(x, labels)
            return int((module(points).argmax(1) == labels).sum())

        def ours(module=module, x=x, labels=labels, norm=norm, eps=eps):
            run = rayprobe.evaluate(
                module, (x, labels), norm=norm, at=eps, samples="all", progress=False
            )
            return int(run.table("robust_accuracy").robust[0])

        seconds, (peer, own) = race(theirs, ours, rounds=1)
        totals += torch.tensor(seconds)
        yield Row(
            f"`{name}`, {norm} {written}, 200 inputs",
            f"AutoAttack: {peer} robust, {seconds[0]:.0f} s",
            f"{own} robust, {seconds[1]:.1f} s",
            f"{seconds[0] / seconds[1]:.1f}×",
            "At most 2 more robust",
            own <= peer + 2,
        )
    peer, own = totals.tolist()
    yield Row(
        "All six", f"{peer:.0f} s", f"{own:.0f} s", f"{peer / own:.1f}×", "10×", peer / own >= 10
    )


def best_linf():
    from adv_lib.attacks import fmn

    lenet = rayprobe.load_model("lenet_mnist", "robust").module.eval().requires_grad_(False)
    resnet, pictures, classes = published(test_data(), "resnet2b")
    right = resnet(pictures).argmax(1) == classes
    cases = {
        "robust LeNet": (lenet, *correct_digits(lenet, 256)),
        "`resnet2b`": (resnet, pictures[right], classes[right]),
    }
    for name, (module, x, labels) in cases.items():
        (theirs, ours), points = race(
            lambda module=module, x=x, labels=labels: fmn(
                module, x, labels, norm=torch.inf, steps=100
            ),
            lambda module=module, x=x: (
                rayprobe.nearest(module, x, "best", norm="linf", clip=True).point
            ),
        )
        peer, own = (
            float(
                (found - x)
                .flatten(1)
                .abs()
                .amax(1)
                .where(module(found).argmax(1) != labels, 1)
                .nan_to_num(1)
                .quantile(0.5)
            )
            for found in points
        )
        yield Row(
            f"`best` in L∞, {name}, {len(x)} inputs",
            f"FMN: {theirs:.1f} s, median {peer:.4g}",
            f"{ours:.2f} s, median {own:.4g}",
            f"{theirs / ours:.1f}×",
            "2×, and a median no longer",
            theirs / ours >= 2 and own <= peer,
        )
