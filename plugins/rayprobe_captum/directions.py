"""The attributions that `--direction` names."""

import math
from dataclasses import dataclass
from typing import Literal

from captum import attr
from torch import Tensor

from rayprobe import Context, RayprobeError
from rayprobe_captum.activations import complete_deeplift, prepare_deeplift, prepare_guided
from rayprobe_captum.base import AttributionDirection, require_at_least, require_choice
from rayprobe_captum.explained import Explained, Target, chunk_gradients
from rayprobe_captum.layers import Interpolation, route_layer, upsample
from rayprobe_captum.windows import Extent, layout, require_extent

Quadrature = Literal[
    "gausslegendre", "riemann_left", "riemann_right", "riemann_middle", "riemann_trapezoid"
]


@dataclass(kw_only=True)
class _Named(AttributionDirection):
    target: Target = "margin"

    def __post_init__(self) -> None:
        with self.refusing():
            require_choice("target", self.target, Target)
            self.validate()

    def validate(self) -> None:
        """Checks the options that the subclass adds."""


@dataclass(kw_only=True)
class _Contribution(_Named):
    kind = "contribution"
    baseline: float | None = None

    def validate(self) -> None:
        if self.baseline is not None and not math.isfinite(self.baseline):
            raise RayprobeError(f"Option 'baseline' must be finite, not {self.baseline}.")

    def reference(self, x: Tensor, context: Context) -> Tensor | float:
        return context.model.baseline if self.baseline is None else self.baseline


class Saliency(_Named):
    """The signed gradient. For the margin, this is M-FGM."""

    name = "saliency"
    kind = "gradient"

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        return attr.Saliency(explained).attribute(x, target=0, abs=False)


@dataclass(kw_only=True)
class SmoothGrad(_Named):
    """The signed gradient, averaged over noisy copies of the input."""

    name = "smoothgrad"
    kind = "gradient"
    random = True
    samples: int = 32
    noise: float = 0.15

    def validate(self) -> None:
        require_at_least("samples", self.samples, 1)
        require_at_least("noise", self.noise, 0)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        saliency = chunk_gradients(attr.Saliency(explained), explained.context.batch_size)
        return attr.NoiseTunnel(saliency).attribute(
            x, nt_samples=self.samples, stdevs=float(self.noise), target=0, abs=False
        )


class GuidedBackprop(_Named):
    """The gradient, with its negative part dropped at every ReLU."""

    name = "guided_backprop"
    kind = "gradient"

    def prepare(self, explained: Explained, x: Tensor) -> None:
        prepare_guided(explained, x)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        return attr.GuidedBackprop(explained).attribute(x, target=0)


class InputXGradient(_Contribution):
    """The gradient times the input's difference from the baseline."""

    name = "input_x_gradient"

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        # Captum measures from zero, so it is given the difference. Adding the baseline back would
        # round, and could move the input off a max-pool tie.
        def at_x(difference: Tensor) -> Tensor:
            return explained(x + (difference - difference.detach()))

        return attr.InputXGradient(at_x).attribute(x - baseline, target=0)


@dataclass(kw_only=True)
class IntegratedGradients(_Contribution):
    """The gradient, integrated along the line from the baseline to the input."""

    name = "integrated_gradients"
    steps: int = 50
    method: Quadrature = "gausslegendre"

    def validate(self) -> None:
        super().validate()
        require_at_least("steps", self.steps, 2)
        require_choice("method", self.method, Quadrature)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        return attr.IntegratedGradients(explained).attribute(
            x,
            baseline,
            target=0,
            n_steps=self.steps,
            method=self.method,
            internal_batch_size=explained.context.batch_size,
        )


class DeepLift(_Contribution):
    """DeepLift with the rescale rule, checked for completeness on every input."""

    name = "deeplift"

    def prepare(self, explained: Explained, x: Tensor) -> None:
        prepare_deeplift(explained, x)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        return complete_deeplift(explained, x, baseline)


@dataclass(kw_only=True)
class GradientShap(_Contribution):
    """Input times gradient, averaged over random points between the baseline and the input."""

    name = "gradient_shap"
    random = True
    samples: int = 32
    noise: float = 0.0

    def validate(self) -> None:
        super().validate()
        require_at_least("samples", self.samples, 1)
        require_at_least("noise", self.noise, 0)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        shap = chunk_gradients(attr.GradientShap(explained), explained.context.batch_size)
        return shap.attribute(
            x, baseline, n_samples=self.samples, stdevs=float(self.noise), target=0
        )


@dataclass(kw_only=True)
class Occlusion(_Contribution):
    """What is lost when a sliding window is set to the baseline."""

    name = "occlusion"
    window: Extent = None
    stride: Extent = None

    def validate(self) -> None:
        super().validate()
        require_extent("window", self.window)
        require_extent("stride", self.stride)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        window, stride = layout(tuple(x.shape[1:]), self.window, self.stride)
        return attr.Occlusion(explained).attribute(
            x,
            window,
            stride,
            baseline,
            target=0,
            perturbations_per_eval=explained.context.batch_size,
        )


@dataclass(kw_only=True)
class GradCam(_Contribution):
    """A layer's channels, weighted by their mean gradients and upsampled to the input."""

    name = "gradcam"
    layer: str | float | None = None  # In a Sequential, names such as 3 and 3.1 parse as numbers.
    relu: bool = False
    interpolation: Interpolation = "linear"

    def validate(self) -> None:
        super().validate()
        require_choice("interpolation", self.interpolation, Interpolation)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        coarse = attr.LayerGradCam(explained, explained.get_submodule("window")).attribute(
            x.requires_grad_(), target=0, relu_attributions=self.relu
        )
        return upsample(coarse, x, self.interpolation)

    def prepare(self, explained: Explained, x: Tensor) -> None:
        wanted = None if self.layer is None else str(self.layer)
        explained.add_module("window", route_layer(explained, x, wanted))
