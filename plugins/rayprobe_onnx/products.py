"""Rewrites the matrix products that the converter misreads.

It takes any weight of a product for a matrix on the right, and makes a linear layer of it.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx.helper import make_node

from rayprobe_onnx.graph import add_constant, replace_nodes


def spell_out_products(graph: onnx.GraphProto) -> None:
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[1] not in weights:
            steps = _gemm_in_steps(graph, node, weights)
        else:
            steps = [node]
        for step in steps:
            nodes += _with_hidden_weights(step, weights) if step.op_type == "MatMul" else [step]
    replace_nodes(graph, nodes)


def _with_hidden_weights(
    node: onnx.NodeProto, weights: Mapping[str, onnx.TensorProto]
) -> list[onnx.NodeProto]:
    """Behind an Identity, a weight is a value like any other."""
    left, right = node.input
    if left not in weights and (right not in weights or len(weights[right].dims) == 2):
        return [node]
    nodes = []
    operands = []
    for place, name in enumerate(node.input):
        if name in weights:
            operands.append(f"{node.output[0]}/operand{place}")
            nodes.append(make_node("Identity", [name], [operands[-1]]))
        else:
            operands.append(name)
    return [*nodes, make_node("MatMul", operands, node.output)]


def _gemm_in_steps(
    graph: onnx.GraphProto, node: onnx.NodeProto, weights: Mapping[str, onnx.TensorProto]
) -> list[onnx.NodeProto]:
    """alpha · A · B + beta · C, with A and B transposed if the node says so."""
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    kinds = [weights[name].data_type for name in node.input if name in weights]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kinds[0] if kinds else onnx.TensorProto.FLOAT)
    steps: list[onnx.NodeProto] = []

    def step(operator: str, *inputs: str) -> str:
        steps.append(make_node(operator, inputs, [f"{node.output[0]}/step{len(steps)}"]))
        return steps[-1].output[0]

    def transposed(value: str, flag: str) -> str:
        return step("Transpose", value) if attributes.get(flag) else value

    def scaled(value: str, factor: str) -> str:
        if attributes.get(factor, 1) == 1:
            return value
        number = np.array(attributes[factor], dtype)
        return step("Mul", value, add_constant(graph, f"{node.output[0]}/{factor}", number))

    left = transposed(node.input[0], "transA")
    right = transposed(node.input[1], "transB")
    product = scaled(step("MatMul", left, right), "alpha")
    if any(node.input[2:]):
        step("Add", product, scaled(node.input[2], "beta"))
    steps[-1].output[0] = node.output[0]
    return steps
