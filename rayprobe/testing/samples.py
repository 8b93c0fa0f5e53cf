"""The models, inputs and features that plugins are tried on."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.interfaces import Model, ProbeData
from rayprobe.testing.evidence import generator
from rayprobe.testing.suite import Skip

BATCH = 4
CLASSES = 5


def small_model(dtype: torch.dtype = torch.float32) -> Model:
    """No two of its axes have the same length, so that a mixed-up axis shows."""
    with global_seed(0):
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=nn.Conv2d(3, 6, 3),
            relu1=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            conv2=nn.Conv2d(6, 8, 3),
            relu2=nn.ReLU(),
            flatten=nn.Flatten(),
            head=nn.Linear(8 * 3 * 2, CLASSES),
        )
        module = nn.Sequential(layers)
        for parameter in module.parameters():
            if parameter.ndim > 1:
                nn.init.kaiming_normal_(parameter)
    return Model(module.to(dtype), input_shape=(3, 12, 10), taps=("relu1", "relu2", "head"))


def inputs_for(model: Model) -> Tensor:
    """The model's own data if it has any, or else noise within its bounds."""
    if model.data is not None:
        split = model.data().analysed
        return torch.stack([split.read(row % split.size) for row in range(BATCH)])
    if model.input_shape is None:
        raise Skip("The Model has neither `input_shape` nor `data`, so there is no input to try.")
    return random_inputs(model, BATCH)


def random_inputs(model: Model, count: int) -> Tensor:
    """Even over the model's bounds, or over a stretch of an unbounded range."""
    low, high = (torch.as_tensor(bound).float() for bound in model.bounds)
    low = low.where(low.isfinite(), high.nan_to_num(posinf=1) - 2)
    high = high.where(high.isfinite(), low + 2)
    return low + (high - low) * torch.rand(
        count, *(model.input_shape or ()), generator=generator(0)
    )


def activations() -> list[Tensor]:
    """The outputs of a linear layer, a 1-D convolution, and a narrow and a wide 2-D one."""
    shapes = (12,), (6, 16), (5, 7, 9), (48, 14, 12)
    return [torch.randn(BATCH, *shape, generator=generator(0)) for shape in shapes]


def clusters(present: Sequence[int] = range(CLASSES), seed: int = 0) -> ProbeData:
    """Classes so far apart that any probe can tell them; `seed` moves them."""
    source = generator(seed)
    centres = 3 * torch.linalg.qr(torch.randn(16, CLASSES, generator=source)).Q.T
    labels = torch.tensor(present).repeat(60)
    features = centres[labels] + 0.2 * torch.randn(len(labels), 16, generator=source)
    return ProbeData(features, labels, features @ centres.T, seed=0)
