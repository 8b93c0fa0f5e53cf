"""Any classifier of timm, by name."""

from rayprobe import hookimpl


@hookimpl
def rayprobe_models() -> dict[str, str]:
    return {"timm": "rayprobe_timm.models:load"}
