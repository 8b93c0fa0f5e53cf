"""Makes more clean pictures for a probe that needs no labels."""

import torch
from torch import Tensor
from torch.nn import functional

GROUPS = 5
MOST_COPIES = 3


def varied(x: Tensor, groups: Tensor, source: torch.Generator) -> Tensor:
    """Each picture cropped and perhaps flipped; half are then mixed with another of their group."""
    draws = torch.rand(len(x), 6, generator=source)
    zoom = 0.55 + 0.45 * draws[:, 0]
    affine = torch.zeros(len(x), 2, 3)
    affine[:, 0, 0] = zoom * torch.where(draws[:, 1] < 0.5, -1, 1)
    affine[:, 1, 1] = zoom
    affine[:, :, 2] = (1 - zoom[:, None]) * (2 * draws[:, 2:4] - 1)
    pictures = x.reshape(len(x), -1, *x.shape[-2:]).float()
    grid = functional.affine_grid(affine, list(pictures.shape), align_corners=False)
    crops = functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    # The partner is the next of the same group, so that holding out a group holds out both.
    partner = torch.arange(len(x))
    for group in groups.unique():
        partner[groups == group] = partner[groups == group].roll(1)
    weight = (draws[:, 4] < 0.5) * draws[:, 5] / 2
    return crops.lerp(crops[partner], weight[:, None, None, None]).reshape(x.shape).to(x.dtype)
