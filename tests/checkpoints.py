"""What the tests of checkpoints share."""

import pytest
import torch
from torch import nn

both_formats = pytest.mark.parametrize("zipped", [True, False])


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))


def save(content, path, zipped, **options):
    torch.save(content, path, _use_new_zipfile_serialization=zipped, **options)


class Calls:
    """Pickles as a call of a function, given as `__reduce__` returns it."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def assert_same(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)
