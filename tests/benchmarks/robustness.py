"""Robust accuracy against AutoAttack, its cost in passes, and `best` against FMN and FAB."""

import fresh
import torch
from measuring import Row, correct_digits, counting_passes, race, test_data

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


def _against_autoattack(cases, target):
    """Each case is a title, a module, its inputs and labels, a norm and a budget."""
    from pyautoattack import AutoAttack

    totals = torch.zeros(2)
    for title, module, x, labels, norm, eps in cases:

        def theirs(module=module, x=x, labels=labels, norm=norm, eps=eps):
            attack = AutoAttack(
                module, norm=norm.title(), eps=eps, version="standard", seed=0, device="cpu"
            )
            points, _ = attack.run_standard_evaluation(x, labels)
            return int((module(points).argmax(1) == labels).sum())

        def ours(module=module, x=x, labels=labels, norm=norm, eps=eps):
            return _robust(module, x, labels, norm=norm, at=eps)

        seconds, (peer, own) = race(theirs, ours, rounds=1)
        totals += torch.tensor(seconds)
        yield Row(
            f"{title}, {len(x)} inputs",
            f"AutoAttack: {peer} robust, {seconds[0]:.0f} s",
            f"{own} robust, {seconds[1]:.1f} s",
            f"{seconds[0] / seconds[1]:.1f}×",
            "No more robust",
            own <= peer,
        )
    peer, own = totals.tolist()
    ratio = peer / own
    yield Row(
        "All", f"{peer:.0f} s", f"{own:.0f} s", f"{ratio:.1f}×", f"{target}×", ratio >= target
    )


def _robust(module, x, labels, **settings):
    run = rayprobe.evaluate(module, (x, labels), samples="all", progress=False, **settings)
    return int(run.table("robust_accuracy").robust[0])


def _published_cases():
    for name, norm, written, eps in _ROWS:
        yield f"`{name}`, {norm} {written}", *published(test_data(), name), norm, eps


def autoattack():
    return _against_autoattack(_published_cases(), target=15)


def autoattack_fresh():
    data = fresh.digits("t10k", 200)
    defended = fresh.trained(fresh.convolutional, fresh.with_pgd(0.1))
    cases = [
        ("A plain MLP, linf 0.05", fresh.trained(fresh.dense), *data, "linf", 0.05),
        ("A plain CNN, l2 1", fresh.trained(fresh.convolutional), *data, "l2", 1.0),
        ("A CNN trained on PGD, linf 0.15", defended, *data, "linf", 0.15),
    ]
    return _against_autoattack(cases, target=12)


def low_precision():
    """It is forced on, even where that is slow."""
    for title, module, x, labels, norm, eps in _published_cases():
        full, low = (
            _robust(module, x, labels, norm=norm, at=eps, curve=False, search_precision=precision)
            for precision in ("full", "low")
        )
        yield Row(
            title, f"Full: {full} robust", f"Low: {low}", "", "At most 1 more", low <= full + 1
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


def _passes_row(work, name, count, most_passes, most_robust, **settings):
    module, x, labels = published(test_data(), name, count)
    with counting_passes() as passes:
        run = rayprobe.evaluate(
            module, (x, labels), norm="linf", samples="all", progress=False, **settings
        )
    robust = run.table("robust_accuracy").robust[0]
    forward, backward = passes.forward / count, passes.backward / count
    return Row(
        f"`{name}`, {work}, {count} inputs",
        "",
        f"{robust} robust, {forward:.0f} + {backward:.0f} passes an input",
        "",
        f"At most {most_robust} robust, in {most_passes} passes",
        robust <= most_robust and forward + backward <= most_passes,
    )


def attack_passes():
    yield _passes_row("L∞ 0.3", "trades_mnist", 100, 700, 92, at=0.3)
    for count in (30, 200):
        yield _passes_row("L∞ 8/255, no curve", "resnet20", count, 20, 0, at="8/255", curve=False)


def best_l1():
    from adv_lib.attacks import fab

    module, x, labels = published(test_data(), "advertorch_lenet_clean")
    right = module(x).argmax(1) == labels
    x, labels = x[right], labels[right]
    (theirs, ours), points = race(
        lambda: fab(module, x, labels, norm=1, n_iter=100),
        lambda: rayprobe.nearest(module, x, "best", norm="l1", clip=True).point,
        rounds=1,
    )
    medians = []
    for found in points:
        distances = (found - x).flatten(1).norm(1, 1)
        medians.append(float(distances.where(module(found).argmax(1) != labels, 1e9).quantile(0.5)))
    peer, own = medians
    yield Row(
        f"`best` in L1, `advertorch_lenet_clean`, {len(x)} digits",
        f"FAB: {theirs:.1f} s, median {peer:.3g}",
        f"{ours:.1f} s, median {own:.3g}",
        f"{theirs / ours:.1f}×",
        "A median of at most 7.61, and no longer than FAB's",
        own <= min(peer, 7.61),
    )
