"""Reads an ONNX file, and what it declares about its input and output."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
import torch
from google.protobuf.message import DecodeError

from rayprobe import RayprobeError

_DTYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.DOUBLE: torch.float64}
_IF_TOKEN_IDS = (
    " If it takes token ids, export the layers after its embedding, and give embeddings as data."
)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: torch.dtype
    batch: int | None  # None stands for a free size, here and in `shape`.
    shape: tuple[int | None, ...]


def read(path: Path) -> onnx.ModelProto:
    """The model, without the weights that lie in other files."""
    if not path.is_file():
        raise RayprobeError(f"There is no ONNX file {path}.")
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise RayprobeError(
                f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` in its "
                "repository, or download the file itself."
            )
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise RayprobeError(f"{path} is damaged or is not an ONNX file.") from error
    if not model.graph.node:
        raise RayprobeError(f"{path} is damaged or is not an ONNX file: it has no operators.")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    return model


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """This graph and those inside its operators."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in attribute.graphs:
                yield from graphs(inner)
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def require_supported(graph: onnx.GraphProto, also: Collection[str], path: Path) -> None:
    """`also` names the operators from outside the standard domain that are allowed."""
    # The converter would call whichever function of torch has an unknown operator's name.
    # A Loop is standard, but may run for ever.
    unsupported = {
        f"{node.domain}.{node.op_type}".lstrip(".")
        for part in graphs(graph)
        for node in part.node
        if node.domain not in ("", "ai.onnx")
        or not onnx.defs.has(node.op_type)
        or node.op_type == "Loop"
    }
    names = sorted(unsupported - set(also))
    if not names:
        return
    message = f"{path} uses operators that are not supported: {', '.join(names[:10])}."
    if any("TreeEnsemble" in name for name in names):
        message += " Trees have no gradient, so only networks and linear models can be analysed."
    raise RayprobeError(message)


def only_input(graph: onnx.GraphProto, path: Path) -> Input:
    # Older files list their weights as inputs too.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs[:10]) or "none"
        remedy = _IF_TOKEN_IDS if any(value.name == "input_ids" for value in inputs) else ""
        raise RayprobeError(
            f"A classifier takes one input, but those of {path} are: {names}.{remedy}"
        )
    tensor = inputs[0].type.tensor_type
    if tensor.elem_type not in _DTYPES:
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        remedy = _IF_TOKEN_IDS if kind in ("int32", "int64") else ""
        raise RayprobeError(
            f"{path} takes {kind}, but rays need float32 or float64. Export it so.{remedy}"
        )
    sizes = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]
    if len(sizes) < 2:
        raise RayprobeError(f"The input of {path} has no batch axis. Export it with one, first.")
    return Input(inputs[0].name, _DTYPES[tensor.elem_type], sizes[0], tuple(sizes[1:]))


def choose_output(graph: onnx.GraphProto, wanted: str | None, path: Path) -> str:
    names = [value.name for value in graph.output]
    floats = [value.name for value in graph.output if value.type.tensor_type.elem_type in _DTYPES]
    if wanted is None and len(floats) == 1:
        return floats[0]
    if (wanted or "logits") in floats:
        return wanted or "logits"
    raise RayprobeError(
        f"Name the floating-point output of {path} that holds the logits, as in "
        f"--plugin onnx:output=NAME. Its outputs are: {', '.join(names[:10]) or 'none'}."
    )
