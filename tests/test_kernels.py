import pytest
import torch
from torch import nn
from torch.nn import functional

import rayprobe
from rayprobe.graph import kernels


@pytest.mark.parametrize(
    ("window", "padding"), [((5, 5), (0, 0)), ((3, 2), (1, 1)), ((1, 4), (0, 3))]
)
def test_the_grey_transpose_is_autograds(window, padding):
    x = torch.randn(3, 1, 8, 12, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(6, 1, *window, dtype=torch.float64)
    output = functional.conv2d(x, weight, padding=padding)
    gradient = torch.randn_like(output)
    quick = kernels.transpose_grey_convolution(gradient, weight, padding, x.shape[2:])
    torch.testing.assert_close(quick, torch.autograd.grad(output, x, gradient)[0])


def test_the_knockout_carries_the_winners_values_even_on_ties():
    x, carried = torch.randint(3, (4, 3, 6, 8)).float(), torch.randn(4, 3, 6, 8)
    top, taken = kernels.tiled_winners(x, ([2, 2], [], [0, 0], [1, 1], False), carried)
    assert torch.equal(top, functional.max_pool2d(x, 2))
    for place in range(4):  # Whichever tied entry won, the carried value is one of theirs.
        window = (..., slice(place // 2, None, 2), slice(place % 2, None, 2))
        taken = taken.masked_fill((carried[window] == taken) & (x[window] == top), torch.nan)
    assert taken.isnan().all()


def test_a_wide_layer_gives_the_same_margins_in_large_and_small_batches():
    module = nn.Sequential(nn.Linear(300, 400), nn.ReLU(), nn.Linear(400, 4))
    x, u = torch.randn(80, 300), torch.randn(80, 300)
    together = rayprobe.margin(module, x, u).distance[:8]
    torch.testing.assert_close(
        together, rayprobe.margin(module, x[:8], u[:8]).distance, atol=2e-4, rtol=0
    )


def test_rows_are_mixed_with_the_next_and_copied_exactly():
    rows, left = torch.randn(5, 7), torch.tensor([0, 0, 1, 3, 3, 4])
    rows[2] = torch.nan  # A neighbour that gets no weight must not show.
    weight = torch.tensor([0, 0.3, 0, 0, 0.9, 0], dtype=torch.float64)
    found = kernels.between_rows(rows, left, weight)
    assert torch.equal(found[weight == 0], rows[[0, 1, 3, 4]])
    torch.testing.assert_close(found[1], 0.7 * rows[0] + 0.3 * rows[1])
    torch.testing.assert_close(found[4], 0.1 * rows[3] + 0.9 * rows[4])


@pytest.mark.parametrize(
    ("window", "stride", "padding", "biased"),
    [
        ((5, 5), (1, 1), (0, 0), True),
        ((3, 2), (2, 1), (1, 2), False),
        ((1, 4), (1, 3), (0, 1), True),
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_float64_convolution_is_torchs(window, stride, padding, biased, layout):
    x = torch.randn(150, 3, 9, 14, dtype=torch.float64).contiguous(memory_format=layout)
    x[7, 1, 4, 4] = torch.nan  # It must reach its own picture's windows, and no others.
    weight = torch.randn(6, 3, *window, dtype=torch.float64)
    bias = torch.randn(6, dtype=torch.float64) if biased else None
    arguments = x, weight, bias, stride, padding, (1, 1), False, (0, 0), 1
    convolution = torch.ops.aten.convolution.default
    quick = kernels.KERNELS[convolution](*arguments)
    torch.testing.assert_close(quick, convolution(*arguments), equal_nan=True)


def test_the_float64_convolution_of_a_large_picture_is_torchs():
    x, weight = torch.randn(2, 16, 90, 80).double(), torch.randn(4, 16, 3, 3).double()
    arguments = x, weight, None, (1, 2), (1, 1), (1, 1), False, (0, 0), 1
    convolution = torch.ops.aten.convolution.default
    torch.testing.assert_close(kernels.KERNELS[convolution](*arguments), convolution(*arguments))
