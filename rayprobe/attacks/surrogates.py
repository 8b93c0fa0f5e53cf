"""Stand-ins for gradients that are missing or mislead, and a check for the misleading ones.

The numbers here were tuned on models that round their inputs, or smooth them into a staircase.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from rayprobe.attacks.problem import Problem
from rayprobe.graph.gradients import Linearised, NoGradient, by_autograd
from rayprobe.plugging.interfaces import Context
from rayprobe.rays.vectors import dot, like, per_row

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


class RoundingAsIdentity(Problem):
    """Rounding keeps its value, and passes gradients on unchanged (Athalye et al. 2018)."""

    def _linearise_points(self, points: Tensor) -> Linearised:
        with _PassThroughRounding():
            return by_autograd(self.context.module, points)


class EstimatedGradients(Problem):
    """Gradients come from central differences that are wide enough to see over a staircase."""

    def __init__(self, x: Tensor, context: Context) -> None:
        super().__init__(x, context)
        self._source = torch.Generator().manual_seed(context.seed)
        self._amplitude_by_row: dict[int, float] = {}

    def _linearise_points(self, points: Tensor) -> Linearised:
        directions = _directions(self.x.shape[1:], self._source, _DIRECTIONS_PER_ESTIMATE)
        by_input = []
        for place, point in enumerate(points):
            by_input.append(self._slopes(place, point, directions, self._amplitude(place)))
        slopes = torch.stack(by_input)
        # This factor makes the sum over the directions an unbiased estimate.
        factor = self.x[0].numel() / float(directions.square().sum())
        # The slopes are per unit of z, and the gradient is wanted per unit of the input.
        if self.threat.scale is not None:
            directions = directions / self.threat.scale
        directions = like(directions, points)

        def pullback(weights: Tensor) -> Tensor:
            along_each = _finite(slopes * weights[:, None]).sum(2)
            return factor * torch.tensordot(along_each, directions, 1)

        logits, _ = self.context.linearise(points, gradient=False)
        return logits, pullback

    def _slopes(self, place: int, point: Tensor, directions: Tensor, amplitude: float) -> Tensor:
        """Of the logits of one input at one point, by direction and class."""
        threat = self.threat[[place]]
        steps = threat.in_units(amplitude * like(directions, point))
        ahead, _ = self.context.linearise(threat.clip(point + steps), gradient=False)
        behind, _ = self.context.linearise(threat.clip(point - steps), gradient=False)
        return (ahead - behind) / (2 * amplitude)

    def _amplitude(self, place: int) -> float:
        row = int(self.rows[place])
        if row not in self._amplitude_by_row:
            self._amplitude_by_row[row] = self._find_amplitude(place)
        return self._amplitude_by_row[row]

    def _find_amplitude(self, place: int) -> float:
        source = torch.Generator().manual_seed(0)
        directions = _directions(self.x.shape[1:], source, _DIRECTIONS_PER_AMPLITUDE)
        spread = float(self.spreads()[place])
        responses = {}
        for share in _AMPLITUDES:
            slopes = self._slopes(place, self.x[place], directions, share * spread)
            responses[share * spread] = float(_finite(slopes).norm())
        enough = _NEARLY_AS_STRONG * max(responses.values())
        return min(amplitude for amplitude, response in responses.items() if response >= enough)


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
        squared_rises += dot(weights, problem.logits(ahead) - problem.logits(behind)) ** 2
        squared_forecasts += dot(gradient, ahead - behind) ** 2
    return squared_rises > _UNDERSTATEMENT**2 * squared_forecasts
