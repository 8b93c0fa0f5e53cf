"""Spellings of continuous piecewise-linear operations, each on a batch of shape (n, 2, 4, 4)."""

import torch
from torch import nn
from torch.nn import functional as F

from networks import Apply, with_statistics

SHAPE = (2, 4, 4)


def wave(like, *shape):
    """A constant with entries of both signs."""
    count = torch.Size(shape).numel()
    return (2.4 * torch.arange(1, count + 1, dtype=like.dtype)).sin().reshape(shape)


def places(*values):
    return torch.tensor(values)


def checkered():
    return torch.arange(16).reshape(4, 4) % 3 == 0


def assigned(x):
    out = torch.zeros(len(x), 3, 4, 4, dtype=x.dtype)
    out[:, :2] = x
    out[:, 2] = x[:, 0].abs()
    out[:, 1, 1:3] *= -2
    out[:, 0, 0, 0] = 1.5
    return out


def overwritten_through_a_view(x):
    x = x.clone()
    earlier = x.flatten(1)
    x[:, 0].relu_()
    return earlier


def edited_constant(x):
    scale = torch.tensor([1.0, 2, 3, 4], dtype=x.dtype)
    scale[0] += 1
    return x * scale


def strided_view(x):
    return x[:, 1].as_strided((len(x), 3, 3), (32, 4, 1))


def across(*values):
    """An index along the last axis, for every row."""
    return lambda x: places(*values).expand(len(x), 2, 4, -1)


FUNCTIONS = {
    # Sums and products with constants
    "arithmetic": lambda x: (2 - x) * -3 + x / -4 - (-x).flip(2) + 1,
    "alpha": lambda x: torch.add(x, x.flip(3), alpha=-2).sub(x.flip(2), alpha=3),
    "rsub": lambda x: torch.rsub(x, 1, alpha=5),
    "rsub of two": lambda x: torch.rsub(x, 0.1 * x.flip(3), alpha=-5),
    "in place": lambda x: x.clone().mul_(-2).add_(x.flip(3)).div_(3).sub_(1).neg_(),
    "constants": lambda x: x * wave(x, 4, 4) + wave(x, 2, 1, 1) - x / (wave(x, 4) - 2),
    "curved constants": lambda x: x * wave(x, 4).exp().softmax(0),
    "boolean mask": lambda x: x * checkered(),
    "integer scale": lambda x: x * places(1, -2, 3, -4),
    "edited constant": edited_constant,
    "addcmul": lambda x: torch.addcmul(x, x.flip(2), wave(x, 4), value=-2),
    "addcdiv": lambda x: torch.addcdiv(x, x.flip(2), wave(x, 4) - 2, value=-2),
    "lerp": lambda x: x.lerp(x.flip(3), 1.7) + x.lerp(x.flip(2), wave(x, 4)),
    "sums": lambda x: x.sum(1) - x.mean(2).mean(1, keepdim=True) + x.cumsum(3)[:, 0],
    "matmul": lambda x: wave(x, 3, 4) @ x @ wave(x, 4, 5),
    "mm": lambda x: (wave(x, 5, 32) @ x.flatten(1).t()).T,
    "addmm": lambda x: torch.addmm(x[:, 0, 0], x.flatten(1), wave(x, 32, 4), beta=-2, alpha=-3),
    "einsum": lambda x: torch.einsum("nchw,kcw->nkh", x, wave(x, 3, 2, 4)),
    "tensordot": lambda x: torch.tensordot(x, wave(x, 4, 4, 3), 2),
    "mv": lambda x: x @ wave(x, 4),
    "addmv": lambda x: torch.addmv(x[:, 0, 0, 0], x.flatten(1), wave(x, 32), alpha=-2)[:, None],
    "addr": lambda x: torch.addr(x[:, 0, 0], x[:, 1, 0, 0], wave(x, 4), beta=-1),
    "baddbmm": lambda x: x[:, 0].baddbmm(x[:, 1], wave(x, 4, 4).expand(len(x), 4, 4), alpha=-1),
    "linear": lambda x: F.linear(x, wave(x, 3, 4), wave(x, 3)),
    "traced convolution": lambda x: torch._convolution(
        x, wave(x, 3, 2, 2, 2), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, *[False] * 4
    ),
    # Rearrangements
    "reshapes": lambda x: x.view(len(x), 8, 4).unsqueeze(1).squeeze(1).unflatten(1, (2, 4)),
    "transposes": lambda x: x.permute(0, 2, 3, 1).transpose(1, 2).mT.movedim(1, 3).contiguous(),
    "views in place": lambda x: x.clone().transpose_(2, 3).unsqueeze_(1),
    "slices": lambda x: x[:, 1, ::2, None, 1:] + x.narrow(3, 0, 3)[:, :1, :2].transpose(1, 2),
    "narrow_copy": lambda x: x.narrow_copy(2, 1, 2),
    "splits": lambda x: x.chunk(2, 1)[1] - x.split([1, 3], 2)[0] + x.unbind(3)[2][..., None],
    "unsafe_split": lambda x: x.unsafe_split(2, 2)[1],
    "joins": lambda x: torch.stack(
        [torch.cat([x, torch.ones_like(x)], 1), x.repeat(1, 2, 1, 1)], 2
    ),
    "expand": lambda x: x[:, :1].expand(-1, 3, -1, -1).tile(2).repeat_interleave(2, 1),
    "turns": lambda x: x.roll(1, 2) - x.rot90(1, (2, 3)),
    "triangles": lambda x: x.tril() - x.triu(1) + x.diagonal(0, 2, 3).diag_embed(),
    "windows": lambda x: x.unfold(2, 2, 1),
    "patches": lambda x: F.fold(F.unfold(x, 2), 4, 2),
    "as_strided": lambda x: x.contiguous().as_strided((len(x), 3, 3), (32, 4, 1)),
    "as_strided of a view": strided_view,
    "shuffles": lambda x: F.pixel_shuffle(F.channel_shuffle(F.pixel_unshuffle(x, 2), 2), 2),
    "copies": lambda x: x.double().to(x.dtype).clone(memory_format=torch.channels_last),
    "to": lambda x: x.to(x.dtype, copy=True),
    "index": lambda x: x[:, :, [3, 0, 0]][..., places(1, 1, 2)],
    "mask": lambda x: x[:, :, checkered()],
    "unsafe index": lambda x: torch.ops.aten._unsafe_index(x, [None, None, places(3, 0, 0)]),
    "index by row": lambda x: x[torch.arange(len(x)), 1],
    "index_select": lambda x: x.index_select(2, places(3, 3, 0)),
    "gather": lambda x: x.gather(3, across(2, 2, 0)(x)),
    "take": lambda x: x.take(32 * torch.arange(len(x))[:, None] + places(1, 7, 20)),
    "where": lambda x: torch.where(checkered(), x, -x.flip(1)).where(~checkered().T, 2.0),
    "masked_fill": lambda x: x.masked_fill(checkered(), -3),
    "masked_scatter": lambda x: x.masked_scatter(checkered(), x[..., :3, :2].flip(1)),
    "assignment": assigned,
    "write through a view": overwritten_through_a_view,
    "index_add": lambda x: x.index_add(3, places(0, 0), x[..., 2:], alpha=-2),
    "index_copy": lambda x: x.index_copy(3, places(1, 0), x[..., 2:]).index_fill(2, places(1), 3),
    "scatter": lambda x: x.scatter(3, across(2, 0)(x), x[..., 2:]).scatter(3, across(1)(x), -2.0),
    "scatter_add": lambda x: x.scatter_add(3, across(2, 2)(x), x[..., 2:]),
    "slice_scatter": lambda x: x.slice_scatter(x[:, :1], 1, 1).select_scatter(x[..., 0], 2, 1),
    "diagonal_scatter": lambda x: x.diagonal_scatter(x[..., 0], 0, 2, 3),
    "constant padding": lambda x: F.pad(x, (1, -1, 2, 0), value=-2),
    **{
        f"{mode} padding {axes}d": lambda x, mode=mode, axes=axes: F.pad(
            with_axes(x, axes), (1, 1) * axes, mode
        )
        for mode in ("reflect", "replicate", "circular")
        for axes in (1, 2, 3)
    },
    **{
        f"{mode} {axes}d": lambda x, mode=mode, axes=axes: F.interpolate(
            with_axes(x, axes), scale_factor=1.5, mode=mode
        )
        for axes, smooth in ((1, "linear"), (2, "bilinear"), (3, "trilinear"))
        for mode in ("nearest", "nearest-exact", "area", smooth)
    },
    "bicubic": lambda x: F.interpolate(x, 6, mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, 3, mode="bilinear", antialias=True),
    "grid_sample": lambda x: F.grid_sample(
        x, wave(x, 3, 3, 2).expand(len(x), -1, -1, -1), align_corners=False
    ),
    # Kinks
    "relu": lambda x: F.relu(x) + torch.relu(-x.flip(2)) + F.relu(x - 0.2, inplace=True),
    "leaky_relu": lambda x: F.leaky_relu(x, -0.3) + F.leaky_relu_(x.flip(2), 2.0),
    "prelu": lambda x: F.prelu(x, 2 * wave(x, 2)),
    "rrelu": lambda x: F.rrelu(x) + F.rrelu(x.flip(2), inplace=True),
    "relu6": lambda x: F.relu6(8 * x),
    "hardtanh": lambda x: F.hardtanh(x, -0.2, 0.3) + F.hardtanh_(3 * x),
    "hardsigmoid": lambda x: F.hardsigmoid(8 * x),
    "softshrink": lambda x: F.softshrink(x, 0.2),
    "threshold": lambda x: F.threshold(x, 0.1, 0.1),
    "abs": lambda x: abs(x) - (x - 0.3).abs_(),
    "clamp": lambda x: x.clamp(-0.2, 0.3) + x.clip(min=0.1) - x.clamp(max=-0.1) + x.clamp(1, 0),
    "one-sided clamps": lambda x: x.clamp_min(-0.1) + x.clone().clamp_max_(0.2),
    "clamp to tensors": lambda x: x.clamp(wave(x, 4) - 0.1, x.flip(2) + 1),
    # Maxima
    "maximum": lambda x: torch.maximum(x, x.flip(1)) + torch.max(x, wave(x, 4)),
    "minimum": lambda x: torch.minimum(x, x.flip(1)) + torch.fmin(x, x.flip(2)),
    "maximum with an integer": lambda x: torch.maximum(torch.tensor(0), x),
    "max along": lambda x: x.max(-1).values - x.min(2, keepdim=True)[0][:, :, 0],
    "amax": lambda x: x.amax((2, 3)) - x.amin((-1, 1))[:, :2],
    "norms": lambda x: x.norm(1, 2) - torch.linalg.vector_norm(x, torch.inf, 3),
    "pooling padded by infinity": lambda x: F.max_pool2d(
        F.pad(x, (0, 1, 0, 1), value=-torch.inf), 3
    ),
    "pooling with indices": lambda x: F.max_pool2d(x, 2, return_indices=True)[0],
    "negative divisor": lambda x: x[..., :2, :2] + F.avg_pool2d(x, 2, divisor_override=-1),
}


def with_axes(x, axes):
    return x.reshape(len(x), 2, *{1: (16,), 2: (4, 4), 3: (2, 2, 4)}[axes])


def on_axes(axes, *layers):
    return nn.Sequential(Apply(lambda x: with_axes(x, axes)), *layers)


MODULES = {
    "Conv1d": lambda: on_axes(1, nn.Conv1d(2, 4, 3, stride=2, dilation=2, groups=2)),
    "Conv2d": lambda: nn.Conv2d(2, 3, 3, stride=2, padding=1),
    "Conv2d valid": lambda: nn.Conv2d(2, 3, 2, padding="valid"),
    "Conv2d same": lambda: nn.Conv2d(2, 2, 3, padding="same", dilation=2, bias=False),
    "Conv2d grouped": lambda: nn.Conv2d(2, 4, 3, padding=1, groups=2, padding_mode="reflect"),
    "Conv3d": lambda: on_axes(3, nn.Conv3d(2, 3, 2)),
    "ConvTranspose2d": lambda: nn.ConvTranspose2d(2, 1, 2, stride=2, output_padding=1),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "BatchNorm1d": lambda: on_axes(1, with_statistics(nn.BatchNorm1d(2))),
    "BatchNorm2d": lambda: with_statistics(nn.BatchNorm2d(2)),
    "Dropout": lambda: nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout()),
    "activations": lambda: nn.Sequential(nn.PReLU(), nn.LeakyReLU(inplace=True), nn.ReLU6()),
    "MaxPool1d": lambda: on_axes(1, nn.MaxPool1d(3, 2, 1)),
    "MaxPool2d": lambda: nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)),
    "MaxPool2d dilated": lambda: nn.MaxPool2d(2, 1, dilation=2),
    "MaxPool3d": lambda: on_axes(3, nn.MaxPool3d(2)),
    "AdaptiveMaxPool1d": lambda: on_axes(1, nn.AdaptiveMaxPool1d(3)),
    "AdaptiveMaxPool2d": lambda: nn.AdaptiveMaxPool2d(3),
    "AdaptiveMaxPool3d": lambda: on_axes(3, nn.AdaptiveMaxPool3d((1, 2, 3))),
    "AvgPool1d": lambda: on_axes(1, nn.AvgPool1d(3)),
    "AvgPool2d": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "AvgPool3d": lambda: on_axes(3, nn.AvgPool3d(2)),
    "global average": lambda: nn.Sequential(nn.Conv2d(2, 5, 1), nn.AdaptiveAvgPool2d(1)),
}

OPERATIONS = [*FUNCTIONS, *MODULES]


def around(operation):
    """A random classifier with a ReLU before `operation`, so that its input is already bent."""
    middle = Apply(FUNCTIONS[operation]) if operation in FUNCTIONS else MODULES[operation]()
    body = nn.Sequential(nn.Conv2d(2, 2, 1), nn.ReLU(), nn.Conv2d(2, 2, 3, padding=1), middle)
    with torch.no_grad():
        body[0].weight.copy_(torch.tensor([[2.0, -1], [1, 2]])[..., None, None])
        width = body.eval()(torch.zeros(1, *SHAPE)).numel()
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(width, 4)).eval()
