"""The matrices of an affine operation on one input, as its rule's pullback gives them."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from rayprobe.certificates.matrices import Matrix, suited
from rayprobe.graph.rules.base import Call, Live, Rule

FlatPullback = Callable[[Tensor], Tensor]

_SAME = 1e-12


def jacobians(rule: Rule, call: Call, arguments: int) -> tuple[Tensor, list[Matrix]]:
    """The output, and a matrix for each of the `arguments` that depend on the input."""
    output, pullback = rule.linearise(call)
    if _is_plain_convolution(call):
        return output, [_patches(call)]

    def flat(place: int) -> FlatPullback:
        return lambda weights: pullback(weights.reshape(output.shape))[place].flatten()

    return output, [_matrix(flat(place), output.numel()) for place in range(arguments)]


def _matrix(pullback: FlatPullback, outputs: int) -> Matrix:
    matrix = _if_each_input_feeds_one_output(pullback, outputs)
    if matrix is None:
        matrix = _row_by_row(pullback, outputs)
    return suited(matrix)


def _if_each_input_feeds_one_output(pullback: FlatPullback, outputs: int) -> Matrix | None:
    """Then pulling back each output's own number shows, at every input, which one it feeds."""
    coefficients = pullback(torch.ones(outputs, dtype=torch.float64))
    numbers = pullback(torch.arange(outputs, dtype=torch.float64)) / coefficients
    rows = numbers.nan_to_num(nan=0, posinf=0, neginf=0).round().clamp(0, outputs - 1).long()
    trial = torch.randn(outputs, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    if not torch.allclose(pullback(trial), coefficients * trial[rows], rtol=_SAME, atol=0):
        return None
    columns = coefficients.nonzero()[:, 0]
    places = (rows[columns].numpy(), columns.numpy())
    return sparse.csr_array((coefficients[columns].numpy(), places), shape=(outputs, len(rows)))


def _row_by_row(pullback: FlatPullback, outputs: int) -> Matrix:
    values = []
    columns = []
    for output in range(outputs):
        weights = torch.zeros(outputs, dtype=torch.float64)
        weights[output] = 1
        row = pullback(weights).numpy()
        columns.append(np.flatnonzero(row))
        values.append(row[columns[-1]])
    ends = np.cumsum([0, *map(len, columns)])
    entries = (np.concatenate(values), np.concatenate(columns), ends)
    return sparse.csr_array(entries, shape=(outputs, len(row)))


def _is_plain_convolution(call: Call) -> bool:
    if call.node.op is not torch.ops.aten.convolution.default:
        return False
    x, weight, bias, _, _, _, is_transposed, _, _ = call.args
    has_fixed_weights = isinstance(weight, Tensor) and type(bias) is not Live
    return has_fixed_weights and weight.ndim == 4 and len(x.value) == 1 and not is_transposed


def _patches(call: Call) -> Matrix:
    """Each output's row is its filter, laid on the places of its patch. Padding has no place."""
    x, weight, _, stride, padding, dilation, _, _, groups = call.filled()
    numbers = torch.arange(1, x.numel() + 1, dtype=torch.float64).reshape(x.shape)
    for_both_axes = [(*setting, *setting)[:2] for setting in (dilation, padding, stride)]
    patches = functional.unfold(numbers, weight.shape[2:], *for_both_axes)[0]
    by_group = patches.T.unflatten(1, (groups, -1)).transpose(0, 1)
    columns = by_group.repeat_interleave(len(weight) // groups, 0).flatten(0, 1).int() - 1
    values = weight.flatten(1).repeat_interleave(patches.shape[1], 0)
    is_inside = columns >= 0
    ends = functional.pad(is_inside.sum(1).cumsum(0), (1, 0)).int()
    entries = (values[is_inside].numpy(), columns[is_inside].numpy(), ends.numpy())
    return suited(sparse.csr_array(entries, shape=(len(values), x.numel())))
