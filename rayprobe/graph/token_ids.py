"""Refuses a model whose input is token ids, between which there is nothing to measure."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from rayprobe.common.errors import RayprobeError

_LOOKUPS = {"embedding", "embedding_bag"}
# These hand on all of a tensor's whole numbers. Indexing is not among them, so a table with a few
# embedded columns is not refused.
_CASTS = {"clone", "detach", "contiguous", "to", "type", "long", "int", "round"}
_RESHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "transpose", "permute"}

_REFUSAL = (
    "The model looks its input up in an embedding, so it takes token ids, and a point between two "
    "ids is no input. Analyse the embeddings instead: give `embedding(ids)` as the data, and the "
    "layers after the embedding as the model. A model of transformers takes them as "
    "`inputs_embeds`."
)


class RefusingTokenIds(TorchFunctionMode):
    """Raises if the whole of `x` becomes the indices of an embedding, whether or not it is cast."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self._copies = {id(x): x}  # They are held so that no id is reused.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _LOOKUPS and args and id(args[0]) in self._copies:
            raise RayprobeError(_REFUSAL)
        output = func(*args, **(kwargs or {}))
        if (name in _CASTS or name in _RESHAPES) and args and id(args[0]) in self._copies:
            self._copies[id(output)] = output
        return output
