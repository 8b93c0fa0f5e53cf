"""Frees a batch size that the exporter wrote into the graph as a constant."""

import math
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from rayprobe_onnx.graph import live_values
from rayprobe_onnx.network import OnnxNetwork


class _ReshapeEach(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor, *_: Tensor) -> Tensor:
        return x.reshape(self.shape)


class _ConcatToEach(nn.Module):
    """Gives every input its own copy of a constant, such as a class token."""

    def __init__(self, axis: int, live: list[bool]) -> None:
        super().__init__()
        self.axis = axis
        self.live = live

    def forward(self, *parts: Tensor) -> Tensor:
        batch = len(parts[self.live.index(True)])
        each = [
            part if live else part[:1].expand(batch, *part.shape[1:])
            for part, live in zip(parts, self.live, strict=True)
        ]
        return torch.cat(each, self.axis)


class _ResizeEach(nn.Module):
    def __init__(self, resize: nn.Module) -> None:
        super().__init__()
        self.resize = resize

    def forward(
        self, x: Tensor, roi: Tensor | None, scales: Tensor | None, sizes: Tensor
    ) -> Tensor:
        return self.resize(x, roi, scales, torch.cat([sizes.new_full((1,), len(x)), sizes[1:]]))


class _MatrixTimesEach(nn.Module):
    """A matrix times a vector that had no batch axis in the file."""

    def forward(self, matrix: Tensor, vectors: Tensor) -> Tensor:
        return vectors @ matrix.T


def free_batch(network: OnnxNetwork, example: Tensor) -> None:
    """Replace the layers that spell the batch out.

    Where this guesses wrong, the comparison with ONNX Runtime shows it.
    """
    live = live_values(network.onnx_model.graph, network.input_names[0])
    shapes = network.output_shapes(example)
    reshapes = []
    for node in network.nodes:
        name = network.layer_name(node)
        inputs = [value in live for value in node.input]
        if not any(inputs):
            continue
        attributes = {attribute.name: attribute for attribute in node.attribute}
        axis = attributes["axis"].i if "axis" in attributes else None
        squeezes_all = node.op_type == "Squeeze" and len(node.input) == 1 and not attributes
        if node.op_type == "Reshape" or squeezes_all or (node.op_type, axis) == ("Flatten", 0):
            # A shape that has lost a batch of one gets it back.
            shape = shapes[name]
            lost = len(example) == 1 and shape[:1] != (1,) and (squeezes_all or len(shape) < 2)
            reshapes.append(_ReshapeEach((1, *shape) if lost else shape))
            network.replace(node, reshapes[-1])
        elif node.op_type == "MatMul" and inputs == [False, True] and len(shapes[name]) == 1:
            network.replace(node, _MatrixTimesEach())
        elif node.op_type == "Concat" and axis and not all(inputs):
            network.replace(node, _ConcatToEach(axis, inputs))
        elif node.op_type == "Resize" and any(node.input[3:]) and "axes" not in attributes:
            network.replace(node, _ResizeEach(network.get_submodule(name)))
    _follow_the_batch(network, reshapes, example)


def _follow_the_batch(network: OnnxNetwork, reshapes: list[_ReshapeEach], example: Tensor) -> None:
    """Frees the axis that holds the batch in each reshape.

    Attention moves that axis, and merges it with others.

    One pass is at the file's batch size. In a second, at twice that, the axis that grew shows.
    """
    before: dict[nn.Module, torch.Size] = {}
    merged: dict[int, int] = {}  # By an axis's size, how many of its steps lie outside the batch.

    def on_input(layer: _ReshapeEach, inputs: tuple[Tensor, ...]) -> None:
        if layer not in before:
            before[layer] = inputs[0].shape
            return
        old = before[layer]
        new = inputs[0].shape
        shape = layer.shape
        grown = next((axis for axis, size in enumerate(old) if size != new[axis]), 0)
        outside = math.prod(old[:grown]) * merged.get(old[grown], 1)
        # The last axis holds the channels, so the batch is merged into the one before it.
        starts = [math.prod(shape[:axis]) for axis in range(max(1, len(shape) - 1))]
        axis = starts.index(max(start for start in starts if start <= outside))
        merged[shape[axis]] = outside // starts[axis]
        layer.shape = (*shape[:axis], -1, *shape[axis + 1 :])

    with ExitStack() as hooks, torch.no_grad():
        for layer in reshapes:
            hooks.enter_context(layer.register_forward_pre_hook(on_input))
        network.as_in_file(example)
        network.as_in_file(torch.cat([example, example]))
