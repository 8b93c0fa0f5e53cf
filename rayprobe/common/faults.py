"""Tells a fault of the machine, which may pass, from one that belongs to an input."""

import errno
from collections.abc import Iterator

import torch

from rayprobe.common.errors import RayprobeError, describe

# What a single file can be wrong with. Any other error number speaks of the machine.
_OF_ONE_FILE = {errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ELOOP, errno.EINVAL, None}
_MEMORY_WORDS = ("out of memory", "can't allocate memory", "invalid buffer size", "_alloc_failed")
_DEVICE_WORDS = ("cuda error", "cudnn error", "cudnn_status", "cublas_status", "mps backend")


class PassingFault(RayprobeError):
    """A fault that may pass. It stops a run, and is recorded against no input."""

    @classmethod
    def of(cls, error: BaseException) -> "PassingFault":
        return cls(f"Stopped by a fault that is no input's own: {describe(error)}")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU, MPS, cuBLAS and cuDNN raise a plain RuntimeError.
    return any(
        isinstance(cause, MemoryError | torch.cuda.OutOfMemoryError)
        or (isinstance(cause, RuntimeError) and _says(cause, *_MEMORY_WORDS))
        for cause in causes(error)
    )


def is_of_the_machine(error: BaseException) -> bool:
    return is_out_of_memory(error) or any(
        isinstance(cause, PassingFault | ConnectionError | TimeoutError)
        or (isinstance(cause, OSError) and cause.errno not in _OF_ONE_FILE)
        or (isinstance(cause, RuntimeError) and _says(cause, *_DEVICE_WORDS))
        for cause in causes(error)
    )


def stop_if_of_the_machine(error: BaseException) -> None:
    if isinstance(error, PassingFault):
        raise error
    if is_of_the_machine(error):
        raise PassingFault.of(error) from error


def _says(error: BaseException, *phrases: str) -> bool:
    return any(phrase in str(error).lower() for phrase in phrases)
