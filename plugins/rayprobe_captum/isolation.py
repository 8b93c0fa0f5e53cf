"""Keeps Captum's side effects away from the user's module, random state and terminal."""

import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

_ROUTINE_WARNINGS = (
    r"Setting (forward, )?backward hooks",
    r"Input Tensor \d+ did not already require gradients",
    r"Internal batch size cannot be less",
)


@contextmanager
def quiet() -> Iterator[None]:
    with warnings.catch_warnings():
        for message in _ROUTINE_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield


@contextmanager
def restored(module: nn.Module) -> Iterator[None]:
    """Undoes every hook and attribute set inside. Captum leaves both behind when it fails."""
    tables = []
    for part in module.modules():
        tables.append(vars(part))
        tables += [table for name, table in vars(part).items() if _holds_hooks(name, table)]
    saved = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, contents in zip(tables, saved, strict=True):
            table.clear()
            table.update(contents)


def _holds_hooks(name: str, value: object) -> bool:
    return "_hooks" in name and isinstance(value, dict)


@contextmanager
def seeded_from(source: torch.Generator, device: torch.device) -> Iterator[None]:
    """Seeds the global random generators from `source`, and restores them afterwards.

    Captum takes no generator; it draws from the global ones of torch, NumPy and Python.
    """
    seed = int(torch.randint(2**32, (), generator=source))
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            backend: Any = getattr(torch, device.type)
            undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield
