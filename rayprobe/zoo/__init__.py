"""What a model plugin needs to offer a zoo's networks, or a file's."""

from rayprobe.zoo.building import seeded
from rayprobe.zoo.classes import folded
from rayprobe.zoo.classifiers import Preprocessing, backbone, classifier
from rayprobe.zoo.fetching import downloading, require_known
from rayprobe.zoo.options import with_options

__all__ = [
    "Preprocessing",
    "backbone",
    "classifier",
    "downloading",
    "folded",
    "require_known",
    "seeded",
    "with_options",
]
