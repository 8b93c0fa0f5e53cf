"""What ONNX Runtime computes from the file's own operators, which a conversion must reproduce."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime
import torch
from torch import Tensor

from rayprobe import RayprobeError
from rayprobe_onnx.external import tensors
from rayprobe_onnx.files import Input

_TOLERANCE = 1e-3  # Of the largest output for that input.
_MOST_VALUES = 1 << 26
_MOST_BYTES_INLINE = 1 << 30  # Half of what protobuf can hold in one message.


class Reference:
    def __init__(
        self, model: onnx.ModelProto, path: Path, given: Input, shape: tuple[int, ...]
    ) -> None:
        """`model` is the part of the file at `path` that its one chosen output depends on."""
        output = model.graph.output[0].name
        self._path = path
        self.batch = given.batch or 1
        self.batch_is_fixed = given.batch is not None
        if self.batch * math.prod(shape) > _MOST_VALUES:
            raise RayprobeError(
                f"{path} takes {self.batch} × {shape} values. The limit is {_MOST_VALUES:,}."
            )
        self.inputs = _inputs((self.batch, *shape), given.dtype)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            with _serialised(model) as source:
                session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
                outputs = [
                    torch.from_numpy(session.run([output], {given.name: x.numpy()})[0])
                    for x in self.inputs.split(self.batch)
                ]
        except Exception as error:
            cause = " ".join(str(error).split())[:400]
            raise RayprobeError(f"ONNX Runtime cannot run {path}: {cause}") from error
        found = tuple(outputs[0].shape)
        axes = sum(size > 1 for size in found) - (self.batch > 1)
        if axes > 1 or (self.batch > 1 and found[:1] != (self.batch,)):
            raise RayprobeError(
                f"{path} returns shape {found} for a batch of {self.batch}, taken to be the first "
                "axis of its input. A classifier returns one row of logits per input."
            )
        self.outputs = torch.cat([each.reshape(self.batch, -1) for each in outputs])

    def require(self, outputs: Tensor, problem: str) -> None:
        """Refuses outputs that differ from ONNX Runtime's.

        `outputs` may cover only the first rows of `inputs`.
        """
        expected = self.outputs[: len(outputs)]
        if outputs.shape != expected.shape:
            raise RayprobeError(f"{self._path} {problem} Its output has another shape.")
        # A logarithm or a root may be undefined on made-up inputs, in both alike.
        alike = (outputs == expected) | (outputs.isnan() & expected.isnan())
        size = expected.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True)
        errors = (outputs - expected).abs().masked_fill(alike, 0)
        if not (errors <= _TOLERANCE * size + 1e-7).all():
            raise RayprobeError(
                f"{self._path} {problem} Its outputs differ from ONNX Runtime's by up to "
                f"{errors.max():.3g}."
            )


@contextmanager
def _serialised(model: onnx.ModelProto) -> Iterator[bytes | Path]:
    if sum(len(tensor.raw_data) for tensor in tensors(model.graph)) <= _MOST_BYTES_INLINE:
        yield model.SerializeToString()
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder) / "model.onnx"
        # Saving takes the weights out of the model that is saved.
        onnx.save(copy.deepcopy(model), file, save_as_external_data=True, convert_attribute=True)
        yield file


def _inputs(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A batch in each of the usual ranges: 0 to 1, normalised, and 0 to 255."""
    generator = torch.Generator().manual_seed(0)
    unit = torch.rand(shape, generator=generator, dtype=dtype)
    return torch.cat([unit, torch.randn(shape, generator=generator, dtype=dtype), 255 * unit])
