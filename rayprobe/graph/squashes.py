"""Follows a model's last softmax or sigmoid, so that its logits can be read beneath it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SQUASHES = {
    "softmax": "softmax",
    "special_softmax": "softmax",
    "log_softmax": "log-softmax",
    "special_log_softmax": "log-softmax",
    "sigmoid": "sigmoid",
    "special_expit": "sigmoid",
    "log_sigmoid": "log-sigmoid",
}
# After a squash, these keep the order of the classes.
_RESHAPES = {"squeeze", "unsqueeze", "flatten", "view", "reshape", "contiguous", "clone"}
_CASTS = {"float", "double", "half", "to", "type", "type_as", "cpu"}
_HARMLESS = {"log", "exp", *_RESHAPES, *_CASTS}
_CLAMPS = {"clamp", "clip"}
_PICKS = {"__getitem__", "select"}
_MOST_OF_A_CLAMP = 0.01  # A clamp that only keeps probabilities from 0 and 1 changes no class.


class Squashes(TorchFunctionMode):
    """Remembers what went into each softmax or sigmoid."""

    def __init__(self, audit: bool = False) -> None:
        """With `audit`, values are compared too, since a write through `.data` leaves no mark."""
        super().__init__()
        # The output is held so that its id is not reused.
        self._seen: dict[int, tuple[Tensor, Tensor, str, int]] = {}
        self._copies: dict[int, list[Tensor]] | None = {} if audit else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if not args or not isinstance(output, Tensor) or not output.is_floating_point():
            return output
        logits, squash = self.beneath(args[0])
        if name in _SQUASHES and _over_classes(name, args, kwargs):
            self._remember(output, logits, _SQUASHES[name])
        elif squash is None:
            return output
        elif name in _HARMLESS or (name in _CLAMPS and _is_a_slight_clamp(args, kwargs)):
            self._remember(output, logits, squash)
        elif name in _PICKS and _is_fixed(args[1:]):
            log_odds = _log_odds(logits.reshape(args[0].shape), squash, output)
            if log_odds is not None:
                self._remember(output, func(log_odds, *args[1:], **kwargs), squash)
        return output

    def _remember(self, output: Tensor, logits: Tensor, squash: str) -> None:
        self._seen[id(output)] = (output, logits, squash, output._version + logits._version)
        if self._copies is not None:
            self._copies[id(output)] = [output.detach().clone(), logits.detach().clone()]

    def beneath(self, output: Tensor) -> tuple[Tensor, str | None]:
        if id(output) in self._seen:
            _, logits, squash, writes = self._seen[id(output)]
            # After a write to either, the two need not agree on the class.
            copies = self._copies[id(output)] if self._copies else []
            unchanged = all(map(torch.equal, copies, (output, logits)))
            if unchanged and writes == output._version + logits._version:
                return logits, squash
        return output, None


def _over_classes(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    axis = args[1] if len(args) > 1 else kwargs.get("dim", kwargs.get("axis"))
    if axis is None:  # torch's own default.
        axis = 0 if args[0].ndim in (0, 1, 3) else 1
    return "softmax" not in name or (args[0].ndim > 1 and axis % args[0].ndim == 1)


def _is_a_slight_clamp(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    given = dict(zip(("min", "max"), args[1:], strict=False)) | dict(kwargs)
    low = given.get("min")
    high = given.get("max")
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        return False
    most_low = min(_MOST_OF_A_CLAMP, 1 / args[0].shape[1:].numel())
    keeps_low = low is None or 0 <= low < most_low
    return keeps_low and (high is None or high >= 1 - _MOST_OF_A_CLAMP)


def _is_fixed(index: Any) -> bool:
    """Whether it picks the same entries for every input."""
    if isinstance(index, tuple | list):
        return all(map(_is_fixed, index))
    return not isinstance(index, Tensor)


def _log_odds(logits: Tensor, squash: str, picked: Tensor) -> Tensor | None:
    """What to pick from in place of the probabilities. One that is picked alone is split at ½."""
    if "sigmoid" in squash:
        return logits
    if logits.ndim != 2:
        return None
    if picked.numel() != len(logits):
        return logits
    if logits.shape[1] == 2:
        return logits - logits.flip(1)
    return None
