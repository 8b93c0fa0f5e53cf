"""Finds out whether named weights fit a module exactly."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from rayprobe.common.errors import describe
from rayprobe.zoo.checkpoints.readings import with_versions

_NAMES_SHOWN = 5


class Misfit(NamedTuple):
    problems: list[str]
    misshapen: bool
    channels: int | None = None  # What the saved model's input has, if that is what differs.


class Fitting:
    """Tries weights on a module, and can put its own back."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.current = module.state_dict(keep_vars=True)
        values = {name: value for name, value in self.current.items() if _has_values(value)}
        self._shapes = {name: tuple(value.shape) for name, value in values.items()}
        copies = {name: value.detach().clone() for name, value in values.items()}
        self._before = with_versions(self.current, copies)

    def load(self, saved: Mapping[str, Any]) -> Misfit | None:
        shapes = self._shapes
        current = self.current
        misshapen = {
            name: f"{name} is {tuple(value.shape)} in the file and {shapes[name]} in the model"
            for name, value in saved.items()
            if name in shapes and isinstance(value, Tensor) and tuple(value.shape) != shapes[name]
        }
        # Loading comes before judging, because a module may translate its older versions' names.
        fitting = with_versions(saved, {k: v for k, v in saved.items() if k not in misshapen})
        try:
            missing, unexpected = self._module.load_state_dict(fitting, strict=False)
        except (RuntimeError, ValueError, TypeError, AttributeError, LookupError) as error:
            return Misfit([describe(error)[:500]], bool(misshapen))
        # safetensors keeps one name of a tied weight, and evaluation never reads a batch count.
        given = {id(current[name]) for name in saved if name in current}
        missing = [
            name
            for name in missing
            if id(current.get(name)) not in given and not name.endswith("num_batches_tracked")
        ]
        found = {
            "missing from the file": missing,
            "unexpected in the file": unexpected,
            "of another shape": list(misshapen.values()),
        }
        problems = [f"{len(names)} {kind}: {some(names)}" for kind, names in found.items() if names]
        if not problems:
            return None
        return Misfit(problems, bool(misshapen), self._other_channels(saved))

    def _other_channels(self, saved: Mapping[str, Any]) -> int | None:
        """The channels that the file's first convolution reads, if it differs only in those."""
        first = next((name for name in self._shapes if self._is_convolution(name)), None)
        if first is None or not isinstance(saved.get(first), Tensor) or saved[first].ndim != 4:
            return None
        filters, channels, *kernel = saved[first].shape
        own_filters, own_channels, *own_kernel = self._shapes[first]
        if (filters, kernel) == (own_filters, own_kernel) and channels != own_channels:
            return channels
        return None

    def _is_convolution(self, name: str) -> bool:
        return name.endswith("weight") and len(self._shapes[name]) == 4

    def undo(self) -> None:
        self._module.load_state_dict(self._before, strict=False)


def some(names: list[str]) -> str:
    more = "; …" if len(names) > _NAMES_SHOWN else ""
    return "; ".join(name[:200] for name in names[:_NAMES_SHOWN]) + more


def _has_values(entry: Any) -> bool:
    return isinstance(entry, Tensor) and not is_lazy(entry)
