"""The facts of ImageNet-C and CIFAR-C (Hendrycks and Dietterich 2019) that tables need."""

IMAGENET_C = "imagenet-c"
CIFAR_C = "cifar-10-c"
IMAGENET_CLASSES = 1000

ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
"""On ImageNet-C, averaged over the severities. The mean corruption error divides by these."""

KINDS = tuple(ALEXNET_ERRORS)
EXTRA_KINDS = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
"""They are published beside the fifteen, and count towards no mean."""
