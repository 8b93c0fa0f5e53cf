"""Straight paths that have an end: to a corrupted picture, or to another input."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rayprobe import Context, RayprobeError


def _planes(x: Tensor, name: str) -> Tensor:
    if x.ndim not in (3, 4) or min(x.shape[-2:]) < 2:
        raise RayprobeError(
            f"The direction {name!r} needs pictures, not inputs of shape {tuple(x.shape[1:])}."
        )
    return x.reshape(-1, 1, *x.shape[-2:])


def _bounds(x: Tensor, context: Context) -> list[Tensor]:
    return [torch.as_tensor(bound).to(x.dtype).to(x.device) for bound in context.model.bounds]


@dataclass
class Blur:
    """To the picture under a Gaussian blur.

    `sigma` is in pixels; by default a 16th of the shorter side.
    """

    sigma: float | None = None
    path = True

    def __post_init__(self) -> None:
        if self.sigma is not None and not 0 < self.sigma <= 1000:
            raise RayprobeError(
                f"The blur's sigma must be above 0 and at most 1,000, not {self.sigma}."
            )

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        planes = _planes(x, "blur")
        sigma = self.sigma or min(x.shape[-2:]) / 16
        reach = math.ceil(3 * sigma)
        kernel = (-((torch.arange(-reach, reach + 1) / sigma) ** 2) / 2).softmax(0).to(x)
        padded = functional.pad(planes, [reach] * 4, mode="replicate")
        blurred = functional.conv2d(
            functional.conv2d(padded, kernel.view(1, 1, -1, 1)), kernel.view(1, 1, 1, -1)
        )
        return blurred.reshape(x.shape) - x


@dataclass
class Brightness:
    """To the picture with a `shift`, as a share of the model's range, added and clipped to it."""

    shift: float = 0.5
    path = True

    def __post_init__(self) -> None:
        if not 0 < abs(self.shift) <= 1:
            raise RayprobeError(
                f"The shift in brightness must be from -1 to 1, and not 0; it is {self.shift}."
            )

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        _planes(x, "brightness")
        low, high = _bounds(x, context)
        if not (high - low).isfinite().all():
            raise RayprobeError("The direction 'brightness' needs a model with finite bounds.")
        return (x + self.shift * (high - low)).clamp(low.minimum(x), high.maximum(x)) - x


@dataclass
class Contrast:
    """To the picture with its contrast times `factor`, about each channel's mean, and clipped."""

    factor: float = 0.1
    path = True

    def __post_init__(self) -> None:
        if not 0 <= self.factor < math.inf or self.factor == 1:
            raise RayprobeError(
                f"The factor on contrast must be at least 0, and not 1; it is {self.factor}."
            )

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        _planes(x, "contrast")
        low, high = _bounds(x, context)
        mean = x.mean((-2, -1), keepdim=True)
        return (mean + self.factor * (x - mean)).clamp(low.minimum(x), high.maximum(x)) - x


@dataclass
class Toward:
    """To the input `sample`, or else the nearest of class `label`, of the target, or of
    any other."""

    sample: int | None = None
    label: int | None = None
    path = True

    def __post_init__(self) -> None:
        if self.sample is not None and self.label is not None:
            raise RayprobeError("The direction 'toward' takes a sample or a label, not both.")
        self.references = True if self.sample is None else [self.sample]

    def __call__(self, x: Tensor, context: Context) -> Tensor:
        if (references := context.references) is None:
            raise RayprobeError("The direction 'toward' needs other inputs to go toward.")
        classes = references.classes.to(x.device)
        if self.sample is not None:
            usable = torch.tensor(
                [[one == self.sample for one in references.samples]], device=x.device
            ).expand(len(x), -1)
        elif self.label is not None:
            column = self.label
            if references.kept is not None:
                column = {own: k for k, own in enumerate(references.kept)}.get(self.label, -1)
            if not (classes == column).any():
                raise RayprobeError(
                    f"The model puts none of the inputs that were drawn in class {self.label}."
                )
            usable = (classes == column) & (context.prediction != column)[:, None]
        else:
            usable = (
                classes != context.prediction[:, None]
                if context.threat.target is None
                else classes == context.rival[:, None]
            )
        others = references.inputs.to(x.dtype).to(x.device)
        paths = []
        for start, allowed in zip(x, usable, strict=True):
            ways = others[allowed] - start
            paths.append(
                ways[context.threat.distance(ways).argmin()] if len(ways) else start * torch.nan
            )
        return torch.stack(paths)
