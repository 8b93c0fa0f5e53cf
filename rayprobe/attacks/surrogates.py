"""Stand-ins for gradients that are missing or mislead, and a check for the misleading ones.

The numbers here were tuned on models that round their inputs, or smooth them into a staircase.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rayprobe.attacks.problem import Problem, places_of
from rayprobe.graph.expectation import Averaged
from rayprobe.graph.gradients import Linearised, NoGradient, by_autograd
from rayprobe.rays.vectors import as_matrix, dot, finite_rows, like, norms, per_row

_ROUNDING_FUNCTIONS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}

_DIRECTIONS_PER_ESTIMATE = 128
_COARSEST_SIGNS = 32  # A larger picture gets its random signs in patches, this many along a side.
# Differences are taken over the least of these shares of an input's spread at which the model
# responds nearly as strongly as at any of them.
_AMPLITUDES = (0.01, 0.04, 0.15, 0.4)
_DIRECTIONS_PER_AMPLITUDE = 8
_NEARLY_AS_STRONG = 0.6

# A gradient understates if a few wide moves change the lead this many times as much as it foretold.
_WIDE_MOVES = 4
_WIDE_AMPLITUDE = 0.15
_UNDERSTATEMENT = 4


class _PassThroughRounding(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _ROUNDING_FUNCTIONS and args[0].requires_grad:
            zero_with_a_gradient = args[0] - args[0].detach()
            return result.detach() + zero_with_a_gradient
        return result


class _StraightThrough(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        with _PassThroughRounding():
            return self.module(x)


def through_rounding(problem: Problem, points: Tensor) -> Linearised:
    """Rounding keeps its value, and passes gradients on unchanged: BPDA (Athalye et al. 2018)."""
    module = problem.context.module
    if isinstance(module, Averaged):  # It is each draw that rounds, so the mean stays outermost.
        return by_autograd(module.around(_StraightThrough(module.module)), points)
    return by_autograd(_StraightThrough(module), points)


class EstimatedGradients:
    """Gradients from central differences that are wide enough to see over a staircase."""

    def __init__(self, seed: int) -> None:
        self._source = torch.Generator().manual_seed(seed)
        self._amplitude_by_row: dict[int, float] = {}

    def __call__(self, problem: Problem, points: Tensor) -> Linearised:
        directions = _directions(problem.x.shape[1:], self._source, _DIRECTIONS_PER_ESTIMATE)
        slopes = _slopes(problem, points, directions, self._amplitudes(problem))
        # This factor makes the sum over the directions an unbiased estimate.
        factor = problem.x[0].numel() / float(directions.square().sum())
        # The slopes are per unit of z, and the gradient is wanted per unit of the input.
        if problem.threat.scale is not None:
            directions = directions / problem.threat.scale
        directions = like(directions, points)

        def pullback(weights: Tensor) -> Tensor:
            along_each = _finite(slopes * weights[:, None]).sum(2)
            return factor * torch.tensordot(along_each, directions, 1)

        logits, _ = problem.context.linearise(points, gradient=False)
        return logits, pullback

    def _amplitudes(self, problem: Problem) -> Tensor:
        rows = problem.rows.tolist()
        new = [place for place, row in enumerate(rows) if row not in self._amplitude_by_row]
        if new:
            found = _least_telling_amplitudes(problem[torch.tensor(new)])
            for place, amplitude in zip(new, found.tolist(), strict=True):
                self._amplitude_by_row[rows[place]] = amplitude
        return problem.x.new_tensor([self._amplitude_by_row[row] for row in rows])


def _least_telling_amplitudes(problem: Problem) -> Tensor:
    source = torch.Generator().manual_seed(0)
    directions = _directions(problem.x.shape[1:], source, _DIRECTIONS_PER_AMPLITUDE)
    amplitudes = torch.stack([share * problem.spreads() for share in _AMPLITUDES])
    responses = torch.stack(
        [norms(_finite(_slopes(problem, problem.x, directions, own))) for own in amplitudes]
    )
    is_telling = responses >= _NEARLY_AS_STRONG * responses.amax(0)
    return amplitudes.where(is_telling, torch.inf).amin(0)


def _slopes(problem: Problem, points: Tensor, directions: Tensor, amplitudes: Tensor) -> Tensor:
    """Of the logits at each input's point, by input, direction and class."""
    count = len(directions)
    slopes = []
    for some in torch.arange(len(points)).split(max(1, problem.context.batch_size // count)):
        places = some.repeat_interleave(count)
        threat = problem.threat[places]
        moves = like(directions[torch.arange(count).repeat(len(some))], points)
        steps = threat.in_units(per_row(amplitudes[places], moves) * moves)
        ahead, _ = problem.context.linearise(threat.clip(points[places] + steps), gradient=False)
        behind, _ = problem.context.linearise(threat.clip(points[places] - steps), gradient=False)
        slopes.append((ahead - behind) / (2 * amplitudes[places, None]))
    return torch.cat(slopes).unflatten(0, (len(points), count))


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(nan=0, posinf=0, neginf=0)


def _directions(shape: torch.Size, source: torch.Generator, count: int) -> Tensor:
    """Every axis of an input that has no more than `count`, and otherwise random signs."""
    if shape.numel() <= count:
        return torch.eye(shape.numel()).reshape(-1, *shape)
    coarse = tuple(shape)
    if len(shape) == 3:
        channels, height, width = shape
        coarse = (channels, min(height, _COARSEST_SIGNS), min(width, _COARSEST_SIGNS))
    signs = torch.randint(2, (count, *coarse), generator=source) * 2.0 - 1
    if coarse == shape:
        return signs
    return functional.interpolate(signs, shape[1:])


def gradient_at_start(problem: Problem) -> Tensor:
    """The gradient towards each input's first rival; zero if the model has none."""
    try:
        logits, pullback = problem.linearise(problem.origin())
        return _finite(pullback(problem.contrast(logits, None)))
    except NoGradient:
        return problem.origin()


def gradient_is_not_finite(problem: Problem, gradient: Tensor) -> Tensor:
    """Whether some of each `gradient` was NaN or infinite, and so was set to zero."""
    is_spoilt = torch.zeros_like(problem.leader, dtype=torch.bool)
    weights = problem.contrast(problem.clean, None)
    suspects = places_of((as_matrix(gradient) == 0).any(1))
    for rows in suspects.split(problem.context.batch_size) if len(suspects) else ():
        with suppress(NoGradient):
            _, pullback = by_autograd(problem.context.module, problem.x[rows], keeps_nan=True)
            is_spoilt[rows] = ~finite_rows(pullback(weights[rows]))
    return is_spoilt


def gradient_understates(problem: Problem, gradient: Tensor) -> Tensor:
    """Whether the model responds to wide random moves far more than its `gradient` foretells."""
    weights = problem.contrast(problem.clean, None)
    amplitude = per_row(_WIDE_AMPLITUDE * problem.spreads(), gradient)
    squared_rises = problem.x.new_zeros(len(problem))
    squared_forecasts = problem.x.new_zeros(len(problem))
    for signs in _directions(problem.x.shape[1:], torch.Generator().manual_seed(0), _WIDE_MOVES):
        move = amplitude * like(signs, gradient)
        ahead = problem.inside(move)
        behind = problem.inside(-move)
        logits_ahead = problem.logits(ahead)
        squared_rises += dot(weights, logits_ahead - problem.logits(behind)) ** 2
        squared_forecasts += dot(gradient, ahead - behind) ** 2
        if problem.context.random:  # This much of a rise is only noise.
            squared_forecasts += dot(weights, logits_ahead - problem.logits(ahead)) ** 2
    return squared_rises > _UNDERSTATEMENT**2 * squared_forecasts
