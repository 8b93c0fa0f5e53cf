"""What torchvision does to its own checkpoints as it downloads them, done to a user's too."""

import re
from contextlib import AbstractContextManager
from typing import Any

from torch import nn

# GoogLeNet and Inception run these only in training, so a checkpoint may lack them, or keep them
# at their old size after the real head was replaced.
_AUXILIARY_HEADS = ("aux1", "aux2", "AuxLogits")
_DOTTED_DENSE_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")


def drop_auxiliary_heads(module: Any) -> None:
    for head in _AUXILIARY_HEADS:
        if hasattr(module, head):
            setattr(module, head, None)
            module.aux_logits = False


def translating(module: nn.Module) -> AbstractContextManager[object]:
    """While it lasts, `module` takes DenseNet's old names and ignores its dropped heads."""
    return module._register_load_state_dict_pre_hook(_translate, with_module=True)


def _translate(module: nn.Module, state: dict[str, Any], *_: object) -> None:
    dropped = tuple(f"{head}." for head in _AUXILIARY_HEADS if hasattr(module, head))
    for name in list(state):
        value = state.pop(name)
        if not name.startswith(dropped):
            state[_DOTTED_DENSE_LAYER.sub(r"\1\2", name)] = value
