"""Other people's classifiers in the test data, each with inputs and labels."""

import runpy

import numpy as np
import torch
from safetensors.torch import load_file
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
# In safetensors under their own names, each with its factory. They normalise inside.
CONVERTED = {
    "trades_mnist": "trades_mnist",
    "wong_pgd_mnist": "mnist_cnn_a",
    "kw_mnist_small_0_3": "mnist_cnn_a",
    "advertorch_lenet_clean": "advertorch_lenet",
    "cifar_cnn_a_mix4": "cifar_cnn_a",
    "resnet20": "resnet20",
}
_ON_CIFAR = {"resnet2b", "resnet4b", "cifar_sigmoid", "cifar_cnn_a_mix4", "resnet20"}


def published(folder, name, count=200, skip=0):
    """The module takes pixels in [0, 1]. `skip` moves on to other digits."""
    home = folder / "published"
    module = _module(home, name).eval().requires_grad_(False)
    if name not in _ON_CIFAR:
        x, labels = (part[skip : skip + count] for part in read_split("t10k"))
        return module, ((1 - x) * 255).round() / 255, labels
    with np.load(home / "cifar10-200.npz") as archive:
        x, labels = (torch.tensor(archive[key][:count]) for key in archive.files[:2])
    x = (x.permute(0, 3, 1, 2) if x.shape[-1] == 3 else x).contiguous() / 255
    return module, x, labels.long()


def _module(home, name):
    factories = runpy.run_path(home / "networks.py")
    if name in CONVERTED:
        module = factories[CONVERTED[name]]()
        module.load_state_dict(load_file(home / f"{name}.safetensors"))
        return module
    file, std = FILES[name]
    module = factories[name]()
    saved = torch.load(home / file, "cpu", weights_only=True)
    saved = saved.get("state_dict", saved)
    module.load_state_dict(saved[0] if isinstance(saved, list) else saved)
    if std is None:
        return module
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (_MEAN, std))
    return nn.Sequential(Apply(lambda x: (x - mean) / std), module)
