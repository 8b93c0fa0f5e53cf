"""Identifies a model, and the code of a plugin."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayprobe.graph.devices import default_for_the_model
from rayprobe.graph.network import Network
from rayprobe.graph.nodes import leaves
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.interfaces import digest
from rayprobe.plugging.reachable import Reachable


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
    """Changes with what a pass computes, and with any code that the model can reach.

    The code covers the branches that this pass does not take.
    """
    module = network.module.module
    x = torch.stack([network.example, network.example])
    calls = _Calls([x, *module.parameters(), *module.buffers()])
    before = _code_of(module)
    with default_for_the_model(network.device), calls:
        module(x)
    after = _code_of(module)
    # What a pass changes, such as a count of calls, is state and not code.
    code = [(place, fact) for place, fact in after.items() if before.get(place) == fact]

    parts = list(module.modules())
    scripts = [str(getattr(part, "code", "")) for part in parts if _is_script(part)]
    layers = [repr(part) for part in parts if _is_torch_layer(part)]
    drawn_calls = None if network.verdict.random else calls.calls
    return digest(drawn_calls, code, scripts, layers)[:16]


def _code_of(module: nn.Module) -> dict[str, object]:
    reachable = Reachable()
    for name, part in module.named_modules():
        reachable.add_object(name, part)
    return reachable.facts


def _is_script(part: nn.Module) -> bool:
    return isinstance(part, torch.jit.ScriptModule)


def _is_torch_layer(part: nn.Module) -> bool:
    return type(part).__module__.startswith("torch.nn") and not list(part.children())


def code_hash(choice: Choice) -> str:
    """Changes when a plugin is edited, so that a run of the old code is not taken for a new one."""
    target = choice.value.func if isinstance(choice.value, partial) else choice.value
    reachable = Reachable()
    if inspect.isfunction(target):
        reachable.add_definition("", target)
    elif inspect.isroutine(target):
        reachable.add("", target)
    else:
        reachable.add_object("", target)

    source = None
    if choice.installed:  # Its helpers count as a library's, so its whole module is read.
        owner = target if inspect.isroutine(target) else type(target)
        with suppress(OSError, TypeError):
            source = inspect.getsource(inspect.getmodule(owner) or owner)
    # The default repr holds only an address.
    shown = None if " at 0x" in repr(target) else repr(target)
    options = sorted(choice.options.items())
    return digest(choice.version, list(reachable.facts.items()), source, shown, options)[:12]
