"""Reads a matrix of logits from whatever a classifier returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.devices import default_for_the_model
from rayprobe.graph.token_ids import RefusingTokenIds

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
_HARMLESS = {"log", "exp", "squeeze", "flatten", "view", "reshape", "contiguous", "float", "clone"}
_MULTI_LABEL = (
    "Each output has its own sigmoid, as in a multi-label head, but a flip here is a change of the "
    "largest output. To study whether label k is present, return its logit alone, from before "
    "the sigmoid. For an ONNX file, the option label=k does that."
)


class _Squashes(TorchFunctionMode):
    """Remembers what went into each softmax or sigmoid."""

    def __init__(self, audit: bool = False) -> None:
        """With `audit`, values are compared too, since a write through `.data` leaves no mark."""
        super().__init__()
        # The output is held so that its id is not reused.
        self._seen: dict[int, tuple[Tensor, Tensor, str, int]] = {}
        self._copies: dict[int, list[Tensor]] | None = {} if audit else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if args and isinstance(output, Tensor):
            if name in _SQUASHES and _over_classes(name, args, kwargs or {}):
                self._remember(output, self.beneath(args[0])[0], _SQUASHES[name])
            elif name in _HARMLESS:
                self._remember(output, *self.beneath(args[0]))
        return output

    def _remember(self, output: Tensor, logits: Tensor, squash: str | None) -> None:
        if squash:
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


class Logits(nn.Module):
    """`module`, returning one row of at least two logits per input.

    Attributes:
        squash: The softmax or sigmoid that the module ends in, if any.
        notes: What had to be done to the module's output.
    """

    def __init__(self, module: nn.Module, example: Tensor, keep: Sequence[int] | None) -> None:
        super().__init__()
        self.module = module
        self.training = False
        self.notes: list[str] = []
        with torch.enable_grad(), _Squashes(audit=True) as squashes:
            try:
                output = self._first_output(example.clone().requires_grad_())
            except RuntimeError:  # Such as `.numpy()` on a tensor that requires a gradient.
                output = self._first_output(example)
        parts = _parts(output)
        self._key = _choose(parts, squashes, len(example))
        logits, self.squash = squashes.beneath(parts[self._key])
        if logits.numel() % len(example) or sum(size > 1 for size in logits.shape) > 2:
            raise RayprobeError(
                f"The model returns shape {tuple(logits.shape)} for {len(example)} inputs. "
                "A classifier returns one row of logits per input."
            )
        width = logits.numel() // len(example)
        if len(parts) > 1 and self._key != "logits":
            self.notes.append(f"The model returns several values; its logits are [{self._key!r}].")
        if self.squash:
            self.notes.append(f"The model ends in a {self.squash}; its logits are read beneath it.")
        if width > 1 and self.squash in ("sigmoid", "log-sigmoid"):
            self.notes.append(_MULTI_LABEL)
        if width == 1:
            self.notes.append("The model has one logit: class 1 above zero, class 0 below.")
        self.width = max(width, 2)
        # Arithmetic on -inf gives NaN, so a class that is masked with it gets a finite floor.
        self._masked = (logits.detach().reshape(len(example), -1) == -torch.inf).all(0)
        if self._masked.all():  # That is a broken model, and no mask.
            self._masked = torch.zeros_like(self._masked)
        self._floor = max(-1e30, torch.finfo(logits.dtype).min) if self._masked.any() else None
        self.mask_is_fixed = True
        self._keep = None if keep is None else list(keep)

    def _first_output(self, x: Tensor) -> Any:
        with RefusingTokenIds(x):
            return self._output(x)

    def _output(self, x: Tensor) -> Any:
        with default_for_the_model(x.device):
            return self.module(x.clone())  # A model may normalise its input in place.

    def forward(self, x: Tensor) -> Tensor:
        if self.squash:
            with _Squashes() as squashes:
                logits, _ = squashes.beneath(_parts(self._output(x))[self._key])
        else:
            logits = _parts(self._output(x))[self._key]
        logits = logits.reshape(len(x), -1)
        if self._floor is not None:
            masked = self._masked if self.mask_is_fixed else logits == -torch.inf
            logits = logits.masked_fill(masked.to(logits.device), self._floor)
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        return logits if self._keep is None else logits[:, self._keep]


def _parts(output: Any) -> dict[Any, Tensor]:
    if isinstance(getattr(output, "logits", None), Tensor):
        return {"logits": output.logits}
    if not isinstance(output, Mapping):
        output = dict(enumerate(output if isinstance(output, tuple | list) else [output]))
    return {key: value for key, value in output.items() if isinstance(value, Tensor)}


def _choose(parts: Mapping[Any, Tensor], squashes: _Squashes, batch: int) -> Any:
    if "logits" in parts:
        return "logits"
    by_identity: dict[int, tuple[Any, Tensor]] = {}
    for key, part in parts.items():
        logits, _ = squashes.beneath(part)
        if logits.is_floating_point() and logits.ndim and len(logits) == batch:
            by_identity.setdefault(id(logits), (key, logits))
    found = dict(by_identity.values())
    found = {key: part for key, part in found.items() if part.ndim == 2} or found
    # Features that another output is computed from are not the logits.
    final = [
        key
        for key, part in found.items()
        if not any(other.shape != part.shape and _feeds(part, other) for other in found.values())
    ]
    if len(final) != 1:
        shapes = ", ".join(f"[{key!r}] {tuple(part.shape)}" for key, part in parts.items())
        raise RayprobeError(
            f"It is ambiguous which of the model's outputs holds its logits; for {batch} inputs it "
            f"returns {shapes or 'no tensor'}. Wrap it in a module that returns the logits alone."
        )
    return final[0]


def _feeds(source: Tensor, result: Tensor) -> bool:
    pending = [result.grad_fn]
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return source.grad_fn in seen


def look_like_probabilities(outputs: Tensor) -> bool:
    totals = outputs.sum(1)
    return bool((outputs >= 0).all() and torch.allclose(totals, torch.ones_like(totals)))
