"""Reads an ONNX file, and what it declares about its input and output."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
import torch
from google.protobuf.message import DecodeError

from rayprobe import RayprobeError

_DTYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.DOUBLE: torch.float64}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: torch.dtype
    batch: int | None  # None stands for a free size, here and in `shape`.
    shape: tuple[int | None, ...]


def read(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise RayprobeError(f"There is no ONNX file {path}.")
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise RayprobeError(
                f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` in its "
                "repository, or download the file itself."
            )
    try:
        model = onnx.load(path, format="protobuf")
    except DecodeError as error:
        raise RayprobeError(f"{path} is damaged or is not an ONNX file.") from error
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise RayprobeError(
            f"The external data of {path} must lie in its folder, whole. {str(error)[:300]}"
        ) from error
    if not model.graph.node:
        raise RayprobeError(f"{path} is damaged or is not an ONNX file: it has no operators.")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    _require_standard_operators(model.graph, path)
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


def _require_standard_operators(graph: onnx.GraphProto, path: Path) -> None:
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
    if unsupported:
        raise RayprobeError(
            f"{path} uses operators that are not supported: {', '.join(sorted(unsupported)[:10])}."
        )


def only_input(graph: onnx.GraphProto, path: Path) -> Input:
    # Older files list their weights as inputs too.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        names = ", ".join(value.name for value in inputs[:10]) or "none"
        raise RayprobeError(f"A classifier takes one input, but those of {path} are: {names}.")
    tensor = inputs[0].type.tensor_type
    if tensor.elem_type not in _DTYPES:
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        raise RayprobeError(f"{path} takes {kind}, but rays need float32 or float64. Export it so.")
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
