"""Chooses taps in a graph, which has no tree of modules to follow."""

from rayprobe_onnx.graph import live_values, reads
from rayprobe_onnx.network import Network

_MOST_TAPS = 10
_REARRANGES = {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose"}
_REARRANGES |= {"Concat", "Gather", "Pad", "Slice", "Split", "Unsqueeze"}
_LINEAR = {"Add", "BatchNormalization", "Conv", "Div", "Gemm", "MatMul", "Mul", "Sub"}


def choose_taps(network: Network) -> list[str] | None:
    """Layers that the whole signal passes through, spread evenly back from the logits."""
    live = live_values(network.onnx_model.graph, network.input_names[0])
    nodes = [node for node in network.nodes if node.output[0] in live]
    last_read = {value: at for at, node in enumerate(nodes) for value in reads(node) & live}
    reach, cuts = last_read.get(network.input_names[0], 0), []
    for at, node in enumerate(nodes):
        if reach <= at and node.op_type not in _REARRANGES | {"Softmax", "LogSoftmax"}:
            cuts.append(node)
        reach = max(reach, *(last_read.get(value, 0) for value in node.output))
    # A linear layer only repeats the tap before it, unless it closes a residual block.
    body = [
        node for node in cuts[:-1] if node.op_type not in _LINEAR or len(reads(node) & live) > 1
    ]
    ends = {value for node in body if len(reads(node) & live) == 1 for value in node.input}
    body = [node for node in body if node.op_type != "Add" or node.output[0] not in ends]
    step = max(1, -(-len(body) // (_MOST_TAPS - 1)))
    return [network.layer_name(node) for node in body[::-step][::-1] + cuts[-1:]] or None
