"""Proved margins against a plain search, and attacks against their peers."""

import torch
from measuring import Row, correct_digits, essay_model, race

import rayprobe


def plain_margins(module, x, u):
    grid, margins = torch.linspace(0, 30, 121), []
    with torch.inference_mode():
        for start, step in zip(x, u, strict=True):
            classes = module(start + grid.view(-1, 1, 1, 1) * step).argmax(1)
            flips = (classes != classes[0]).nonzero()
            if not len(flips):
                margins.append(torch.inf)
                continue
            low, high = float(grid[flips[0] - 1]), float(grid[flips[0]])
            for _ in range(12):
                middle = (low + high) / 2
                if module((start + middle * step)[None]).argmax() == classes[0]:
                    low = middle
                else:
                    high = middle
            margins.append(high)
    return torch.tensor(margins)


def essay_rays(module, count):
    return rays_from(module, correct_digits(module, count)[0])


def rays_from(module, x):
    """M-FGM rays, then Gaussian ones."""
    top = module(x.requires_grad_()).topk(2).values
    (aimed,) = torch.autograd.grad((top[:, 1] - top[:, 0]).sum(), x)
    random = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    return [(x.detach(), u / u.flatten(1).norm(dim=1).view(-1, 1, 1, 1)) for u in (aimed, random)]


def margins():
    module = essay_model().module
    for name, (x, u) in zip(("M-FGM", "Gaussian"), essay_rays(module, 1000), strict=True):
        (theirs, ours), (plain, proved) = race(
            lambda x=x, u=u: plain_margins(module, x, u),
            lambda x=x, u=u: rayprobe.margin(module, x, u),
        )
        missed = int((plain > proved.distance + 1e-3).sum())
        all_proved = set(proved.guarantee) == {"proved"}
        yield Row(
            f"Proved margins, 1,000 {name} rays",
            f"Grid and bisection: {theirs:.1f} s, {missed} wrong",
            f"{ours:.2f} s, {'all' if all_proved else 'not all'} proved",
            f"{theirs / ours:.1f}×",
            "8×",
            theirs / ours >= 8 and all_proved,
        )


def _distances(module, x, labels, adversarial):
    flipped = module(adversarial).argmax(1) != labels
    return (adversarial - x).flatten(1).norm(dim=1).where(flipped, torch.inf)


def _checked(module, x, labels, found):
    return _distances(module, x, labels, x + found.distance.view(-1, 1, 1, 1) * found.direction)


def _median(distances):
    return float(distances.clamp(max=1e9).quantile(0.5))


def _unbounded(module):
    import foolbox

    return foolbox.PyTorchModel(module, bounds=(-1e6, 1e6))


def deepfool():
    import foolbox
    from adv_lib.attacks import df

    module = essay_model().module
    x, labels = correct_digits(module, 256)
    attack, wrapped = foolbox.attacks.L2DeepFoolAttack(steps=50), _unbounded(module)
    # adversarial-library holds inputs to [0, 1], so it is given the digits shrunk to its middle.
    shrunk = torch.nn.Sequential(_Unshrink(), module)
    (*peers, ours), (*_, found) = race(
        lambda: attack.run(wrapped, x, labels),
        lambda: df(shrunk, (x - 0.5) / _Unshrink.SCALE + 0.5, labels, steps=50, overshoot=0.02),
        lambda: rayprobe.nearest(module, x, "deepfool"),
        rounds=5,
    )
    median, ratio = _median(_checked(module, x, labels, found)), min(peers) / ours
    yield Row(
        "DeepFool, 256 digits",
        f"Foolbox {peers[0]:.2f} s, adversarial-library {peers[1]:.2f} s",
        f"{ours:.2f} s, median {median:.4f}",
        f"{ratio:.1f}×",
        "4×, median within 0.5% of 0.912",
        ratio >= 4 and abs(median / 0.912 - 1) <= 0.005,
    )


class _Unshrink(torch.nn.Module):
    SCALE = 4

    def forward(self, x):
        return (x - 0.5) * self.SCALE + 0.5


def best():
    import foolbox

    module = essay_model().module
    x, labels = correct_digits(module, 256)
    attack, wrapped = foolbox.attacks.DDNAttack(steps=100), _unbounded(module)
    (theirs, ours), (adversarial, found) = race(
        lambda: attack.run(wrapped, x, labels), lambda: rayprobe.nearest(module, x, "best")
    )
    peer, own = _distances(module, x, labels, adversarial), _checked(module, x, labels, found)
    yield Row(
        "`best`, 256 digits",
        f"Foolbox DDN: {theirs:.1f} s, median {_median(peer):.3f}, {peer.isinf().sum()} missed",
        f"{ours:.2f} s, median {_median(own):.3f}, {own.isinf().sum()} missed",
        f"{theirs / ours:.1f}×",
        "2×, median ≤ 0.69, none missed",
        theirs / ours >= 2 and _median(own) <= 0.69 and not own.isinf().any(),
    )
