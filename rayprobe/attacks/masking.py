"""Checks, on a few inputs, whether gradients can be trusted to find the nearest boundary."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.attacks.best import Best
from rayprobe.attacks.blind import gradient_at_start, square_search, understates
from rayprobe.attacks.problem import Problem, Shortest
from rayprobe.attacks.strong import from_another_class
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import norms

_MUCH_NEARER = 0.8
_QUERIES = 192


@torch.no_grad()
def masking_signs(
    scene: Scene, threat: Threat, x: Tensor, samples: Sequence[int]
) -> dict[str, int]:
    """How many inputs were tried, and on how many each sign showed."""

    def posed(norm: str) -> Problem:
        generators = [torch.Generator().manual_seed(sample) for sample in samples]
        return Problem(
            scene.network.place(x),
            scene.context(replace(threat, norm=norm), x, samples, generators),
        )

    # Masking belongs to the gradients, and restarts show it most plainly in L2, whatever the norm.
    whole = posed("l2")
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
    restarted = from_another_class(problem, Shortest(whole), 0, 12 if problem.is_large else 30)
    signs["restarts"] = int((restarted < _MUCH_NEARER * _by_best(whole, sees).length[sees]).sum())
    beaten = understates(problem, gradient[sees])
    if threat.norm == "linf" and not whole.is_large:
        beaten |= _squares_win(posed("linf"), sees)[sees]
    return signs | {"gradient_free": int(beaten.sum())}


def _by_best(whole: Problem, rows: Tensor) -> Shortest:
    shortest = Shortest(whole)
    Best().search(whole[rows], shortest)
    return shortest


def _squares_win(whole: Problem, rows: Tensor) -> Tensor:
    first = _by_best(whole, rows)
    guessed = Shortest(whole)
    if len(problem := whole[first.length.isfinite()]):
        radius = _MUCH_NEARER * first.length[problem.rows]
        square_search(problem, guessed, _MUCH_NEARER * first.z[problem.rows], radius, _QUERIES)
    return guessed.length.isfinite()
