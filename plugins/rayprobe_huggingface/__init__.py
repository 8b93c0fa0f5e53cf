"""Any image classifier or encoder of transformers, by its name on the Hub or its folder."""

from rayprobe import hookimpl


@hookimpl
def rayprobe_models() -> dict[str, str]:
    return {"huggingface": "rayprobe_huggingface.models:load"}


@hookimpl
def rayprobe_taps() -> dict[str, str]:
    return {"tokens": "rayprobe_huggingface.tokens:tokens"}
