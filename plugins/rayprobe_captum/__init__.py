"""Captum's attributions as directions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rayprobe import hookimpl

if TYPE_CHECKING:
    from rayprobe_captum.wrapper import wrap

__all__ = ["wrap"]


@hookimpl
def rayprobe_directions() -> dict[str, str]:
    classes = {
        "saliency": "Saliency",
        "input_x_gradient": "InputXGradient",
        "integrated_gradients": "IntegratedGradients",
        "deeplift": "DeepLift",
        "gradient_shap": "GradientShap",
        "smoothgrad": "SmoothGrad",
        "guided_backprop": "GuidedBackprop",
        "occlusion": "Occlusion",
        "gradcam": "GradCam",
    }
    return {name: f"{__name__}.directions:{attribute}" for name, attribute in classes.items()}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that listing plugins needs neither torch nor Captum.
    if name == "wrap":
        return import_module(f"{__name__}.wrapper").wrap
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
