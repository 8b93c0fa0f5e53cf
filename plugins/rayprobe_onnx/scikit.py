"""Puts what scikit-learn's exporter writes in terms of standard operators."""

from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node

from rayprobe_onnx.graph import add_constant, replace_nodes

_DOMAIN = "ai.onnx.ml"
REWRITTEN = [f"{_DOMAIN}.{name}" for name in ("Scaler", "LinearClassifier", "Normalizer")]


def class_labels(graph: onnx.GraphProto) -> list[str] | None:
    """The label of each output, unless the labels are just the outputs' places."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    answers = {node.output[0] for node in graph.node if node.op_type == "ArgMax"}
    labels: list[Any] = []
    for node in graph.node:
        if node.op_type in ("ZipMap", "LinearClassifier"):
            listed = [v for k, v in _attributes(node).items() if k.startswith("classlabels")]
            labels = listed[0] if listed else labels
        looks_up = node.op_type == "ArrayFeatureExtractor" and answers.intersection(node.input)
        if looks_up and node.input[0] in weights:
            classes = weights[node.input[0]]
            if classes.data_location != onnx.TensorProto.EXTERNAL:
                labels = onnx.numpy_helper.to_array(classes).flatten().tolist()
    if labels == list(range(len(labels))):
        return None
    return [label.decode() if isinstance(label, bytes) else str(label) for label in labels]


def unzip(graph: onnx.GraphProto) -> None:
    """Turns an output that is a dictionary for each input into the matrix that it was made from."""
    matrix = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    for node in graph.node:
        if (node.domain, node.op_type) != (_DOMAIN, "ZipMap"):
            continue
        node.CopyFrom(make_node("Identity", node.input, node.output))
        for output in graph.output:
            if output.name in node.output:
                output.type.CopyFrom(matrix)


def standardise(graph: onnx.GraphProto) -> None:
    """An operator that has no such form stays as it is."""
    made_by: dict[str, onnx.NodeProto] = {}
    nodes = []
    for node in graph.node:
        for each in _standard(graph, node, made_by) or [node]:
            nodes.append(each)
            made_by |= dict.fromkeys(each.output, each)
    replace_nodes(graph, nodes)


def _standard(
    graph: onnx.GraphProto, node: onnx.NodeProto, made_by: dict[str, onnx.NodeProto]
) -> list[onnx.NodeProto]:
    if node.op_type == "Concat":
        return _two_classes(graph, node, made_by)
    if node.domain != _DOMAIN:
        return []
    if node.op_type == "Scaler":
        return _scaler(graph, node)
    if node.op_type == "LinearClassifier":
        return _linear_classifier(graph, node)
    source = made_by.get(node.input[0])
    adds_up_to_one = source is not None and source.op_type == "Softmax"
    if node.op_type == "Normalizer" and _attributes(node).get("norm") == b"L1" and adds_up_to_one:
        return [make_node("Identity", node.input, node.output)]
    return []


def _scaler(graph: onnx.GraphProto, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    attributes = _attributes(node)
    name = node.output[0]
    offset = add_constant(graph, f"{name}/offset", np.array(attributes["offset"], "f4"))
    scale = add_constant(graph, f"{name}/scale", np.array(attributes["scale"], "f4"))
    return [
        make_node("Sub", [node.input[0], offset], [f"{name}/centred"]),
        make_node("Mul", [f"{name}/centred", scale], [name]),
    ]


def _linear_classifier(graph: onnx.GraphProto, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    attributes = _attributes(node)
    if not attributes.get("intercepts"):
        return []
    bias = np.array(attributes["intercepts"], "f4")
    weight = np.array(attributes["coefficients"], "f4").reshape(len(bias), -1)
    transform = attributes.get("post_transform", b"NONE")
    if transform == b"LOGISTIC" and len(bias) == 2:
        # Its two scores are -z and z, and their sigmoids are the softmax of -z/2 and z/2.
        weight = weight / 2
        bias = bias / 2
        transform = b"SOFTMAX"
    if transform not in (b"NONE", b"SOFTMAX"):
        return []

    scores = node.output[1]
    logits = f"{scores}/logits"
    weight_name = add_constant(graph, f"{scores}/weight", weight)
    bias_name = add_constant(graph, f"{scores}/bias", bias)
    linear = make_node("Gemm", [node.input[0], weight_name, bias_name], [logits], transB=1)
    if transform == b"NONE":
        return [linear, make_node("Identity", [logits], [scores])]
    return [linear, make_node("Softmax", [logits], [scores], axis=1)]


def _two_classes(
    graph: onnx.GraphProto, node: onnx.NodeProto, made_by: dict[str, onnx.NodeProto]
) -> list[onnx.NodeProto]:
    """Writes the pair 1 - σ(z) and σ(z) as the softmax of 0 and z, so that its logits show."""
    if len(node.input) != 2 or not all(name in made_by for name in node.input):
        return []
    complement, sigmoid = (made_by[name] for name in node.input)
    if (complement.op_type, sigmoid.op_type) != ("Sub", "Sigmoid"):
        return []
    one = next((tensor for tensor in graph.initializer if tensor.name == complement.input[0]), None)
    last = graph.node[-1]
    ends_the_graph = last == node or (last.op_type == "Identity" and last.input == node.output)
    if one is None or complement.input[1] != sigmoid.output[0] or not ends_the_graph:
        return []
    unity = onnx.numpy_helper.to_array(one)
    if unity.flatten().tolist() != [1]:
        return []
    name = node.output[0]
    spread = add_constant(graph, f"{name}/spread", np.array([[0, 1]], unity.dtype))
    return [
        make_node("MatMul", [sigmoid.input[0], spread], [f"{name}/logits"]),
        make_node("Softmax", [f"{name}/logits"], [name], axis=1),
    ]


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
