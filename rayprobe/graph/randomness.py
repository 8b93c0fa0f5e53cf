"""Notices a model that draws random numbers, even if its logits hide that, and seeds them."""

import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch

from rayprobe.graph.nodes import Node

_NUMPY = np.random.Generator, np.random.RandomState
_NOT_THE_USERS = {"torch", "rayprobe", "numpy", *sys.stdlib_module_names}
# These are tagged as random for the sake of a dropout that eval mode turns off.
_IDLE_IN_EVAL = ("attention", "rnn", "lstm", "gru")


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Seeds the global generators that are in use, and gives their states back afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus), _mps_seed(seed):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def _mps_seed(seed: int) -> Iterator[None]:
    if not torch.backends.mps.is_available():
        yield
        return
    state = torch.mps.get_rng_state()
    torch.mps.manual_seed(seed)
    try:
        yield
    finally:
        torch.mps.set_rng_state(state)


def is_random(node: Node) -> bool:
    if node.op is None or torch.Tag.nondeterministic_seeded not in node.op.tags:
        return False
    name = node.op._schema.name
    arguments = dict(
        zip((argument.name for argument in node.op._schema.arguments), node.args, strict=False)
    )
    if any(word in name for word in _IDLE_IN_EVAL):
        return bool(arguments.get("dropout_p"))
    return bool(arguments.get("training", arguments.get("train", True)))


def draws_in_python(forward: Callable[[], object]) -> bool:
    """Watches one pass for Python's and NumPy's generators, and for the system's entropy."""
    drawn = False
    generators: dict[int, tuple[Any, bytes]] = {}

    def watch(frame: FrameType, event: str, called: Any) -> None:
        nonlocal drawn
        if event == "c_call":
            drawn |= called is os.urandom or isinstance(
                getattr(called, "__self__", None), random.Random
            )
        elif event == "call":
            # NumPy's generators are compiled, so they are found where the model's code keeps them.
            for value in _within_reach(frame):
                if issubclass(type(value), _NUMPY) and id(value) not in generators:
                    generators[id(value)] = value, pickle.dumps(value)

    def shared_states() -> bytes:
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())
        )

    before, is_free = shared_states(), sys.getprofile() is None  # A profiler keeps its place.
    try:
        if is_free:
            sys.setprofile(watch)
        forward()
    finally:
        if is_free:
            sys.setprofile(None)
    advanced = any(pickle.dumps(generator) != state for generator, state in generators.values())
    return drawn or advanced or shared_states() != before


def _within_reach(frame: FrameType) -> Iterator[Any]:
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_USERS:
        return
    yield from (frame.f_globals.get(name) for name in frame.f_code.co_names)
    for value in list(frame.f_locals.values()):
        yield value
        yield from list(getattr(value, "__dict__", {}).values())
