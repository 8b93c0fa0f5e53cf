"""Identifies a model, and the code of a plugin."""

import inspect
from contextlib import suppress

from torch import nn

from rayprobe.interfaces import digest
from rayprobe.options import Choice


def weights_hash(module: nn.Module) -> str:
    tensors = (*module.named_parameters(), *module.named_buffers())
    return digest(*(part for named in tensors for part in named))


def code_hash(choice: Choice) -> str:
    """Changes when a plugin is edited, so that a run of the old code is not taken for a new one."""
    target = inspect.unwrap(choice.value)
    # The default repr holds only an address, so a plain object's simple attributes stand in.
    settings: object = repr(target)
    if " at 0x" in repr(target):
        state = getattr(target, "__dict__", {})
        settings = {k: v for k, v in state.items() if isinstance(v, float | str) and k[0] != "_"}
    owner = target if inspect.isroutine(target) else type(target)
    source = None
    with suppress(OSError, TypeError):  # Code that was typed at a prompt has no source.
        source = inspect.getsource(
            (inspect.getmodule(owner) if choice.installed else None) or owner
        )
    return digest(choice.version, source, settings)[:12]
