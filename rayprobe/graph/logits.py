"""Reads a matrix of logits from whatever a classifier returns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.devices import default_for_the_model
from rayprobe.graph.squashes import Squashes
from rayprobe.graph.token_ids import RefusingTokenIds

# A lone output is tried on inputs that are moved by these multiples of their own size.
_PROBING_SCALES = (0.0, 0.3, 3.0, 100.0, 10_000.0)
_PROBES_PER_SCALE = 4


class Logits(nn.Module):
    """`module`, returning one row of at least two logits per input.

    Attributes:
        squash: The softmax or sigmoid that the module ends in, if any.
        is_multi_label: Whether each of several outputs has a sigmoid of its own.
        notes: What had to be done to the module's output.
    """

    def __init__(self, module: nn.Module, example: Tensor, keep: Sequence[int] | None) -> None:
        super().__init__()
        self.module = module
        self.training = False
        self.notes: list[str] = []
        with torch.enable_grad(), Squashes(audit=True) as squashes:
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
        self.is_multi_label = width > 1 and self.squash in ("sigmoid", "log-sigmoid")
        self._is_probability = width == 1 and not self.squash and self._keeps_to_0_and_1(example)
        if self._is_probability:
            self.notes.append("The model's one output stays in [0, 1]: class 1 above ½, else 0.")
        elif width == 1:
            self.notes.append("The model has one logit: class 1 above zero, class 0 below.")
        elif not self.squash and look_like_probabilities(logits.reshape(len(example), -1)):
            self.notes.append(
                "The model's outputs look like probabilities, and are read as logits."
            )
        self.width = max(width, 2)
        # Arithmetic on -inf gives NaN, so a class that is masked with it gets a finite floor.
        self._masked = (logits.detach().reshape(len(example), -1) == -torch.inf).all(0)
        if self._masked.all():  # That is a broken model, and no mask.
            self._masked = torch.zeros_like(self._masked)
        self._floor = max(-1e30, torch.finfo(logits.dtype).min) if self._masked.any() else None
        self.mask_is_fixed = True
        self._keep = None if keep is None else list(keep)

    def _keeps_to_0_and_1(self, example: Tensor) -> bool:
        """A logit leaves that range on one side or the other, once its input is wild enough."""
        source = torch.Generator().manual_seed(0)
        size = 1 + float(example.abs().max())
        outputs = []
        for scale in _PROBING_SCALES * _PROBES_PER_SCALE:
            noise = torch.randn(example.shape[1:], generator=source).to(example)
            both_ways = torch.stack([noise, -noise])
            with suppress(RuntimeError, ValueError, AssertionError):  # It may refuse such inputs.
                output = self._output(example[:1] + scale * size * both_ways)
                outputs.append(_parts(output)[self._key].detach().flatten().cpu())
        return bool(outputs) and not any(((one < 0) | (one > 1)).any() for one in outputs)

    def _first_output(self, x: Tensor) -> Any:
        with RefusingTokenIds(x):
            return self._output(x)

    def _output(self, x: Tensor) -> Any:
        with default_for_the_model(x.device):
            return self.module(x.clone())  # A model may normalise its input in place.

    def forward(self, x: Tensor) -> Tensor:
        if self.squash:
            with Squashes() as squashes:
                logits, _ = squashes.beneath(_parts(self._output(x))[self._key])
        else:
            logits = _parts(self._output(x))[self._key]
        logits = logits.reshape(len(x), -1)
        if self._floor is not None:
            masked = self._masked if self.mask_is_fixed else logits == -torch.inf
            logits = logits.masked_fill(masked.to(logits.device), self._floor)
        if self._is_probability:
            logits = logits - 0.5
        if logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        return logits if self._keep is None else logits[:, self._keep]


def _parts(output: Any) -> dict[Any, Tensor]:
    if isinstance(getattr(output, "logits", None), Tensor):
        return {"logits": output.logits}
    if not isinstance(output, Mapping):
        output = dict(enumerate(output if isinstance(output, tuple | list) else [output]))
    return {key: value for key, value in output.items() if isinstance(value, Tensor)}


def _choose(parts: Mapping[Any, Tensor], squashes: Squashes, batch: int) -> Any:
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
    totals = outputs.detach().sum(1)
    return bool((outputs >= 0).all() and torch.allclose(totals, torch.ones_like(totals)))
