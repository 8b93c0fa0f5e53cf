"""Frees a batch size that the exporter wrote into the graph as a constant."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from rayprobe_onnx.graph import live_values
from rayprobe_onnx.network import Network


class _ReshapeEach(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor, *_: Tensor) -> Tensor:
        return x.reshape(-1, *self.shape)


class _ConcatToEach(nn.Module):
    """Gives every input its own copy of a constant, such as a class token."""

    def __init__(self, axis: int, live: list[bool]) -> None:
        super().__init__()
        self.axis, self.live = axis, live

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


def free_batch(network: Network, example: Tensor) -> None:
    """Replace the layers that spell the batch out, taking it to stay on the first axis.

    Where it does not, the comparison with ONNX Runtime shows it.
    """
    live = live_values(network.onnx_model.graph, network.input_names[0])
    shapes = _output_shapes(network, example)
    for node in network.nodes:
        name, inputs = network.layer_name(node), [value in live for value in node.input]
        if not any(inputs):
            continue
        attributes = {attribute.name: attribute for attribute in node.attribute}
        axis = attributes["axis"].i if "axis" in attributes else None
        squeezes_all = node.op_type == "Squeeze" and len(node.input) == 1 and not attributes
        if node.op_type == "Reshape" or squeezes_all or (node.op_type, axis) == ("Flatten", 0):
            # A shape that has lost a batch of one gets it back.
            shape = shapes[name]
            lost = len(example) == 1 and shape[:1] != (1,) and (squeezes_all or len(shape) < 2)
            network.replace(node, _ReshapeEach(shape if lost else shape[1:]))
        elif node.op_type == "Concat" and axis and not all(inputs):
            network.replace(node, _ConcatToEach(axis, inputs))
        elif node.op_type == "Resize" and any(node.input[3:]) and "axes" not in attributes:
            network.replace(node, _ResizeEach(network.get_submodule(name)))


def _output_shapes(network: Network, example: Tensor) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def record(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
        shapes[name] = tuple(getattr(output, "shape", ()))

    with ExitStack() as hooks, torch.no_grad():
        for name, layer in network.named_children():
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        network.as_in_file(example)
    return shapes
