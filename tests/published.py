"""Other people's classifiers in the test data, each with inputs and labels."""

import runpy

import numpy as np
import torch
from torch import nn

from networks import Apply
from rayprobe_lenet_mnist.mnist import read_split

_MEAN = (0.4914, 0.4822, 0.4465)
FILES = {
    "resnet2b": ("resnet2b.pth", (0.2471, 0.2435, 0.2616)),
    "resnet4b": ("resnet4b.pth", (0.2471, 0.2435, 0.2616)),
    "cifar_sigmoid": ("cifar_conv_small_sigmoid.pth", (0.2023, 0.1994, 0.201)),
    "madry_tiny": ("MadryCNN_no_maxpool_tiny.pt", None),
    "mnist_cnn_a": ("mnist_cnn_a_adv.model", None),
    "mnist_9_200": ("mnist_9_200_nat.pth", None),
}


def published(folder, name, count=200, skip=0):
    """The module takes pixels in [0, 1]. `skip` moves on to other digits."""
    (file, std), home = FILES[name], folder / "published"
    module = runpy.run_path(home / "networks.py")[name]()
    saved = torch.load(home / file, "cpu", weights_only=True)
    saved = saved.get("state_dict", saved)
    module.load_state_dict(saved[0] if isinstance(saved, list) else saved)
    if std is None:
        x, labels = (part[skip : skip + count] for part in read_split("t10k"))
        return module.eval().requires_grad_(False), ((1 - x) * 255).round() / 255, labels
    with np.load(home / "cifar10-200.npz") as archive:
        x, labels = (torch.tensor(archive[key][:count]) for key in archive.files[:2])
    x = (x.permute(0, 3, 1, 2) if x.shape[-1] == 3 else x).contiguous() / 255
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (_MEAN, std))
    whole = nn.Sequential(Apply(lambda x: (x - mean) / std), module)
    return whole.eval().requires_grad_(False), x, labels.long()
