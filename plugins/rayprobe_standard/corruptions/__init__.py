"""The stock corruptions. Each function takes the shape of one input, and suits its range to that.

Where ImageNet-C has the kind, the five severities are its own, or on small pictures CIFAR-10-C's
(Hendrycks and Dietterich 2019).
"""

from collections.abc import Sequence
from functools import partial

from rayprobe import Corruption
from rayprobe_standard.corruptions import geometry, photometry

Shape = Sequence[int]

_LARGEST_SMALL_SIDE = 64
_SIDES_PER_SHIFT = 40  # So that the five severities are whole pixels, up to an eighth of a side.


def is_small(shape: Shape) -> bool:
    return min(shape[-2:]) <= _LARGEST_SMALL_SIDE


def gaussian_noise(shape: Shape) -> Corruption:
    return Corruption(
        photometry.add_noise,
        unit="σ",
        end=0.5,
        severities=(0.04, 0.06, 0.08, 0.09, 0.1)
        if is_small(shape)
        else (0.08, 0.12, 0.18, 0.26, 0.38),
        wording="noise of σ = {}",
        random=True,
        on_pixels=True,
        line=photometry.noise_line,
    )


def gaussian_blur(shape: Shape) -> Corruption:
    return Corruption(
        photometry.blur,
        unit="px",
        end=3 if is_small(shape) else 8,
        severities=(0.4, 0.6, 0.7, 0.8, 1) if is_small(shape) else (1, 2, 3, 4, 6),
        wording="a blur of σ = {} px",
        on_pixels=True,
    )


def jpeg(shape: Shape) -> Corruption:
    return Corruption(
        photometry.as_jpeg,
        unit="quality",
        start=101,  # The picture itself comes before quality 100.
        end=1,
        severities=(80, 65, 58, 50, 40) if is_small(shape) else (25, 18, 15, 10, 7),
        wording="JPEG quality {}",
        on_pixels=True,
        whole_steps=True,
    )


def brightness(shape: Shape) -> Corruption:
    return Corruption(
        photometry.brighten,
        unit="added to the value",
        end=0.6,
        both_ways=True,
        severities=(0.05, 0.1, 0.15, 0.2, 0.3) if is_small(shape) else (0.1, 0.2, 0.3, 0.4, 0.5),
        wording="a change of {} in brightness",
        on_pixels=True,
        line=photometry.brightness_line,
    )


def contrast(shape: Shape) -> Corruption:
    return Corruption(
        photometry.scale_contrast,
        unit="factor",
        start=1,
        end=0.02,
        severities=(0.75, 0.5, 0.4, 0.3, 0.15) if is_small(shape) else (0.4, 0.3, 0.2, 0.1, 0.05),
        wording="{} of the contrast",
        on_pixels=True,
        line=photometry.contrast_line,
    )


def gamma(shape: Shape) -> Corruption:
    return Corruption(
        photometry.raise_to,
        unit="exponent",
        start=1,
        end=1.8,
        both_ways=True,
        wording="a gamma of {}",
        on_pixels=True,
    )


def rotate(shape: Shape, *, fill: float = 0.0) -> Corruption:
    return Corruption(
        partial(geometry.rotate, fill=fill),
        unit="degrees",
        end=45,
        both_ways=True,
        severities=(5, 10, 20, 30, 45),
        wording="{}° of rotation",
        on_pixels=True,
    )


def shift_x(shape: Shape, *, fill: float = 0.0) -> Corruption:
    return _shift(shape, axis=-1, fill=fill, wording="a sideways shift of {} px")


def shift_y(shape: Shape, *, fill: float = 0.0) -> Corruption:
    return _shift(shape, axis=-2, fill=fill, wording="a vertical shift of {} px")


def _shift(shape: Shape, axis: int, fill: float, wording: str) -> Corruption:
    side = shape[axis] if len(shape) > 1 else 0  # A table is refused when this is applied.
    return Corruption(
        partial(geometry.shift, axis=axis, fill=fill),
        unit="px",
        end=5 * max(1, round(side / _SIDES_PER_SHIFT)),
        both_ways=True,
        wording=wording,
        on_pixels=True,
        corners=1,
    )


def zoom(shape: Shape, *, fill: float = 0.0) -> Corruption:
    return Corruption(
        partial(geometry.zoom, fill=fill),
        unit="factor",
        start=1,
        end=1.5,
        both_ways=True,
        wording="a zoom of {}",
        on_pixels=True,
    )


def occlusion(shape: Shape, *, fill: float = 0.0) -> Corruption:
    return Corruption(
        partial(geometry.occlude, fill=fill),
        unit="of the area",
        end=0.5,
        wording="a patch over {} of the area",
        random=True,
        on_pixels=True,
    )
