"""Makes a curve, from severity 0 to 5, of a function and five rows of constants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from rayprobe import Corruption, RayprobeError
from rayprobe_standard.corruptions import Shape, is_small
from rayprobe_standard.corruptions.photometry import Generators, by_picture

Constants = TypeVar("Constants", bound=NamedTuple)

_STRONGEST = 5
# A CPU takes a batch in parts of this many values, or 2 MB, which stay in its cache. At 224 px
# that measured 10% faster than half as many, and 15% faster than twice as many.
_VALUES_IN_A_PART = 2**19


@dataclass(frozen=True)
class Kind(Generic[Constants]):
    """One kind of both benchmarks. A call gives the corruption that suits a shape.

    Attributes:
        name: As the benchmarks spell it.
        function: Takes a batch, one row of constants for all of it, and generators if `random`.
        imagenet: The constants at each severity, from hendrycks/robustness at commit 8190fe3.
        cifar: The same for CIFAR-10-C.
        at_zero: What to replace in the first row so that nothing changes. Constants are then
            interpolated. Without it, the pictures of neighbouring severities are blended, which
            suits kinds that count pixels, passes or photons, and so would jump.
        words: Its name in a sentence, if that is not `name` with spaces.
    """

    name: str
    function: Callable[..., Tensor]
    imagenet: Sequence[Constants]
    cifar: Sequence[Constants]
    at_zero: Mapping[str, float] | None = None
    random: bool = False
    words: str | None = None
    note: str | None = None

    def __call__(self, shape: Shape) -> Corruption:
        table = self.cifar if is_small(shape) else self.imagenet
        if self.at_zero is None:
            function = partial(_blended, self.function, table)
            corners = 1
        else:
            unchanging = table[0]._replace(**self.at_zero)
            function = partial(_interpolated, self.function, [unchanging, *table])
            corners = None
        words = self.words or self.name.replace("_", " ")
        return Corruption(
            function,
            name=self.name,
            unit="severity",
            end=_STRONGEST,
            wording=words + " of severity {}",
            random=self.random,
            on_pixels=True,
            corners=corners,
            note=self.note,
        )


def _blended(
    function: Callable[..., Tensor],
    table: Sequence[Constants],
    x: Tensor,
    severity: Tensor,
    generators: Generators | None = None,
) -> Tensor:
    """A straight line from the picture at each whole severity to that at the next."""
    _check(severity)
    result = x * by_picture(1 - severity).clamp(min=0)
    for whole, constants in enumerate(table, start=1):
        shares = 1 - (severity - whole).abs()
        for rows in _in_parts(x, shares > 0):
            changed = _on_rows(function, constants, x, rows, generators)
            changed.clamp_(0, 1)  # Clipping the blend instead would bend the line.
            changed *= by_picture(shares[rows])
            result.index_add_(0, rows, changed)
    return result


def _interpolated(
    function: Callable[..., Tensor],
    table: Sequence[Constants],
    x: Tensor,
    severity: Tensor,
    generators: Generators | None = None,
) -> Tensor:
    """`table` starts at severity 0. Pictures of one severity are changed together."""
    _check(severity)
    result = x.clone()
    columns = list(zip(*table, strict=True))
    for own in set(severity.tolist()) - {0}:
        values = [float(np.interp(own, range(len(table)), column)) for column in columns]
        constants = table[0]._make(values)
        for rows in _in_parts(x, severity == own):
            result.index_copy_(0, rows, _on_rows(function, constants, x, rows, generators))
    return result


def _check(severity: Tensor) -> None:
    if not ((severity >= 0) & (severity <= _STRONGEST)).all():
        raise RayprobeError(f"A severity must lie between 0 and {_STRONGEST}.")


def _in_parts(x: Tensor, is_chosen: Tensor) -> Sequence[Tensor]:
    """The numbers of the chosen rows."""
    rows = is_chosen.nonzero()[:, 0]
    if not len(rows):
        return []
    if x.is_cpu:
        return rows.split(max(1, _VALUES_IN_A_PART // x[0].numel()))
    return [rows]


def _on_rows(
    function: Callable[..., Tensor],
    constants: NamedTuple,
    x: Tensor,
    rows: Tensor,
    generators: Generators | None,
) -> Tensor:
    # Half precision has no Fourier transform, and is too coarse for places in a picture.
    precision = torch.promote_types(x.dtype, torch.float32)
    pictures = x.index_select(0, rows).to(precision)
    if generators is None:
        return function(pictures, constants).to(x.dtype)
    # Copies, so that both severities of a blend get the same draws.
    copies = [torch.Generator().set_state(generators[row].get_state()) for row in rows.tolist()]
    return function(pictures, constants, copies).to(x.dtype)
