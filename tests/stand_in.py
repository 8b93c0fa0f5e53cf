"""A device that computes on the CPU and is as strict as a GPU, and as MPS where that is
stricter."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")  # Only its name is borrowed.
aten = torch.ops.aten
# As on a GPU, these take a copy's source, or indices, from the CPU.
_MIXED = {"copy_", "_to_copy", "index", "index_put", "index_put_", "_index_put_impl_"}


class Remote(torch.Tensor):
    has_float64 = False  # As on MPS. CUDA has it.

    @staticmethod
    def __new__(cls, held):
        if held.dtype == torch.float64 and not cls.has_float64:
            raise TypeError("The stand-in device has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"Remote({self.held})"

    def numpy(self):
        raise TypeError("The stand-in device has no NumPy view.")

    def tolist(self):
        return self.held.tolist()

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    name, tensors = (
        op._opname,
        [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)],
    )
    is_remote, wanted = any(isinstance(tensor, Remote) for tensor in tensors), kwargs.get("device")
    if not is_remote and wanted != DEVICE:
        return op(*args, **kwargs)
    strays = [tensor for tensor in tensors if not isinstance(tensor, Remote) and tensor.ndim]
    if name.startswith(("index", "_index")) and name in _MIXED and isinstance(args[0], Remote):
        strays = [tensor for tensor in strays if tensor.is_floating_point()]
    if is_remote and strays and name not in ("copy_", "_to_copy"):
        raise RuntimeError(f"{op} got tensors on the stand-in device and on the CPU.")
    if (
        "adaptive_avg_pool2d" in name
        and "backward" not in name
        and any(size % cells for size, cells in zip(args[0].shape[-2:], args[1], strict=True))
    ):
        raise RuntimeError("The stand-in device pools only to sizes that divide.")
    local = tree_map(
        lambda leaf: (
            leaf.held
            if isinstance(leaf, Remote)
            else torch.device("cpu")
            if isinstance(leaf, torch.device)
            else leaf
        ),
        (args, kwargs),
    )
    result = op(*local[0], **local[1])
    if (wanted is not None and wanted != DEVICE) or (
        name == "copy_" and not isinstance(args[0], Remote)
    ):
        return result
    result = tree_map(lambda leaf: Remote(leaf) if isinstance(leaf, torch.Tensor) else leaf, result)
    return return_and_correct_aliasing(op, args, kwargs, result) if is_remote else result


class _Allocator(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """`torch.tensor` goes round the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.tensor and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        return func(*args, **kwargs)


class Cramped(TorchDispatchMode):
    """Runs out of memory in any convolution of more than `limit` inputs."""

    def __init__(self, limit):
        super().__init__()
        self.limit = limit
        self.refused = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op._opname.startswith("convolution") and len(args[0]) > self.limit:
            self.refused += 1
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return op(*args, **(kwargs or {}))


@contextmanager
def stand_in():
    with _Literals(), _Allocator():
        yield DEVICE
