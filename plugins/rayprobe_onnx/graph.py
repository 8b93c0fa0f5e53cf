"""Puts a graph in the form that the converter needs, without changing what it computes."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from rayprobe_onnx.files import graphs

# torch writes `/layer1/layer1.0/act/Relu_output_0`, and the converter puts `Relu_` in front.
_REPETITIONS = re.compile(r"/([^/]+)(?=/\1\.)|(?<=.)/[A-Za-z]+(?=(_\d+)?_output_0$)|_output_0$")


def live_values(graph: onnx.GraphProto, source: str) -> set[str]:
    """The names of the values that depend on the numbers in `source`, not only on its shape."""
    live = {source}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and live.intersection(reads(node)):
            live.update(node.output)
    return live


def reads(node: onnx.NodeProto) -> set[str]:
    """The names of a node's inputs, and of the values that the graphs inside it read."""
    inner = [part for each in node.attribute if each.HasField("g") for part in graphs(each.g)]
    names = set(node.input)
    for part in inner:
        names.update(name for step in part.node for name in step.input)
        names.update(value.name for value in part.output)
    return names


def add_constant(graph: onnx.GraphProto, name: str, value: NDArray[Any]) -> str:
    graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return name


def replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    copies = copy.deepcopy(nodes)  # Some are the graph's own, which are deleted next.
    del graph.node[:]
    graph.node.extend(copies)


def keep_only(graph: onnx.GraphProto, output: str) -> None:
    """Removes every operator, weight and input that `output` does not depend on."""
    for at in reversed(range(len(graph.output))):
        if graph.output[at].name != output:
            del graph.output[at]
    needed = {output}
    for at in reversed(range(len(graph.node))):
        if needed.intersection(graph.node[at].output):
            needed |= reads(graph.node[at]) - {""}
        else:
            del graph.node[at]
    for values in (graph.initializer, graph.input):
        for at in reversed(range(len(values))):
            if values[at].name not in needed:
                del values[at]


def gather_weights(graph: onnx.GraphProto) -> None:
    """Moves the weights that nodes hold into the initializers.

    The converter looks for weights among the initializers, but exporters also use nodes.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    gathered = []
    for at, node in enumerate(graph.node):
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            source = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in weights:
            source = weights[node.input[0]]
        else:
            continue
        tensor = weights[node.output[0]] = graph.initializer.add()
        tensor.CopyFrom(source)
        tensor.name = node.output[0]
        gathered.append(at)
    for at in reversed(gathered):
        del graph.node[at]


def rename(graph: onnx.GraphProto) -> None:
    """Gives every value a unique name of letters, digits and underscores.

    Layers are named after their outputs, where `.` and `#` would read as a tap's syntax.
    """
    names = {"": ""}
    taken = {""}

    def plain(name: str) -> str:
        if name not in names:
            candidate = re.sub(r"\W+", "_", _REPETITIONS.sub("", name)).strip("_")
            while candidate in taken:
                candidate += f"_{len(taken)}"
            names[name] = candidate
            taken.add(candidate)
        return names[name]

    for part in graphs(graph):
        for value in (*part.input, *part.initializer, *part.output, *part.value_info):
            value.name = plain(value.name)
        for node in part.node:
            node.input[:] = list(map(plain, node.input))
            node.output[:] = list(map(plain, node.output))
