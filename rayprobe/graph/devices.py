"""What devices can do, and the switches that an analysis sets and puts back."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import nn

from rayprobe.common.errors import RayprobeError

_backends: Any = torch.backends
_has_other_default = ContextVar("has_other_default", default=False)


def resolve_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).split(". ")[0].splitlines()[0]
        raise RayprobeError(f"Device {str(name)!r} cannot be used here: {reason}") from error


@cache
def has_float64(device: torch.device) -> bool:
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def free_memory(device: torch.device) -> int | None:
    """In bytes, with what torch holds in reserve. Only CUDA tells."""
    if device.type != "cuda":
        return None
    free, _ = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def unused_accelerator(device: torch.device) -> str | None:
    """The name of one that this machine has, if `device` is its CPU."""
    if device.type != "cpu":
        return None
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return None


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """The engine keeps its books on the CPU, whatever `torch.set_default_device` was given."""
    if torch.empty(0).is_cpu:  # On torch 2.4, `get_default_device` misses `with torch.device(…)`.
        yield
        return
    token = _has_other_default.set(True)
    try:
        with torch.device("cpu"):
            yield
    finally:
        _has_other_default.reset(token)


def default_for_the_model(device: torch.device) -> AbstractContextManager[object]:
    """A model that was written for another default device still makes its tensors where it runs."""
    if _has_other_default.get():
        return device
    return nullcontext()


def _set(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    if getattr(owner, name) != value:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def use_full_precision(device: torch.device, undo: ExitStack) -> None:
    """Turns TF32 off, touching no switch that only inherits its value."""
    if not hasattr(_backends.cudnn, "conv"):  # Before the tree of switches of torch 2.9.
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        _set(undo, _backends.cudnn, "allow_tf32", False)
        return
    products = [_backends.cuda.matmul, _backends.mkldnn.matmul]
    cudnn = [_backends.cudnn.conv, _backends.cudnn.rnn]
    coarse = any(
        one.fp32_precision not in ("none", "ieee") for one in (*products, _backends.mkldnn.conv)
    )
    if device.type != "cuda" and not coarse:
        return
    # Switches that were set no longer inherit, so defaults are left alone where cuDNN does not run.
    if device.type == "cuda":
        _turn_off_cudnns_older_switch(cudnn, undo)
    # From the root down, a switch that still differs from its parent was set by the user.
    for switch in (_backends, _backends.cudnn, _backends.mkldnn, _backends.mkldnn.conv):
        _set(undo, switch, "fp32_precision", "ieee")
    # The older switches must agree with these. Reading one raises if the user has mixed the two.
    if any(switch.fp32_precision != "ieee" for switch in products):
        for switch in products:
            own = switch.fp32_precision
            undo.callback(setattr, switch, "fp32_precision", "none" if own == "ieee" else own)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    _turn_off_cudnns_older_switch(cudnn, undo)
    for switch in cudnn:
        _set(undo, switch, "fp32_precision", "ieee")


def _turn_off_cudnns_older_switch(newer: list[Any], undo: ExitStack) -> None:
    """`cudnn.flags` reads it, and that raises unless it agrees with the `newer` ones."""
    if all(switch.fp32_precision == "tf32" for switch in newer):
        with suppress(RuntimeError):
            _set(undo, _backends.cudnn, "allow_tf32", False)


def make_cuda_repeatable(module: nn.Module, undo: ExitStack) -> None:
    _set(undo, _backends.cudnn, "benchmark", False)
    _set(undo, _backends.cudnn, "deterministic", True)
    if not torch.are_deterministic_algorithms_enabled():
        undo.callback(torch.use_deterministic_algorithms, False)
        torch.use_deterministic_algorithms(True, warn_only=True)
        undo.enter_context(warnings.catch_warnings())
        # They are raised in whichever module called the operation, and may span lines.
        warnings.filterwarnings("ignore", "(?s).*use_deterministic_algorithms", UserWarning)
    # cuDNN refuses a recurrent layer's backward pass in eval mode.
    if any(isinstance(part, nn.RNNBase) for part in module.modules()):
        _set(undo, _backends.cudnn, "enabled", False)
