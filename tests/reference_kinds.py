"""ImageNet-C's kinds in SciPy and Pillow.

Each takes one array with channels last. Random ones get the picture's own draws.
"""

import io
import math
from functools import partial

import numpy as np
import torch
from PIL import Image
from scipy import ndimage, stats


def uniform(generator, *shape):
    return torch.rand(shape, generator=generator).double().numpy()


def defocused(x, _, radius, sigma):
    grid = np.arange(-max(8, radius), max(8, radius) + 1)
    disc = np.hypot(*np.meshgrid(grid, grid)) <= radius
    window = np.exp(-0.5 * (np.arange(-1, 2) / sigma) ** 2)
    if radius > 8:
        window = np.exp(-0.5 * (np.arange(-2, 3) / sigma) ** 2)
    window = np.outer(window, window) / window.sum() ** 2
    kernel = ndimage.correlate(disc / disc.sum(), window, mode="mirror")
    return ndimage.correlate(x, kernel[:, :, None], mode="mirror")


def zoomed(x, factor):
    def middle(x, sizes):
        top, left = (x.shape[:2] - sizes) // 2
        return x[top : top + sizes[0], left : left + sizes[1]]

    sizes = np.array(x.shape[:2])
    crop = middle(x, np.ceil(sizes / factor).astype(int))
    layers = [ndimage.zoom(one, factor, order=1, mode="nearest") for one in crop.transpose(2, 0, 1)]
    return middle(np.dstack(layers), sizes)


def zoom_blurred(x, _, stop, step=0.01):
    return np.mean([x, *(zoomed(x, factor) for factor in np.arange(1, stop, step))], 0)


def as_picture(x):
    return Image.fromarray(np.uint8(np.round(255 * x)))


def pixelated(x, _, scale):
    picture = as_picture(x)
    small = picture.resize([int(side * scale) for side in picture.size], Image.Resampling.BOX)
    return np.asarray(small.resize(picture.size, Image.Resampling.BOX)) / 255


def compressed(x, _, quality):
    as_picture(x).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255


def brightened(x, _, added):
    value = x.max(2, keepdims=True)
    return x / value * np.minimum(value + added, 1)


def flattened(x, _, factor):
    return factor * x + (1 - factor) * x.mean((0, 1))


def behind_glass(x, generator, sigma, shift, passes):
    blur = partial(ndimage.gaussian_filter, sigma=(sigma, sigma, 0), mode="nearest")
    x = blur(x)
    for _ in range(passes):
        down, right = (2 * shift * uniform(generator, 2, *x.shape[:2])).astype(int) - shift
        for row in range(x.shape[0] - shift, shift, -1):
            for column in range(x.shape[1] - shift, shift, -1):
                x[row, column] = x[row + down[row, column], column + right[row, column]]
    return blur(x)


def streaked(x, generator, radius, sigma, middle=0):
    angle = math.radians(middle - 45 + 90 * uniform(generator))
    steps = np.arange(2 * radius + 1)
    shifts = np.outer(steps, [-math.sin(angle), -math.cos(angle), 0]).round()
    copies = [ndimage.shift(x, shift, order=0, mode="nearest") for shift in shifts]
    return np.average(copies, 0, weights=stats.norm.pdf(steps, scale=sigma))


def snowed(x, generator, mean, std, zoom, threshold, radius, sigma, kept):
    noise = torch.randn(*x.shape[:2], 1, generator=generator).double().numpy()
    layer = zoomed(mean + std * noise, zoom)
    layer = np.where(layer < threshold, 0, layer.clip(0, 1))
    layer = streaked(layer, generator, radius, sigma, middle=-90)
    grey = x @ [[0.299], [0.587], [0.114]]
    return kept * x + (1 - kept) * np.maximum(x, 1.5 * grey + 0.5) + layer + np.rot90(layer, 2)


def diamond_square(generator, size, decay):
    heights = np.zeros((size, size))
    half, roughness = size // 2, 1
    corners, sides = [(-1, -1), (-1, 1), (1, -1), (1, 1)], [(-1, 0), (1, 0), (0, -1), (0, 1)]
    while half:
        count = size // (2 * half)
        bumps = roughness * (2 * uniform(generator, 3, count, count) - 1)
        starts = [(half, half, corners), (0, half, sides), (half, 0, sides)]
        for own, (top, left, neighbours) in zip(bumps, starts, strict=True):
            around = [np.roll(heights, half * np.array(step), (0, 1)) for step in neighbours]
            points = np.s_[top :: 2 * half, left :: 2 * half]
            heights[points] = np.mean(around, 0)[points] + own
        half, roughness = half // 2, roughness / decay**2
    return (heights - heights.min()) / np.ptp(heights)


def fogged(x, generator, weight, decay):
    layer = diamond_square(generator, 64, decay)[: x.shape[0], : x.shape[1], None]
    return (x + weight * layer) * x.max() / (x.max() + weight)


def warped(x, generator, amplitude, sigma, jitter, stretch):
    def sampled(x, places, mode):
        layers = x.transpose(2, 0, 1)
        return np.dstack([ndimage.map_coordinates(c, places, order=1, mode=mode) for c in layers])

    height, width = x.shape[:2]
    side = min(height, width)
    rows, columns = np.mgrid[:height, :width]
    anchors = [width // 2, height // 2] + side // 3 * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = anchors + stretch * side * jitter * (2 * uniform(generator, 3, 2) - 1)
    back = np.linalg.solve(np.c_[moved, np.ones(3)], anchors)
    sources = np.dstack([columns, rows, np.ones_like(rows)]) @ back
    x = sampled(x, [sources[..., 1], sources[..., 0]], "mirror")
    right, down = (
        stretch * side * amplitude * ndimage.gaussian_filter(f, stretch * side * sigma, truncate=3)
        for f in 2 * uniform(generator, 2, height, width) - 1
    )
    return sampled(x, [rows + down, columns + right], "reflect")


# Each kind's reference, and its constants at each severity in ImageNet-C and in CIFAR-10-C.
REFERENCES = {
    "defocus_blur": (
        defocused,
        "3,.1 4,.5 6,.5 8,.5 10,.5",
        ".3,.4 .4,.5 .5,.6 1,.2 1.5,.1",
    ),
    "glass_blur": (
        behind_glass,
        ".7,1,2 .9,2,1 1,2,3 1.1,3,2 1.5,4,2",
        ".05,1,1 .25,1,1 .4,1,1 .25,1,2 .4,1,2",
    ),
    "motion_blur": (streaked, "10,3 15,5 15,8 15,12 20,15", "6,1 6,1.5 6,2 8,2 9,2.5"),
    "zoom_blur": (zoom_blurred, "1.11 1.16 1.21,.02 1.26,.02 1.31,.03", "1.06 1.11 1.16 1.21 1.26"),
    "snow": (
        snowed,
        ".1,.3,3,.5,10,4,.8 .2,.3,2,.5,12,4,.7 .55,.3,4,.9,12,8,.7 .55,.3,4.5,.85,12,8,.65 "
        ".55,.3,2.5,.85,12,12,.55",
        ".1,.2,1,.6,8,3,.95 .1,.2,1,.5,10,4,.9 .15,.3,1.75,.55,10,4,.9 .25,.3,2.25,.6,12,6,.85 "
        ".3,.3,1.25,.65,14,12,.8",
    ),
    "fog": (fogged, "1.5,2 2,2 2.5,1.7 2.5,1.5 3,1.4", ".2,3 .5,3 .75,2.5 1,2 1.5,1.75"),
    "brightness": (brightened, ".1 .2 .3 .4 .5", ".05 .1 .15 .2 .3"),
    "contrast": (flattened, ".4 .3 .2 .1 .05", ".75 .5 .4 .3 .15"),
    "elastic_transform": (
        warped,
        "2,.7,.1 2,.08,.2 .05,.01,.02 .07,.01,.02 .12,.01,.02",
        "0,0,.08 .05,.2,.07 .08,.06,.06 .1,.04,.05 .1,.03,.03",
    ),
    "pixelate": (pixelated, ".6 .5 .4 .3 .25", ".95 .9 .85 .75 .65"),
    "jpeg_compression": (compressed, "25 18 15 10 7", "80 65 58 50 40"),
}
