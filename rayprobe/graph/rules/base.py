"""What a rule must say about an operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from rayprobe.graph.kernels import KERNELS
from rayprobe.graph.nodes import Node, map_leaves

Pullback = Callable[[Tensor], Sequence[Tensor]]
"""From the gradient at an operation's output to those at its input-dependent arguments."""


@dataclass(frozen=True, slots=True)
class Band:
    """Units on one cell of a ray: each stays within `radius` of the line from `start` to `end`."""

    start: Tensor
    end: Tensor
    radius: Tensor | None = None  # None is exactly zero.

    @classmethod
    def around(cls, start: Tensor, end: Tensor, below: Tensor, above: Tensor) -> "Band":
        """The band that reaches `below` under a line and `above` over it."""
        shift = (above - below).mul_(0.5)
        return cls(start + shift, end + shift, below + shift)


@dataclass(frozen=True, slots=True)
class Lines:
    """For each unit, a line below its activation and one above, on the range of its input."""

    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor


@dataclass(frozen=True, slots=True)
class Live:
    """Marks an argument that depends on the input."""

    value: Any


@dataclass(frozen=True, slots=True)
class Call:
    """A node with its arguments filled in."""

    node: Node
    args: list[Any]
    kwargs: dict[str, Any]
    kept: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)  # Lasts between calls.

    def magnitude(self, place: int) -> Any:
        """The absolute value of a constant argument."""
        value = self.args[place]
        if not isinstance(value, Tensor):
            return abs(value)
        if place not in self.kept or self.kept[place][0] is not value:
            # The most negative integer of a type is its own absolute value.
            self.kept[place] = value, (value if value.is_floating_point() else value.long()).abs()
        return self.kept[place][1]

    def filled(self, fill: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        return map_leaves(lambda leaf: fill(leaf.value) if type(leaf) is Live else leaf, self.args)

    def run(self, args: Sequence[Any]) -> Tensor:
        kernel = None if self.kwargs or self.node.pick else KERNELS.get(self.node.op)
        if kernel and (quick := kernel(*args)) is not None:
            return quick
        result = self.node.op(*args, **self.kwargs)
        return result if self.node.pick is None else result[self.node.pick]

    def on(self, first: Tensor) -> Tensor:
        """The result for another value of the first argument, the only live one."""
        return self.run([first, *self.args[1:]])


class Kind(Enum):
    """What an operation does to a line. Only the first two keep a model piecewise linear."""

    AFFINE = auto()
    SWITCHING = auto()
    CURVED = auto()


Form = TypeVar("Form")
Form_co = TypeVar("Form_co", covariant=True)


class Rewriter(Protocol[Form_co]):
    """The four forms that a certificate can bound on a ball. Each rule says which one it has."""

    @property
    def shape(self) -> torch.Size:
        """Of the operation's first argument."""

    def affine(self, rule: "Rule") -> Form_co:
        """The map whose transpose the rule's pullback is."""

    def kinks(self, knots: Sequence[float], slopes: Sequence[Any]) -> Form_co:
        """A function of one unit with these knots, and slopes before, between and after them."""

    def maxima(self, windows: Tensor) -> Form_co:
        """For each output, the largest of the inputs at these flat places."""

    def curve(self, lines: Callable[[Tensor, Tensor], Lines]) -> Form_co:
        """A function of one unit. From the ends of its range, `lines` holds it between two."""


class Rule(ABC):
    """The verdict, the Jacobian, the proof and the certificate are readings of one rule."""

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """Every rule must state it, so that none counts as piecewise linear by oversight."""

    @property
    def is_piecewise_linear(self) -> bool:
        return self.kind in (Kind.AFFINE, Kind.SWITCHING)

    @abstractmethod
    def objection(self, node: Node, live: set[int]) -> str | None:
        """Why this use is not piecewise linear, given the positions of its live arguments."""

    @abstractmethod
    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        """The output, and the transpose of the operation's Jacobian at this point."""

    @abstractmethod
    def bound(self, call: Call) -> Band:
        """A band that contains the output wherever the arguments lie within theirs."""

    @abstractmethod
    def rewrite(self, call: Call, rewriter: Rewriter[Form]) -> Form:
        """Its form in a certificate."""


class Switching(Rule):
    """An operation that is linear between the points at which its first argument switches it."""

    kind = Kind.SWITCHING
    breaks_once = True
    """Whether `breaks` finds all of a unit's switches, and not just one more."""

    @abstractmethod
    def breaks(self, call: Call, x: Tensor, joined: Tensor) -> tuple[Tensor, Tensor]:
        """Where units switch on the lines from rows of `x` to their `joined` neighbours.

        Each switch is a row and a fraction of the way to the next, both on the CPU.
        """

    def differing(self, call: Call, x: Tensor) -> Tensor:
        """How many units are on other pieces in rows 0 and 1, in rows 2 and 3, and so on."""
        rows, _ = self.breaks(call, x, torch.arange(len(x) - 1) % 2 == 0)
        return (rows // 2).bincount(minlength=len(x) // 2)

    # The oracle in `pieces` reads only these two, so that it shares nothing with the provers.

    @abstractmethod
    def pattern(self, call: Call, x: Tensor) -> Tensor:
        """Which linear piece each output unit is on."""

    @abstractmethod
    def switches(self, call: Call, start: Tensor, end: Tensor) -> list[Tensor]:
        """Fractions of the way from `start` to `end` at which units may switch, NaN for none.

        If a unit switches at all, at least one fraction is given for it.
        """


PRODUCT = "multiplies two values that depend on the input"
STEERED = "takes an index, mask or setting that depends on the input, so it can jump"
