"""What a rule must say about an operation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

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
class Live:
    """Marks an argument that depends on the input."""

    value: Any


@dataclass(frozen=True, slots=True)
class Call:
    """A node with its arguments filled in."""

    node: Node
    args: list[Any]
    kwargs: dict[str, Any]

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


class Rule(ABC):
    """The verdict, the Jacobian and the proof are three readings of one rule."""

    @abstractmethod
    def objection(self, node: Node, live: set[int]) -> str | None:
        """Why this use is not piecewise linear, given the positions of its live arguments."""

    @abstractmethod
    def linearise(self, call: Call) -> tuple[Tensor, Pullback]:
        """The output, and the transpose of the operation's Jacobian at this point."""

    @abstractmethod
    def bound(self, call: Call) -> Band:
        """A band that contains the output wherever the arguments lie within theirs."""


class Switching(Rule):
    """An operation that is linear between the points at which its first argument switches it."""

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
