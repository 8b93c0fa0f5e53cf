"""The converted network."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx2pytorch import ConvertModel
from torch import Tensor, nn

from rayprobe import RayprobeError


class _Gather(nn.Module):
    """ONNX's Gather operator. It replaces the converter's, which reads a negative axis as 0."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, values: Tensor, indices: Tensor) -> Tensor:
        whole: Any = slice(None)
        return values[(whole,) * (self.axis % values.ndim) + (indices.long(),)]


class _Range(nn.Module):
    """ONNX's Range operator. The converter's makes its result on the CPU, wherever it runs."""

    def forward(self, start: Any, limit: Any, delta: Any) -> Tensor:
        return torch.arange(start, limit, delta, device=limit.device)


class OnnxNetwork(ConvertModel):  # type: ignore[misc]
    """Takes inputs as the user has them, and returns a row of logits for each.

    A subclass, because a wrapping module would put a prefix on every tap's name.
    """

    def __init__(self, model: onnx.ModelProto, shape: tuple[int, ...]) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Model imports domains")  # No operator uses them.
            super().__init__(model)
        self.file_shape = shape
        self.moves_channels = False
        self.negates = False
        self.column: int | None = None  # The one output that is returned, if it is only one.
        # The layers have their own copies of the weights by now.
        self.onnx_model = onnx.ModelProto(graph=onnx.GraphProto(node=model.graph.node))
        for node in self.nodes:
            if node.op_type == "Gather":
                self.replace(node, _Gather(node.attribute[0].i if node.attribute else 0))
            if node.op_type == "Range":
                self.replace(node, _Range())
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1) if self.moves_channels else x
        logits = self.as_in_file(x.reshape(len(x), *self.file_shape)).reshape(len(x), -1)
        if self.column is not None:
            logits = logits[:, self.column, None]
        return -logits if self.negates else logits

    def as_in_file(self, x: Tensor) -> Tensor:
        with warnings.catch_warnings():
            # The converter slices with lists, which torch warns of on every pass.
            warnings.filterwarnings("ignore", "Using a non-tuple sequence")
            return super().forward(x)

    def output_shapes(self, example: Tensor) -> dict[str, tuple[int, ...]]:
        shapes = {}

        def record(name: str, _layer: nn.Module, _inputs: object, output: object) -> None:
            first = output[0] if isinstance(output, tuple | list) and output else output
            shapes[name] = tuple(getattr(first, "shape", ()))

        with ExitStack() as hooks, torch.no_grad():
            for name, layer in self.named_children():
                hooks.enter_context(layer.register_forward_hook(partial(record, name)))
            self.as_in_file(example)
        return shapes

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return list(self.onnx_model.graph.node)

    @property
    def last_node(self) -> onnx.NodeProto:
        """The last one that does anything."""
        working = [node for node in self.nodes if node.op_type != "Identity"]
        return (working or self.nodes)[-1]

    def layer_name(self, node: onnx.NodeProto) -> str:
        return self.mapping[node.output[0]]

    def replace(self, node: onnx.NodeProto, layer: nn.Module) -> None:
        setattr(self, self.layer_name(node), layer)


@contextmanager
def naming_the_operator(path: Path, problem: str, remedy: str = "") -> Iterator[None]:
    """Turns an error inside into a `RayprobeError` that names the operator at fault.

    The converter's errors do not say where they arose, but its frames do.
    """
    try:
        yield
    except RayprobeError:
        raise
    except Exception as error:
        seen = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
        nodes = [node for node in seen if isinstance(node, onnx.NodeProto)]
        place = f" at the operator {nodes[-1].op_type} ({nodes[-1].output[0]})" if nodes else ""
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise RayprobeError(
            f"{path} {problem}{place}: {cause.rstrip('.')}. {remedy}".strip()
        ) from error
