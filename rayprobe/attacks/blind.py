"""What is left where gradients are missing or mislead: passing through steps, estimating,
guessing."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rayprobe.attacks.problem import Problem, Pullback, Shortest
from rayprobe.graph.network import NoGradient, by_autograd
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import dot, like, per_row

_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
_DIRECTIONS = 128
_AMPLITUDES = (0.01, 0.04, 0.15, 0.4)  # Of the spread of an input's values.
_PROPOSALS = 8
_FIRST_ROUND = 24
_WORTH_GOING_ON = 0.01  # The share of the remaining lead that a round must gain.


class _StepsAsIdentity(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _STEPS and args[0].requires_grad:
            return result.detach() + (args[0] - args[0].detach())
        return result


class Through(Problem):
    """Rounding keeps its value, and passes gradients on unchanged (Athalye et al. 2018)."""

    def _at(self, points: Tensor) -> tuple[Tensor, Pullback]:
        with _StepsAsIdentity():
            return by_autograd(self.context.module, points)


class Estimated(Problem):
    """Gradients come from central differences that are wide enough to see over a staircase."""

    def __init__(self, x: Tensor, context: Context) -> None:
        super().__init__(x, context)
        self._source = torch.Generator().manual_seed(context.seed)
        self._amplitudes: dict[int, float] = {}

    def _at(self, points: Tensor) -> tuple[Tensor, Pullback]:
        directions = _directions(self.x.shape[1:], self._source, _DIRECTIONS)
        slopes = torch.stack(
            [
                _slopes(self, place, point, directions, self._amplitude(place))
                for place, point in enumerate(points)
            ]
        )
        # Each estimate is per unit of z, and is wanted per unit of the input.
        scale = 1 if self.threat.scale is None else self.threat.scale
        per_unit = like(directions / scale, points)
        weight = self.x[0].numel() / float(directions.square().sum())

        def pullback(weights: Tensor) -> Tensor:
            along = (slopes * weights[:, None]).nan_to_num(0, 0, 0).sum(2)
            return weight * torch.tensordot(along, per_unit, 1)

        return self.context.linearise(points, gradient=False)[0], pullback

    def _amplitude(self, place: int) -> float:
        """The least at which the model responds about as strongly as it ever does."""
        row = int(self.rows[place])
        if row not in self._amplitudes:
            directions = _directions(self.x.shape[1:], torch.Generator().manual_seed(0), 8)
            tried = [share * _spread(self, place) for share in _AMPLITUDES]
            responses = [
                float(_slopes(self, place, self.x[place], directions, a).nan_to_num(0, 0, 0).norm())
                for a in tried
            ]
            self._amplitudes[row] = next(
                a for a, r in zip(tried, responses, strict=True) if r >= 0.6 * max(responses)
            )
        return self._amplitudes[row]


def _spread(problem: Problem, place: int) -> float:
    x = problem.x[place] if problem.threat.scale is None else torch.zeros(1)
    return float(x.max() - x.min()) or 1.0


def _directions(shape: torch.Size, source: torch.Generator, count: int) -> Tensor:
    """Every axis of a short input; otherwise random signs, in patches on a large picture."""
    if shape.numel() <= count:
        return torch.eye(shape.numel()).reshape(-1, *shape)
    drawn = (shape[0], *(min(side, 32) for side in shape[1:])) if len(shape) == 3 else shape
    signs = torch.randint(2, (count, *drawn), generator=source) * 2.0 - 1
    return signs if drawn == shape else functional.interpolate(signs, shape[1:])


def _slopes(
    problem: Problem, place: int, point: Tensor, directions: Tensor, amplitude: float
) -> Tensor:
    """By direction and class."""
    threat = problem.threat[[place]]
    steps = threat.in_units(amplitude * like(directions, point))
    ahead, behind = (
        problem.context.linearise(threat.clip(point + side * steps), gradient=False)[0]
        for side in (1, -1)
    )
    return (ahead - behind) / (2 * amplitude)


def gradient_at_start(problem: Problem) -> Tensor:
    """Towards the first rival; zero if the model has none."""
    try:
        logits, pullback = problem.linearise(torch.zeros_like(problem.x))
        return pullback(problem.contrast(logits, None)).nan_to_num(0, 0, 0)
    except NoGradient:
        return torch.zeros_like(problem.x)


def understates(problem: Problem, gradient: Tensor) -> Tensor:
    """Whether the model responds to wide random moves far more than its gradient says."""
    spreads = like(
        torch.tensor([_spread(problem, place) for place in range(len(problem))]), problem.x
    )
    weights = problem.contrast(problem.clean, None)
    missed = 0 * spreads
    foreseen = 0 * spreads
    for signs in _directions(problem.x.shape[1:], torch.Generator().manual_seed(0), 4)[:4]:
        ahead, behind = (
            problem.inside(per_row(side * 0.15 * spreads, gradient) * like(signs, gradient))
            for side in (1, -1)
        )
        rise = dot(weights, problem.logits(ahead) - problem.logits(behind))
        missed = missed + rise**2
        foreseen = foreseen + dot(gradient, ahead - behind) ** 2
    return missed > 16 * foreseen


def square_search(
    problem: Problem,
    shortest: Shortest,
    z: Tensor,
    radius: Tensor,
    queries: int,
    share: float = 0.08,
) -> Tensor:
    """In L∞: flips squares of `z` and keeps what lowers the lead (Andriushchenko et al. 2020).

    The rounds double in length, and an input leaves after one that gains little. Every input gets
    the same squares, so none depends on the rest of its batch. `share` is the size of the first
    squares. Gives the inputs on which the first round gained.
    """
    source = torch.Generator().manual_seed(problem.context.seed)
    gained = None
    state = z.where(z != 0, -per_row(radius, z))
    leads = problem.lead(problem.logits(problem.inside(state)))
    done = 0
    length = _FIRST_ROUND
    while len(problem) and done * _PROPOSALS < queries:
        before = leads.clone()
        each = torch.arange(len(problem), device=z.device)
        wide = problem[each.repeat_interleave(_PROPOSALS)]
        for step in range(done, done + length):
            blocks = _blocks(z.shape[1:], share / math.sqrt(1 + step / 4), source).to(z.device)
            held = state.flatten(1) @ like(blocks, z).flatten(1).T
            flipped = (torch.where(held > 0, -1, 1) * radius[:, None]).reshape(
                *held.shape, *[1] * (z.ndim - 1)
            )
            proposals = torch.where(blocks, flipped, state[:, None]).flatten(0, 1)
            lowest, which = wide.lead(wide.logits(wide.inside(proposals))).view_as(held).min(1)
            better = lowest < leads
            state[better] = proposals[(each * _PROPOSALS + which)[better]]
            leads[better] = lowest[better]
        found = problem.inside(state)
        shortest.offer(problem, found, problem.logits(found))
        going = (leads >= 0) & (before - leads > _WORTH_GOING_ON * leads)
        gained = going if gained is None else gained
        problem = problem[going]
        state = state[going]
        leads = leads[going]
        radius = radius[going]
        done, length = (
            done + length,
            min(done + length, math.ceil(queries / _PROPOSALS) - done - length),
        )
    return torch.zeros_like(leads, dtype=torch.bool) if gained is None else gained


def stripes(problem: Problem, radius: Tensor) -> Tensor:
    """A corner of the L∞ ball that owes nothing to gradients: upright stripes on a picture."""
    noise = problem.noise()
    return (
        per_row(radius, noise)
        * (noise[..., :1, :].expand_as(noise) if noise.ndim > 2 else noise).sign()
    )


def _blocks(shape: torch.Size, share: float, source: torch.Generator) -> Tensor:
    """Each covers about a `share` of a picture in some of its channels, or of any other input."""
    if len(shape) < 2 or min(shape[-2:]) < 4:
        draws = torch.rand(_PROPOSALS, shape.numel(), generator=source)
        return (draws <= draws.amin(1, keepdim=True).clamp(min=share)).reshape(-1, *shape)
    sides = (
        torch.rand(_PROPOSALS, 1, generator=source) * math.sqrt(share * shape[-2:].numel())
    ).ceil()
    spans = []
    for size in shape[-2:]:
        offsets = (
            torch.arange(size)
            - (torch.rand(_PROPOSALS, 1, generator=source) * (size + 1 - sides)).floor()
        )
        spans.append((offsets >= 0) & (offsets < sides))
    draws = torch.rand(_PROPOSALS, shape[:-2].numel(), generator=source)
    channels = draws >= draws.amax(1, keepdim=True).clamp(max=0.5)
    return (
        channels[..., None, None] & spans[0][:, None, :, None] & spans[1][:, None, None]
    ).reshape(-1, *shape)
