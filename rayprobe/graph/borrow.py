"""Puts a user's module in the state that analysis needs, and hands it back as it was."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.devices import make_cuda_repeatable, use_full_precision


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode, on `device`, at full float32 precision, whatever the caller's grad mode."""
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.no_grad())
        if device.type in ("cpu", "cuda"):
            undo.enter_context(torch.autocast(device.type, enabled=False))
        use_full_precision(device, undo)
        if device.type == "cuda":
            make_cuda_repeatable(module, undo)
        for part in module.modules():
            undo.callback(setattr, part, "training", part.training)
            part.training = False
            _substitute_tensors(part, device, undo)
            if isinstance(part, nn.DataParallel):  # Without devices, it only calls what it wraps.
                undo.callback(setattr, part, "device_ids", part.device_ids)
                part.device_ids = []
            _run_eagerly(part, undo)
        with suppress(NotImplementedError):  # An exported module's mode was fixed by its export.
            module.eval()
        yield


def unwrapped(module: nn.Module) -> nn.Module:
    """What `torch.compile` and `DistributedDataParallel` wrap. No other process need then join."""
    if isinstance(module, nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    compiled = module._modules.get("_orig_mod")
    return module if compiled is None else unwrapped(compiled)


def _run_eagerly(part: nn.Module, undo: ExitStack) -> None:
    """Every new batch size would be compiled again, and use up the user's cache of graphs."""
    own = vars(part)
    if own.get("_compiled_call_impl") is not None:
        undo.callback(own.__setitem__, "_compiled_call_impl", own["_compiled_call_impl"])
        own["_compiled_call_impl"] = None
    if "_orig_mod" in part._modules and "forward" in own:
        undo.callback(own.__setitem__, "forward", own["forward"])
        own["forward"] = part._modules["_orig_mod"]


def _substitute_tensors(part: nn.Module, device: torch.device, undo: ExitStack) -> None:
    """Stand-ins take any gradient, buffer update or move, so the user's tensors never do."""
    table: Any
    for table in (part._parameters, part._buffers):
        for name, tensor in list(table.items()):
            if tensor is None:
                continue
            if is_lazy(tensor):
                raise RayprobeError(
                    f"The model's {type(part).__name__} has no weights yet. Load them, or run the "
                    "model once."
                )
            undo.callback(table.__setitem__, name, tensor)
            is_parameter = isinstance(tensor, nn.Parameter)
            stand_in = tensor.detach().to(device, copy=tensor.is_inference() or not is_parameter)
            table[name] = nn.Parameter(stand_in, requires_grad=False) if is_parameter else stand_in
    for name, value in list(vars(part).items()):
        if not name.startswith("_flat_weights") and (moved := _moved(value, device)) is not value:
            undo.callback(vars(part).__setitem__, name, value)
            vars(part)[name] = moved


def _moved(value: Any, device: torch.device) -> Any:
    """A plain attribute on `device`, which `Module.to` would leave behind."""
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) in (list, tuple) and any(isinstance(item, Tensor) for item in value[:1]):
        items = [_moved(item, device) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    return value


@contextmanager
def watching(
    module: nn.Module,
    on_output: Callable[[str, Tensor], Tensor | None],
    stack: list[str] | None = None,
) -> Iterator[None]:
    """Shows `on_output` each submodule's output under its tap name; a second call is `name#2`.

    Args:
        module: Each call of it starts the count again.
        on_output: Sees the first entry of a tuple. A tensor that it returns replaces a plain
            output.
        stack: Is kept equal to the names of the submodules that are running.
    """
    calls: Counter[str] = Counter()
    running = [] if stack is None else stack

    def leave(name: str, _module: nn.Module, _inputs: Any, output: Any) -> Tensor | None:
        running.pop()
        calls[name] += 1
        first = output[0] if isinstance(output, tuple | list) and output else output
        if not isinstance(first, Tensor):
            return None
        replacement = on_output(name if calls[name] == 1 else f"{name}#{calls[name]}", first)
        return replacement if first is output else None

    def enter(name: str, *_: Any) -> None:
        running.append(name) if name else calls.clear()

    with ExitStack() as undo:
        for name, part in module.named_modules():
            if not isinstance(part, torch.jit.ScriptModule):
                undo.callback(part.register_forward_pre_hook(partial(enter, name)).remove)
                if name:
                    undo.callback(part.register_forward_hook(partial(leave, name)).remove)
        yield
