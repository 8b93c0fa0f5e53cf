"""Token ids and embeddings as inputs, and outputs that are not one class."""

import pytest
import torch
from torch import nn

import rayprobe
from rayprobe import RayprobeError
from rayprobe.schema.shapes import is_picture


class Embedded(nn.Module):
    def __init__(self, indices):
        super().__init__()
        self.indices = indices
        self.embedding = nn.Embedding(9, 3)

    def forward(self, x):
        return self.embedding(self.indices(x)).mean(1) + x[:, :3]


IDS = torch.arange(8).view(2, 4)


@pytest.mark.parametrize(
    "module",
    [
        Embedded(lambda x: x),
        Embedded(lambda x: x.to(torch.long).view(-1, 4)),
        nn.EmbeddingBag(9, 3),
    ],
)
def test_token_ids_are_refused_with_the_next_step(module):
    with pytest.raises(RayprobeError, match=r"token ids.*Analyse the embeddings"):
        rayprobe.analyze(module, IDS, probe=None, progress=False)


@pytest.mark.filterwarnings("ignore::rayprobe.RayprobeWarning")
def test_a_table_of_whole_numbers_is_analysed_even_with_an_embedded_column():
    module = Embedded(lambda x: x[:, 3:].long())
    module.embedding.weight.data.zero_()
    u = torch.eye(4)[[0, 0]]
    assert rayprobe.margin(module, IDS, u).distance.tolist() == pytest.approx([2, 2], abs=1e-2)


@pytest.mark.parametrize(
    "shape", [(256, 768), (512, 768), (197, 384), (50, 100), (32, 64), (384, 384)]
)
def test_a_sequence_of_embeddings_is_no_picture(shape):
    assert not is_picture(shape)


@pytest.mark.parametrize("shape", [(28, 28), (62, 47), (112, 92), (224, 224), (1, 256, 768)])
def test_a_grey_picture_is_one(shape):
    assert is_picture(shape)


def test_a_sigmoid_on_each_output_is_refused():
    module = nn.Sequential(nn.Linear(4, 3), nn.Sigmoid())
    with pytest.raises(rayprobe.RayprobeError, match="multi-label"):
        rayprobe.margin(module, torch.rand(1, 4), torch.rand(1, 4))
