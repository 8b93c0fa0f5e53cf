"""Checks, on a few inputs, whether gradients can be trusted to find the nearest boundary."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.attacks.best import Best
from rayprobe.attacks.blind import gradient_at_start, square_search, understates
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.strong import from_another_class, restart_within
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import norms

M = dict(short=0.8, q=200)


@torch.no_grad()
def masking_signs(
    scene: Scene, threat: Threat, x: Tensor, samples: Sequence[int]
) -> dict[str, int]:
    """How many inputs were tried, and on how many each sign showed."""
    generators = [torch.Generator().manual_seed(sample) for sample in samples]
    whole = Problem(scene.network.place(x), scene.context(threat, x, samples, generators))
    gradient = gradient_at_start(whole)
    sees = norms(gradient) > 0
    signs = {
        "inputs": len(x),
        "zero_gradient": int((~sees).sum()),
        "restarts": 0,
        "gradient_free": 0,
    }
    if not len(problem := whole[sees]):
        return signs
    first, restarted, guessed = Shortest(whole), Shortest(whole), Shortest(whole)
    Best().search(problem, first)
    radius = M["short"] * first.length[problem.rows]
    from_another_class(problem, restarted, 0, 12 if problem.is_large else 30)
    found = radius.isfinite()
    if found.any() and not problem.is_large:
        part, radius = problem[found], radius[found]
        restart_within(part, restarted, radius)
        if threat.norm == "linf":
            square_search(
                part, guessed, part.norm.resized(first.z[part.rows], radius), radius, M["q"]
            )
    wins = [
        (other.length <= M["short"] * 1.001 * first.length) & other.length.isfinite()
        for other in (restarted, guessed)
    ]
    signs["restarts"] = int(wins[0].sum())
    signs["gradient_free"] = int((wins[1][sees] | understates(problem, gradient[sees])).sum())
    return signs
