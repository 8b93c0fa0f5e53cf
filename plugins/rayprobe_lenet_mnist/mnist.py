"""MNIST in the form that the essay's network takes."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

BUNDLED = Path(__file__).parent / "data"


def read_split(prefix: str, folder: Path = BUNDLED) -> tuple[Tensor, Tensor]:
    """Inputs and labels of the split `train` or `t10k`, from MNIST's own gzipped files."""
    images = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    pixels = torch.tensor(np.frombuffer(images, np.uint8, offset=16)).reshape(-1, 1, 28, 28)
    return from_ink(pixels / 255), torch.tensor(np.frombuffer(labels, np.uint8, offset=8)).long()


def from_ink(ink: Tensor) -> Tensor:
    """MNIST stores ink, white on black; the network reads a dark digit on white."""
    return 1 - ink
