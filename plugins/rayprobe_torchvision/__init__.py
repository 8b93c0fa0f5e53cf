"""Any classifier of torchvision, by name."""

from rayprobe import hookimpl


@hookimpl
def rayprobe_models() -> dict[str, str]:
    return {"torchvision": "rayprobe_torchvision.models:load"}
