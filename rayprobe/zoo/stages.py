"""Chooses taps at a network's stem, stages or blocks, and head, from one forward pass."""

from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor, nn

from rayprobe.graph.borrow import watching

_MOST_BODY_TAPS = 8
_FEWEST_STAGES = 4


@dataclass(eq=False)
class _Call:
    name: str
    module: nn.Module
    shape: tuple[int, ...]  # Of one input's output; empty if that is not a batch.
    callers: tuple[str, ...] = ()
    inner: list["_Call"] = field(default_factory=list)

    def flattened(self) -> list["_Call"]:
        """This call and those inside it, in the order in which they return."""
        return [*(call for child in self.inner for call in child.flattened()), self]

    @property
    def has_weights(self) -> bool:
        return next(self.module.parameters(recurse=False), None) is not None

    @property
    def is_block(self) -> bool:
        return sum(call.has_weights for call in self.flattened()) > 1

    @property
    def is_idle(self) -> bool:
        return isinstance(self.module, nn.Identity | nn.Dropout)

    @property
    def is_vector(self) -> bool:
        return bool(self.shape) and all(size == 1 for size in self.shape[1:])

    @property
    def channels_last(self) -> bool:
        """True for tokens and for square maps in NHWC order."""
        shape = self.shape
        return len(shape) == 2 or (len(shape) == 3 and shape[0] == shape[1] != shape[2])


def choose_taps(module: nn.Module, input_shape: tuple[int, ...]) -> tuple[list[str] | None, bool]:
    """The taps' names, or None if no stages show, and whether their channels come last."""
    root = _trace(module, input_shape)
    steps = _steps(root)
    maps = [step for step in steps if step.shape and not step.is_vector]
    blocks = [step for step in maps if step.is_block]
    channels_last = 2 * sum(step.channels_last for step in blocks) > len(blocks)
    # One pooling serves all taps, so they must agree on where the channels are.
    body = _body([step for step in maps if step.channels_last == channels_last])
    if len(body) < 2:
        return None, channels_last
    calls = root.flattened()[:-1]
    head = _head(calls[calls.index(body[-1]) + 1 :], root.shape, channels_last)
    return [call.name for call in body + head], channels_last


def _trace(module: nn.Module, input_shape: tuple[int, ...]) -> _Call:
    running: list[str] = []
    calls: list[_Call] = []

    def on_output(name: str, output: Tensor) -> None:
        shape = tuple(output.shape[1:]) if output.shape[:1] == (1,) else ()
        call = _Call(name, module.get_submodule(name.partition("#")[0]), shape, tuple(running))
        while calls and name.partition("#")[0] in calls[-1].callers:
            call.inner.insert(0, calls.pop())
        calls.append(call)

    with watching(module, on_output, running), torch.no_grad():
        logits = module(torch.zeros(1, *input_shape))
    return _Call("", module, tuple(getattr(logits, "shape", ()))[1:], inner=calls)


def _steps(root: _Call) -> list[_Call]:
    """The network as a chain, with containers such as `features` opened until stages show."""
    steps = list(root.inner)
    while steps and sum(step.is_block for step in steps) < _FEWEST_STAGES:
        largest = max(steps, key=lambda step: len(step.flattened()))
        if not largest.inner or 3 * len(largest.flattened()) < len(root.flattened()):
            break
        at = steps.index(largest)
        steps[at : at + 1] = largest.inner
    return steps


def _body(maps: list[_Call]) -> list[_Call]:
    blocks = [step for step in maps if step.is_block]
    if len(blocks) < 2:
        # In a plain stack such as VGG, a stage ends where the map shrinks.
        ends = [step for before, step in pairwise(maps) if step.shape[1:] != before.shape[1:]]
        return _spread(ends, _MOST_BODY_TAPS)
    stem = _last_working(maps[: maps.index(blocks[0])]) or [blocks.pop(0)]
    if len(blocks) >= _MOST_BODY_TAPS:
        ends = [step for step, after in pairwise(blocks) if step.shape != after.shape] + blocks[-1:]
        blocks = ends if len(ends) >= _FEWEST_STAGES else blocks
    return stem + _spread(blocks, _MOST_BODY_TAPS - 1)


def _head(calls: list[_Call], logits: tuple[int, ...], channels_last: bool) -> list[_Call]:
    """The features that the last layer reads, and the logits."""
    last_layer = max((at for at, call in enumerate(calls) if call.has_weights), default=0)
    vectors = [call for call in calls[:last_layer] if call.is_vector]
    vectors = [call for call in vectors if len(call.shape) == 1 or not channels_last]
    outputs = [call for call in calls[last_layer:] if call.is_vector and call.shape[:1] == logits]
    return _last_working(vectors) + _last_working(outputs)


def _last_working(calls: list[_Call]) -> list[_Call]:
    return ([call for call in calls if not call.is_idle] or calls)[-1:]


def _spread(calls: list[_Call], most: int) -> list[_Call]:
    """At most `most` of them, at even steps back from the last."""
    return calls[:: -max(1, -(-len(calls) // most))][::-1]
