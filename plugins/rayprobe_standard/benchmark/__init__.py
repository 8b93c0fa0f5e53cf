"""The 15 kinds of ImageNet-C and CIFAR-10-C (Hendrycks and Dietterich 2019), generated anew.

The published pictures were also truncated to bytes, and ImageNet-C's saved as JPEG. These are not.
"""

from collections.abc import Callable
from dataclasses import replace

from rayprobe import Corruption
from rayprobe_standard import corruptions as stock
from rayprobe_standard.benchmark.blur import defocus_blur, glass_blur, motion_blur, zoom_blur
from rayprobe_standard.benchmark.digital import elastic_transform, pixelate
from rayprobe_standard.benchmark.noise import impulse_noise, shot_noise
from rayprobe_standard.benchmark.weather import fog, frost, snow
from rayprobe_standard.corruptions import Shape

# In the benchmark's order.
_KINDS: dict[str, Callable[[Shape], Corruption]] = {
    "gaussian_noise": stock.gaussian_noise,
    "shot_noise": shot_noise,
    "impulse_noise": impulse_noise,
    "defocus_blur": defocus_blur,
    "glass_blur": glass_blur,
    "motion_blur": motion_blur,
    "zoom_blur": zoom_blur,
    "snow": snow,
    "frost": frost,
    "fog": fog,
    "brightness": stock.brightness,
    "contrast": stock.contrast,
    "elastic_transform": elastic_transform,
    "pixelate": pixelate,
    "jpeg_compression": stock.jpeg,
}


def imagenet_c(shape: Shape) -> list[Corruption]:
    return _kinds_of("imagenet-c", own_shape=(3, 224, 224))


def cifar_10_c(shape: Shape) -> list[Corruption]:
    return _kinds_of("cifar-10-c", own_shape=(3, 32, 32))


def _kinds_of(benchmark: str, own_shape: Shape) -> list[Corruption]:
    """The shape of the benchmark's own pictures selects its constants, whatever the model takes."""
    kinds = []
    for name, make in _KINDS.items():
        kind = make(own_shape)
        end = kind.strengths[-1]
        kinds.append(replace(kind, name=name, end=end, both_ways=False, benchmark=benchmark))
    return kinds
