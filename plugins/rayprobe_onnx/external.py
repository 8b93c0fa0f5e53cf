"""Reads the weights that an ONNX file keeps in other files.

onnx's own reader refuses every link, and the Hub's cache holds each file as one.
"""

from collections.abc import Iterator
from pathlib import Path

import onnx

from rayprobe import RayprobeError
from rayprobe_onnx.files import graphs


def load_external_data(graph: onnx.GraphProto, path: Path) -> None:
    for tensor in tensors(graph):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            file = _located(entries.get("location", ""), path)
            tensor.raw_data = _bytes(file, int(entries.get("offset", 0)), entries.get("length"))
        except (OSError, ValueError) as error:
            raise RayprobeError(
                f"The external data of {path} must lie in its folder, whole. {str(error)[:300]}"
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for part in graphs(graph):
        yield from part.initializer
        for node in part.node:
            for attribute in node.attribute:
                yield from attribute.tensors
                if attribute.HasField("t"):
                    yield attribute.t


def _located(location: str, path: Path) -> Path:
    """A link may lead only to where the model itself lies, so that no other file can be read."""
    homes = [path.parent.resolve(), path.resolve().parent]
    for home in homes:
        file = (home / location).resolve()
        if not file.is_file():
            continue
        if not any(map(file.is_relative_to, homes)):
            raise ValueError(f"{location} leads to {file}. If that is meant, copy the file here.")
        return file
    raise ValueError(f"{location} is not there. It is a download of its own.")


def _bytes(file: Path, offset: int, stated_length: str | None) -> bytes:
    size = file.stat().st_size
    length = size - offset if stated_length is None else int(stated_length)
    if offset < 0 or length < 0 or offset + length > size:
        raise ValueError(f"{file.name} is cut short. Download or save it again.")
    with file.open("rb") as content:
        content.seek(offset)
        return content.read(length)
