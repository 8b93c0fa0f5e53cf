"""The exact distance to a small ReLU network's boundary, by a mixed-integer program.

Nothing here reads rayprobe's graph or bounds.
"""

import math

import numpy as np
from scipy import optimize
from torch import nn

# Ten times HiGHS's feasibility tolerance, within which it takes two logits for a tie.
_CLEAR_LEAD = 1e-5


class _Program:
    """Variables and constraints, added block by block. A value is (matrix, constant)."""

    def __init__(self, size):
        self.low, self.high = np.zeros(size), np.zeros(size)
        self.is_integer = np.zeros(size)
        self.used = 0
        self.constraints = []

    def variables(self, low, high, is_integer=False):
        places = slice(self.used, self.used + len(low))
        self.low[places], self.high[places], self.is_integer[places] = low, high, is_integer
        self.used += len(low)
        return np.eye(len(self.low))[places]

    def at_most(self, matrix, limit):
        self.constraints.append(optimize.LinearConstraint(matrix, -np.inf, limit))


def exact_distance(layers, x, norm, reach, room=(-math.inf, math.inf), presolve=True):
    """In `l1` or `linf`, for linear layers with ReLUs between. It is `inf` past `reach`.

    `room` holds the least and the most by which each feature may change.
    """
    linears = [layer for layer in layers if isinstance(layer, nn.Linear)]
    weights = [
        (one.weight.detach().double().numpy(), one.bias.detach().double().numpy())
        for one in linears
    ]
    x = x.double().numpy()
    program = _Program(2 * len(x) + 1 + 2 * sum(len(bias) for _, bias in weights[:-1]))
    low, high = np.maximum(-reach, room[0] + 0 * x), np.minimum(reach, room[1] + 0 * x)
    change = program.variables(low, high)
    sizes = program.variables(0 * x, reach + 0 * x)
    distance = program.variables([0], [reach])
    program.at_most(change - sizes, 0)
    program.at_most(-change - sizes, 0)
    program.at_most((sizes.sum(0) if norm == "l1" else sizes) - distance, 0)

    matrix, constant, clean, low, high = change, x, x, x + low, x + high
    for place, (weight, bias) in enumerate(weights, 1):
        matrix, constant, clean = weight @ matrix, weight @ constant + bias, weight @ clean + bias
        if place == len(weights):
            break
        middle, radius = weight @ (low + high) / 2 + bias, abs(weight) @ (high - low) / 2
        least, most = np.minimum(middle - radius, 0), np.maximum(middle + radius, 0)
        output = program.variables(0 * most, most)
        is_on = program.variables(middle > radius, most > 0, is_integer=True)
        program.at_most(matrix - output, -constant)
        program.at_most(output - matrix - least[:, None] * is_on, constant - least)
        program.at_most(output - most[:, None] * is_on, 0)
        matrix, constant, clean = output, 0 * most, np.maximum(clean, 0)
        low, high = np.maximum(middle - radius, 0), most

    leader = clean.argmax()
    found = [math.inf]
    for rival in set(range(len(clean))) - {leader}:
        limit = constant[rival] - constant[leader]
        if clean[leader] - clean[rival] < _CLEAR_LEAD:
            # Or the input would count as its own flip, as where all units of a layer are off.
            limit -= _CLEAR_LEAD
        flips = optimize.LinearConstraint(matrix[leader] - matrix[rival], -np.inf, limit)
        result = optimize.milp(
            distance[0],
            integrality=program.is_integer,
            bounds=optimize.Bounds(program.low, program.high),
            constraints=[*program.constraints, flips],
            options={"mip_rel_gap": 1e-6, "presolve": presolve},
        )
        if result.success:
            found.append(result.fun)
    return min(found)
