"""The essay's LeNet, with the essay's layer names."""

from collections import OrderedDict

from torch import nn


def lenet() -> nn.Sequential:
    """An untrained LeNet. Its input is 1 - byte/255: a dark digit on white."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(1, 20, 5),
        ramp1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(20, 50, 5),
        ramp2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        linear1=nn.Linear(800, 500),
        ramp3=nn.ReLU(),
        linear2=nn.Linear(500, 10),
    )
    return nn.Sequential(layers)
