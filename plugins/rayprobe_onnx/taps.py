"""Chooses taps in a graph, which has no tree of modules to follow."""

import onnx
from torch import Tensor

from rayprobe_onnx.graph import live_values, reads
from rayprobe_onnx.network import OnnxNetwork

_MOST_TAPS = 10
_REARRANGES = {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose"}
_REARRANGES |= {"Concat", "Gather", "Pad", "Slice", "Split", "Unsqueeze"}
_LINEAR = {"Add", "BatchNormalization", "Conv", "Div", "Gemm", "MatMul", "Mul", "Sub"}
_CLOSES_A_BLOCK = {"Clip", "LeakyRelu", "Relu"}


def choose_taps(network: OnnxNetwork, inputs: Tensor) -> tuple[list[str], bool]:
    """Taps spread evenly back from the logits, and whether they hold tokens."""
    live = live_values(network.onnx_model.graph, network.input_names[0])
    name = network.layer_name
    shapes = network.output_shapes(inputs[:1])
    paired = network.output_shapes(inputs[:2])
    cuts = [
        node
        for node in _cuts(network, live)
        if node.op_type not in _REARRANGES | {"Softmax", "LogSoftmax"}
        and (shapes[name(node)][:1], paired[name(node)][:1]) == ((1,), (2,))
    ]
    activated = {node.input[0] for node in cuts if node.op_type in _CLOSES_A_BLOCK}
    # A linear layer only repeats the tap before it, unless it ends a residual block.
    body = [
        node
        for node in cuts[:-1]
        if node.op_type not in _LINEAR
        or (len(reads(node) & live) > 1 and node.output[0] not in activated)
    ]
    step = max(1, -(-len(body) // (_MOST_TAPS - 1)))
    taps = [name(node) for node in body[::-step][::-1] + cuts[-1:]]
    # A sequence has its channels last, unless convolutions run along it.
    convolved = any(n.op_type == "Conv" and len(shapes[name(n)]) == 3 for n in network.nodes)
    return taps, not convolved and max((len(shapes[tap]) for tap in taps), default=0) == 3


def _cuts(network: OnnxNetwork, live: set[str]) -> list[onnx.NodeProto]:
    """The nodes that the whole signal passes through."""
    nodes = [node for node in network.nodes if node.output[0] in live]
    last_read = {value: at for at, node in enumerate(nodes) for value in reads(node) & live}
    reach = last_read.get(network.input_names[0], 0)
    cuts = []
    for at, node in enumerate(nodes):
        if reach <= at:
            cuts.append(node)
        reach = max(reach, *(last_read.get(value, 0) for value in node.output))
    return cuts
