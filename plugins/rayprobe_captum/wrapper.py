"""Makes a direction of any Captum attribution object."""

import copy
import inspect
import re
from collections.abc import Callable
from typing import Any

from captum import attr
from torch import Tensor, nn

from rayprobe import Context, Direction, RayprobeError, digest
from rayprobe_captum.activations import complete_deeplift, prepare_deeplift, prepare_guided
from rayprobe_captum.base import AttributionDirection, Kind, require_choice
from rayprobe_captum.explained import Explained, Target, chunk_gradients
from rayprobe_captum.fingerprint import describe
from rayprobe_captum.layers import upsample

_DEEPLIFTS = (attr.DeepLift, attr.NeuronDeepLift, attr.NeuronDeepLiftShap)
_GUIDED = (
    attr.GuidedBackprop,
    attr.Deconvolution,
    attr.GuidedGradCam,
    attr.NeuronGuidedBackprop,
    attr.NeuronDeconvolution,
)
_HOOKS_LAYERS = (attr.LayerAttribution, attr.NeuronAttribution, attr.GuidedGradCam, attr.LRP)


def wrap(
    attribution: Any,
    /,
    *,
    name: str | None = None,
    kind: Kind | None = None,
    target: Target = "margin",
    **options: Any,
) -> Direction:
    """A direction that follows a Captum attribution, such as `Lime(module)`.

    Args:
        attribution: Constructed on the analysed module. It is copied, never changed.
        name: What the run calls the direction. The default is the class's name in snake case.
        kind: Whether the map is like a `"gradient"` or is a `"contribution"`. By default,
            perturbation methods, Grad-CAM and whatever `multiplies_by_inputs` are contributions.
        target: Explains the `"margin"` over the runner-up, or the predicted class's `"logit"`.
        **options: Passed to `attribution.attribute`. `baselines` defaults to the model's; if it has
            several rows, the ray heads for their mean.
    """
    if not isinstance(attribution, attr.Attribution):
        raise RayprobeError(
            f"rayprobe_captum.wrap takes an attribution object such as Lime(module), not "
            f"{attribution!r}."
        )
    return _Wrapped(attribution, name, kind, target, options)


class _Wrapped(AttributionDirection):
    def __init__(
        self,
        attribution: Any,
        name: str | None,
        kind: Kind | None,
        target: Target,
        options: dict[str, Any],
    ) -> None:
        self._attribution = attribution
        self._options = options
        self._core = attribution
        self._parameters = _parameters(attribution)
        if isinstance(attribution, attr.NoiseTunnel):
            self._core = attribution.attribution_method
            del self._parameters["kwargs"]
            self._parameters |= _parameters(self._core)
        self.name = name or _snake_case(attribution, self._core)
        self.target = target
        self.random = bool({"n_samples", "nt_samples"} & self._parameters.keys())
        with self.refusing():
            self.kind = kind or self._infer_kind()
            require_choice("kind", self.kind, Kind)
            require_choice("target", target, Target)
            self._validate()
        forward = attribution.forward_func
        modules = forward.named_modules() if isinstance(forward, nn.Module) else ()
        layers = {id(part): label for label, part in modules if label}
        settings = {"name": self.name, "kind": self.kind, "target": target, **options}
        state = digest(describe(attribution, layers))[:12]
        self._text = f"wrap(<{type(attribution).__name__} {state}>, {describe(settings, layers)})"

    def __repr__(self) -> str:
        return self._text

    def _infer_kind(self) -> Kind:
        if self._options.get("abs") or self._options.get("nt_type", "smoothgrad") != "smoothgrad":
            raise RayprobeError("Its map has no sign. Give `kind` to follow it all the same.")
        removes = isinstance(self._core, attr.PerturbationAttribution | attr.LayerGradCam)
        return "contribution" if removes or self._core.multiplies_by_inputs else "gradient"

    def _validate(self) -> None:
        if isinstance(self._core, attr.FeaturePermutation):
            raise RayprobeError(
                "It shuffles features between inputs, so a ray would depend on its batch. "
                "Use FeatureAblation."
            )
        known = {name for name, p in self._parameters.items() if p.kind is not p.VAR_KEYWORD}
        if len(known) == len(self._parameters):
            for option in sorted(self._options.keys() - known):
                raise RayprobeError(f"It has no option {option!r}: {', '.join(sorted(known))}.")
        for option in sorted(known - self._options.keys() - {"baselines", "target"}):
            if self._parameters[option].default is inspect.Parameter.empty:
                raise RayprobeError(f"It needs the option {option!r}.")
        if not isinstance(self._options.get("baselines", 0), Tensor | int | float):
            raise RayprobeError("Option 'baselines' must be a number or a tensor.")
        if "additional_forward_args" in self._options:
            raise RayprobeError("A classifier takes one input, so no additional_forward_args.")

    def network(self, context: Context) -> Callable[[Tensor], Tensor]:
        forward = self._attribution.forward_func
        module = context.model.module
        return context.module if forward in (module, module.forward) else forward

    def reference(self, x: Tensor, context: Context) -> Tensor | float:
        given = self._options.get("baselines")
        if isinstance(given, Tensor) and given.ndim == x.ndim:
            return given.to(x).mean(0)
        if given is not None:
            return given
        # These take no baseline: their contributions are measured from zero.
        from_zero = isinstance(self._core, attr.InputXGradient | attr.LRP)
        is_layer = isinstance(self._core, attr.LayerAttribution)
        return 0.0 if from_zero and not is_layer else context.model.baseline

    def prepare(self, explained: Explained, x: Tensor) -> None:
        explained.may_split = not isinstance(self._core, _HOOKS_LAYERS)
        if isinstance(self._core, _DEEPLIFTS):
            prepare_deeplift(explained, x)
        elif isinstance(self._core, _GUIDED):
            prepare_guided(explained, x)

    def explain(self, explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
        if isinstance(self._core, _DEEPLIFTS):
            complete_deeplift(explained, x, baseline)
        method = _rebound(self._attribution, self._attribution.forward_func, explained)
        found = method.attribute(x, **self._arguments(x, baseline, explained.context.batch_size))
        if not isinstance(self._core, attr.LayerAttribution) or not isinstance(found, Tensor):
            return found
        if self.kind == "gradient" and found.shape != x.shape:
            raise RayprobeError(
                "A gradient at a layer is no direction for the input. Give kind='contribution' to "
                "upsample it as one."
            )
        return found if found.shape == x.shape else upsample(found, x, "linear")

    def _arguments(self, x: Tensor, baseline: Tensor, limit: int) -> dict[str, Any]:
        needs_several = isinstance(self._core, attr.DeepLiftShap | attr.NeuronDeepLiftShap)
        defaults = {
            "target": 0,
            "baselines": baseline.repeat_interleave(2, 0) if needs_several else baseline,
            "abs": False,
            "internal_batch_size": limit,
            "perturbations_per_eval": limit,
            # Any other size would tie the noise to the batch size.
            "nt_samples_batch_size": 1,
        }
        arguments = {key: value for key, value in defaults.items() if key in self._parameters}
        for key, value in self._options.items():
            is_batch = isinstance(value, Tensor) and value.ndim == x.ndim
            if key != "baselines":
                arguments[key] = value.to(x.device) if isinstance(value, Tensor) else value
            elif is_batch and len(value) > 1:
                arguments[key] = value.to(x, copy=True)
        return arguments


def _parameters(attribution: Any) -> dict[str, inspect.Parameter]:
    """The parameters of the attribution's `attribute` method, after its inputs."""
    return dict(list(inspect.signature(attribution.attribute).parameters.items())[1:])


def _snake_case(attribution: Any, core: Any) -> str:
    words = type(attribution).__name__
    if core is not attribution:
        words += type(core).__name__
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", words).lower()


def _rebound(attribution: Any, forward: object, explained: Explained) -> Any:
    """A copy of `attribution`, and of those inside it, that calls `explained` for `forward`."""
    twin = copy.copy(attribution)
    for name, value in vars(attribution).items():
        if value is forward:
            setattr(twin, name, explained)
        elif isinstance(value, attr.Attribution):
            setattr(twin, name, _rebound(value, forward, explained))
        elif isinstance(value, list):
            setattr(twin, name, list(value))
        elif name == "interpretable_model":  # Lime fits it in place.
            setattr(twin, name, copy.deepcopy(value))
    if isinstance(twin, attr.GradientShap):
        chunk_gradients(twin, explained.context.batch_size)
    return twin
