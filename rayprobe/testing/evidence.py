"""Comparisons that the checks of several kinds share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn

from rayprobe.graph.randomness import global_seed
from rayprobe.plugging.interfaces import digest

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Failure(Exception):
    """What a check found, without a full stop. The check's remedy follows it."""


def generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def require_tensor(value: object, title: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise Failure(f"{title} is of type {type(value).__name__}, not a torch tensor")
    return value.detach().cpu()


def require_floating(value: Tensor, title: str) -> None:
    if value.dtype not in (torch.float32, torch.float64):
        raise Failure(f"{title} has dtype {value.dtype}")


def agree(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    """Equal up to `tolerance` of the largest finite value, and non-finite in the same places."""
    if first.shape != second.shape:
        return False
    first = first.double()
    second = second.double()
    scale = first.nan_to_num(0, 0, 0).abs().max().item() if first.numel() else 0
    return torch.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)


def require_repeatable(compute: Callable[[], Tensor]) -> None:
    with global_seed(1):
        first = compute()
    with global_seed(2):
        second = compute()
    if not agree(first, second):
        raise Failure("Two identical calls give different results")


def require_independent(
    compute: Callable[[list[int]], Tensor], size: int, tolerance: float = 1e-4
) -> None:
    """`compute(rows)` gives the results for a batch of those of the `size` inputs."""
    together = compute(list(range(size)))
    for rows, where in (([size - 1], "alone"), (list(range(size - 1, 0, -1)), "in another batch")):
        if not agree(together[rows], compute(rows), tolerance):
            raise Failure(f"An input gets a different result {where}")


@contextmanager
def unchanged(describe: Callable[[], Mapping[str, object]]) -> Iterator[None]:
    """`describe` names the values to watch."""

    def snapshot() -> dict[str, str]:
        return {name: digest(value) for name, value in describe().items()}

    before = snapshot()
    yield
    after = snapshot()
    if changed := [name for name in before | after if before.get(name) != after.get(name)]:
        more = f" and {len(changed) - 3} more" * (len(changed) > 3)
        raise Failure(f"The call changes {', '.join(changed[:3])}{more}")


def module_state(module: nn.Module) -> dict[str, object]:
    tensors = chain(module.named_parameters(), module.named_buffers())
    state: dict[str, object] = {f"the tensor {name!r}": tensor for name, tensor in tensors}
    for name, part in module.named_modules():
        title = repr(name) if name else "the model"
        state[f"the training mode of {title}"] = part.training
        state[f"the hooks of {title}"] = [list(getattr(part, table)) for table in _HOOKS]
    return state
