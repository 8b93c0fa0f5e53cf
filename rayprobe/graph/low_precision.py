"""Runs a model in bfloat16, for work that only aims. No number is ever read from it."""

import torch
from torch import Tensor, nn

_FIRST_CUDA_WITH_BFLOAT16 = (8, 0)  # Ampere. Earlier cards emulate it.


class InLowPrecision(nn.Module):
    """Products are in bfloat16, and whatever torch knows to need float32 stays in it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.training = False

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.module(x).to(x.dtype)


def has_bfloat16(device: torch.device) -> bool:
    """Whether it has kernels for it. Only a trial tells whether they are quicker."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _FIRST_CUDA_WITH_BFLOAT16
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return False
