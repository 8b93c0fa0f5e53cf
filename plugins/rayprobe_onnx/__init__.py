"""A classifier in an ONNX file, converted to PyTorch."""

from rayprobe import hookimpl


@hookimpl
def rayprobe_models() -> dict[str, str]:
    return {"onnx": "rayprobe_onnx.models:load"}
