"""Loads a checkpoint into a module, strictly, and without running code from it."""

from rayprobe.zoo.checkpoints.loading import load_weights

__all__ = ["load_weights"]
