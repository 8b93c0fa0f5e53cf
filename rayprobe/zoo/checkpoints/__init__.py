"""Loads a checkpoint into a module, strictly, and without running code from it."""

from rayprobe.zoo.checkpoints.loading import load_weights
from rayprobe.zoo.checkpoints.redirecting import replacing_torch_load

__all__ = ["load_weights", "replacing_torch_load"]
