import pytest
import torch

from rayprobe.plugging.choices import choose

TOKENS = torch.tensor([[[1.0, 2], [3, 4], [8, 0]]])


@pytest.mark.parametrize(
    ("tap", "activation", "features"),
    [
        ("tokens", TOKENS, [1, 2, 4, 2]),
        ("tokens:keep=first", TOKENS, [1, 2]),
        ("tokens:keep=mean", TOKENS, [4, 2]),
        ("tokens", TOKENS[:, 0], [1, 2]),
        ("tokens", torch.arange(12.0).view(1, 3, 2, 2), [1.5, 5.5, 9.5]),
        ("tokens", torch.arange(12.0).view(1, 2, 2, 3), [4.5, 5.5, 6.5]),
    ],
)
def test_tokens_maps_and_vectors_are_read_by_channel(tap, activation, features):
    assert choose("tap", tap).value(activation).tolist() == [features]
