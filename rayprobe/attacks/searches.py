"""Searches for the nearest boundary. Each gives a perturbation that changes the class, or NaN."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from rayprobe.interfaces import Context
from rayprobe.rays.vectors import norms, per_row

Bounds = tuple[float, float] | None

_NUDGE = 1e-4  # Carries a step that lands exactly on the boundary across it.


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).reshape(len(first), -1).sum(1)


def _contrast(logits: Tensor, rival: Tensor, leader: Tensor) -> Tensor:
    """The weights on the logits that give f_rival - f_leader."""
    return (one_hot(rival, logits.shape[1]) - one_hot(leader, logits.shape[1])).to(logits.dtype)


def _step(point: Tensor, gradient: Tensor, gain: Tensor, bounds: Bounds) -> Tensor:
    """The shortest move from `point`, within `bounds`, that adds `gain` to a linear function."""
    scale = (gain / _dot(gradient, gradient)).nan_to_num(0, 0, 0)
    if bounds is None:
        return per_row(scale, point) * gradient
    room = bounds[0] - point, bounds[1] - point
    for _ in range(4):  # Newton's method: features that reach a bound stop contributing.
        wanted = per_row(scale, point) * gradient
        move = wanted.clamp(*room)
        free = gradient * (move == wanted)
        scale = scale + ((gain - _dot(gradient, move)) / _dot(free, free)).nan_to_num(0, 0, 0)
    return (per_row(scale, point) * gradient).clamp(*room)


def _inside(x: Tensor, perturbation: Tensor, bounds: Bounds) -> Tensor:
    return perturbation if bounds is None else (x + perturbation).clamp(*bounds) - x


def _top_rivals(logits: Tensor, count: int) -> Tensor:
    others = logits.scatter(1, logits.argmax(1, keepdim=True), -torch.inf)
    return others.topk(min(count, logits.shape[1] - 1)).indices


def _boundaries(
    logits: Tensor, pullback: Callable[[Tensor], Tensor], rivals: Tensor, leader: Tensor
) -> tuple[Tensor, Tensor]:
    """For each rival, the gradient towards it and the distance to its linearised boundary."""
    gradients = torch.stack([pullback(_contrast(logits, rival, leader)) for rival in rivals.T], 1)
    leads = logits.gather(1, leader[:, None]) - logits.gather(1, rivals)
    lengths = gradients.reshape(*rivals.shape, -1).norm(dim=2)
    return gradients, (leads / lengths).nan_to_num(torch.inf, torch.inf)


def deepfool(
    x: Tensor,
    context: Context,
    *,
    steps: int = 50,
    overshoot: float = 0.02,
    rivals: int = 5,
    kept_rivals: int = 2,
) -> Tensor:
    """Moosavi-Dezfooli et al. 2016. After the first step only the nearest rivals are followed."""
    result = torch.full_like(x, torch.nan)
    rows, total = torch.arange(len(x), device=x.device), torch.zeros_like(x)
    (logits, pullback), bounds = context.linearise(x), context.threat.box
    leader, candidates = logits.argmax(1), _top_rivals(logits, rivals)
    point, going = x, torch.ones_like(leader, dtype=torch.bool)
    for _ in range(steps):
        gradients, distances = _boundaries(logits, pullback, candidates, leader)
        distances, order = distances.topk(min(kept_rivals, candidates.shape[1]), largest=False)
        going = going & distances[:, 0].isfinite()
        if not going.any():
            break
        gradient = gradients[torch.arange(len(rows), device=x.device), order[:, 0]]
        gain = (distances[:, 0] + _NUDGE) * norms(gradient)
        total = total + _step(point, gradient, gain, bounds)
        candidates = candidates.gather(1, order)[going]
        rows, x, total, leader = rows[going], x[going], total[going], leader[going]
        perturbation = _inside(x, (1 + overshoot) * total, bounds)
        point = x + perturbation
        logits, pullback = context.linearise(point)  # One pass checks this step and aims the next.
        going = logits.argmax(1) == leader
        result[rows[~going]] = perturbation[~going]
        if not going.any():
            break
    return result


class _Shortest:
    """The shortest perturbation seen to change each input's class."""

    def __init__(self, start: Tensor, leader: Tensor) -> None:
        self.perturbation, self._leader = start.clone(), leader
        self._length = norms(start).nan_to_num(torch.inf, torch.inf)

    def offer(self, perturbation: Tensor, logits: Tensor) -> Tensor:
        flipped = (logits.argmax(1) != self._leader) & logits.isfinite().all(1)
        length = norms(perturbation)
        better = flipped & (length < self._length)
        self.perturbation[better], self._length[better] = perturbation[better], length[better]
        return flipped


def ddn(x: Tensor, context: Context, *, steps: int = 100, gamma: float = 0.05) -> Tensor:
    """Rony et al. 2019, with its first radius and step set by the model's own scale."""
    (logits, pullback), bounds = context.linearise(x), context.threat.box
    leader = logits.argmax(1)
    scale = _boundaries(logits, pullback, _top_rivals(logits, 1), leader)[1][:, 0] + _NUDGE
    scale = scale.nan_to_num(1, 1).clamp(max=1 + norms(x))
    shortest = _Shortest(torch.full_like(x, torch.nan), leader)
    radius, perturbation = scale, torch.zeros_like(x)
    flipped = torch.zeros_like(leader, dtype=torch.bool)
    own = one_hot(leader, logits.shape[1]).to(logits.dtype)
    for step in range(steps):
        # Proportional to the cross-entropy's gradient, which itself underflows when confident.
        gradient = pullback(logits.masked_fill(own.bool(), -torch.inf).softmax(1) - own)
        rate = 0.01 + 0.99 * (1 + math.cos(math.pi * step / steps)) / 2
        perturbation = perturbation + _resized(gradient, rate * scale)
        radius = radius * torch.where(flipped, 1 - gamma, 1 + gamma)
        perturbation = _inside(x, _resized(perturbation, radius), bounds)
        logits, pullback = context.linearise(x + perturbation)
        flipped = shortest.offer(perturbation, logits)
    return shortest.perturbation


def _resized(vectors: Tensor, lengths: Tensor) -> Tensor:
    return vectors * per_row((lengths / norms(vectors)).nan_to_num(0, 0, 0), vectors)


def best(x: Tensor, context: Context, *, steps: int = 30, rivals: int = 4) -> Tensor:
    """Turns a ray along the boundary of each of the nearest rivals, then polishes the closest.

    It also runs DeepFool, so it is never worse.
    """
    (logits, pullback), bounds = context.linearise(x), context.threat.box
    leader, candidates = logits.argmax(1), _top_rivals(logits, max(9, rivals))
    gradients, distances = _boundaries(logits, pullback, candidates, leader)
    distances, order = distances.topk(min(rivals, candidates.shape[1]), largest=False)
    candidates, rows = candidates.gather(1, order), torch.arange(len(x), device=x.device)
    shortest = _Shortest(deepfool(x, context), leader)

    def follow(perturbation: Tensor, rival: Tensor, turns: Tensor) -> Tensor:
        weights = _contrast(logits, rival, leader)
        for turn in turns.tolist():
            here, back = context.linearise(x + perturbation)
            shortest.offer(perturbation, here)
            perturbation = _turned(
                x, perturbation, back(weights), _dot(weights, here), turn, bounds
            )
        return perturbation

    scouted, scouting = [], torch.linspace(0.8, 0.5, max(2, steps // 7))
    for place, rival, distance in zip(order.T, candidates.T, distances.T, strict=True):
        start = _resized(gradients[rows, place], distance + _NUDGE)
        scouted.append(follow(_inside(x, start, bounds), rival, scouting))
    lengths = torch.stack([norms(perturbation) for perturbation in scouted])
    closest = lengths.where(lengths > 0, torch.inf).argmin(0)
    polishing = torch.logspace(-0.1, -1.3, steps)
    follow(torch.stack(scouted)[closest, rows], candidates[rows, closest], polishing)
    return shortest.perturbation


def _turned(
    x: Tensor, perturbation: Tensor, gradient: Tensor, lead: Tensor, turn: float, bounds: Bounds
) -> Tensor:
    """Takes Newton's step along the ray to just past the boundary, and turns towards its normal.

    At the nearest point the ray and the normal coincide. Fixing the length apart from the turn
    keeps the search on the boundary, where steps along the gradient alone fall short of it.
    """
    length = norms(perturbation)
    slope = torch.maximum(_dot(gradient, perturbation) / length, 0.3 * norms(gradient))
    target = (length - lead / slope).nan_to_num(0).clamp(0.7 * length, 1.3 * length)
    target = target * (1 + 0.03 * turn)
    ray = perturbation + _resized(gradient, turn * length)
    moved = _resized(ray, target)
    for _ in range(4 if bounds else 0):  # What clipping takes, the other features make up.
        moved = moved * per_row((target / norms(_inside(x, moved, bounds))).clamp(max=2), moved)
    return _inside(x, moved.nan_to_num(0), bounds)


for _search in (deepfool, ddn, best):
    vars(_search)["attack"] = True
