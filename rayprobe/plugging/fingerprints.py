"""Identifies a model, and the code of a plugin."""

import ast
import inspect
import textwrap
from collections.abc import Iterable
from contextlib import suppress
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayprobe.graph.network import Network
from rayprobe.graph.nodes import leaves
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import digest


def weights_hash(module: nn.Module) -> str:
    tensors = (*module.named_parameters(), *module.named_buffers())
    return digest(*(part for named in tensors for part in named))


class _Calls(TorchFunctionMode):
    """Lists a pass's calls into torch. Unlike its kernels, they are the same on every device."""

    def __init__(self, known: Iterable[Tensor]) -> None:
        super().__init__()
        self.calls: list[object] = []
        self._held = list(known)  # So that no id is reused.
        self._names: dict[int, object] = {
            id(tensor): place for place, tensor in enumerate(self._held)
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        # An exported module reads the shapes of tensors that hold no data.
        if name == "__get__" and not isinstance(attribute := func(*args), Tensor):
            return attribute
        arguments = [self._name(leaf) for leaf in leaves([args, sorted((kwargs or {}).items())])]
        result = func(*args, **(kwargs or {}))
        made = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
        if name in ("to", "cpu", "cuda", "contiguous") and args and made:
            self._names[id(made[0])] = self._name(args[0])
        elif made:
            self.calls.append((name, arguments))
            self._names |= {id(one): (len(self.calls), pick) for pick, one in enumerate(made)}
        self._held += made
        return result

    def _name(self, leaf: Any) -> object:
        if isinstance(leaf, Tensor):
            if id(leaf) not in self._names:  # A constant that is neither a weight nor a buffer.
                self._held.append(leaf)
                self._names[id(leaf)] = digest(leaf.to_dense())
            return self._names[id(leaf)]
        if isinstance(leaf, slice):
            return [self._name(part) for part in (leaf.start, leaf.stop, leaf.step)]
        return leaf if isinstance(leaf, Number | str | torch.dtype | None) else None


def operations_hash(network: Network) -> str:
    """Changes with what a pass computes, and with the code of the model's own classes.

    The code covers branches that this pass does not take.
    """
    module = network.module.module
    x = torch.stack([network.example] * 2)
    calls = _Calls([x, *module.parameters(), *module.buffers()])
    if not network.verdict.random:
        with calls:
            module(x)
    owners = {type(part) for part in module.modules()}
    sources = sorted(
        _source(owner) for owner in owners if not owner.__module__.startswith("torch.")
    )
    scripts = [
        str(getattr(part, "code", ""))
        for part in module.modules()
        if isinstance(part, torch.jit.ScriptModule)
    ]
    return digest(
        calls.calls, sources, scripts, [repr(part) for part in module.modules() if _is_plain(part)]
    )[:16]


def _is_plain(part: nn.Module) -> bool:
    return type(part).__module__.startswith("torch.nn") and not list(part.children())


def _source(owner: type) -> str:
    """Without its comments and layout. Code that was typed at a prompt has none."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(owner))))
    except (OSError, TypeError, SyntaxError):
        return ""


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
    return digest(choice.version, source, settings, sorted(choice.options.items()) or None)[:12]
