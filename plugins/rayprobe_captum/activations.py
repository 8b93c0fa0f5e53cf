"""DeepLift and guided backpropagation hook activation modules. This checks that they can."""

from collections import Counter
from typing import Any

import torch
from captum import attr
from captum.attr._core.deep_lift import SUPPORTED_NON_LINEAR
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayprobe import RayprobeError
from rayprobe_captum.explained import Explained

_RECTIFIERS = {"relu", "relu6", "threshold", "_threshold"}
_CLAMPS = {"clamp": "min", "clip": "min", "clamp_min": "min", "hardtanh": "min_val"}
_POOL_AXES: dict[type, int] = {nn.MaxPool1d: 1, nn.MaxPool2d: 2, nn.MaxPool3d: 3}
# Of the map's absolute sum and the two outputs' sizes, which is what rounding error grows with.
_COMPLETENESS_TOLERANCE = 1e-4


def prepare_guided(explained: Explained, x: Tensor) -> None:
    if any(isinstance(part, torch.jit.ScriptModule) for part in explained.modules()):
        raise RayprobeError("Captum cannot hook the ReLUs of TorchScript. Use the eager model.")
    relus = [part for part in explained.modules() if isinstance(part, nn.ReLU)]
    if not _audit(explained, x, relus, "use saliency"):
        raise RayprobeError("The model runs no nn.ReLU, so this would be plain saliency.")


def prepare_deeplift(explained: Explained, x: Tensor) -> None:
    explained.may_split = False
    parts = [part for part in explained.modules() if type(part) in SUPPORTED_NON_LINEAR]
    for part in parts:
        if type(part) in _POOL_AXES:
            _separate_windows(part, _POOL_AXES[type(part)])
    for part, calls in _audit(explained, x, parts, "use integrated_gradients").items():
        if calls > 1:
            names = {each: name for name, each in explained.context.model.module.named_modules()}
            raise RayprobeError(
                f"The {type(part).__name__} {names.get(part, '')!r} is shared: it runs {calls} "
                "times in one pass, and Captum keeps one reference per module. Give each call its "
                "own module, or use integrated_gradients."
            )


def complete_deeplift(explained: Explained, x: Tensor, baseline: Tensor) -> Tensor:
    """DeepLift's map, provided that it adds up to the output's change from the baseline."""
    contributions = attr.DeepLift(explained).attribute(x, baseline, target=0).detach()
    with torch.no_grad():
        at_input, at_baseline = explained(torch.cat([x, baseline])).flatten().tolist()
    total = float(contributions.sum())
    logit_size = float(explained.context.logits[explained.row].abs().max())
    scale = float(contributions.abs().sum()) + abs(at_baseline) + logit_size
    if abs(total - (at_input - at_baseline)) > _COMPLETENESS_TOLERANCE * scale:
        raise RayprobeError(
            f"DeepLift is not complete on this model: its contributions add up to {total:.5g}, but "
            f"the {explained.target} differs from the baseline's by {at_input - at_baseline:.5g}. "
            "Captum has no rule for some nonlinear operation here, such as GELU, attention or a "
            "functional pooling. Use integrated_gradients."
        )
    return contributions


class _StrayRectifiers(TorchFunctionMode):
    """Records rectifiers that act on the input outside the modules that Captum hooks."""

    def __init__(self) -> None:
        super().__init__()
        self.inside_hooked = False
        self.found: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        name = getattr(func, "__name__", "").rstrip("_")
        rectifies = name in _RECTIFIERS
        if name in _CLAMPS:
            floor = args[1] if len(args) > 1 else kwargs.get(_CLAMPS[name])
            rectifies = isinstance(floor, int | float) and floor == 0
        if rectifies and not self.inside_hooked and output.requires_grad:
            self.found.append(name)
        return output


def _audit(explained: Explained, x: Tensor, hooked: list[Any], advice: str) -> Counter[nn.Module]:
    """Gives each hooked module a private input, and counts its calls in one pass."""
    calls: Counter[nn.Module] = Counter()
    strays = _StrayRectifiers()

    def enter(part: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        calls[part] += 1
        strays.inside_hooked = True
        # Captum rewrites the gradient of the input tensor, which a skip connection may also use.
        return tuple(tensor.clone() for tensor in inputs)

    before = explained(x)
    for part in hooked:
        part.register_forward_pre_hook(enter)
        part.register_forward_hook(lambda *_: setattr(strays, "inside_hooked", False))
    with torch.enable_grad(), strays:
        after = explained(x.detach().clone().requires_grad_())
    if strays.found:
        raise RayprobeError(
            f"Captum would miss {len(strays.found)} of the model's ReLUs "
            f"({', '.join(sorted(set(strays.found)))}): it hooks nn.ReLU modules, not functional "
            f"calls or ReLU6. Make each an nn.ReLU, or {advice}."
        )
    if (after - before).abs() > 1e-4 * explained.context.logits[0].abs().max():
        raise RayprobeError(
            "The model relies on an activation changing its input in place, which Captum's hooks "
            f"prevent. Use the value that the activation returns, or {advice}."
        )
    return calls.copy()


def _separate_windows(pool: Any, axes: int) -> None:
    """Lays overlapping windows side by side, which leaves the pooling's output as it is.

    Where one value wins several windows, Captum's rule keeps only one window's contribution.
    """
    kernels, strides, paddings, dilations = (
        (value,) * axes if isinstance(value, int) else tuple(value)
        for value in (pool.kernel_size, pool.stride, pool.padding, pool.dilation)
    )
    if kernels == strides or set(dilations) != {1}:
        return

    def spread(_pool: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        for axis, kernel, stride, pad in zip(
            range(-axes, 0), kernels, strides, paddings, strict=True
        ):
            size = x.shape[axis]
            line = torch.zeros(1, size)
            count = nn.functional.max_pool1d(line, kernel, stride, pad, 1, pool.ceil_mode).shape[1]
            windows = torch.arange(count)[:, None] * stride - pad + torch.arange(kernel)
            # Repeating the edge in place of padding does not change a maximum.
            x = x.index_select(axis, windows.clamp(0, size - 1).flatten().to(x.device))
        return x

    pool.stride = pool.kernel_size
    pool.padding = 0
    pool.register_forward_pre_hook(spread)
