"""A classifier as the rest of the engine sees it, verified or not."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import TypeVar

import torch
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError, describe
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.common.timing import least_seconds
from rayprobe.graph.batch_sizes import (
    batch_that_fits,
    checked_at_other_sizes,
    suitable_batch,
    suitable_pool,
)
from rayprobe.graph.borrow import borrowed, watching
from rayprobe.graph.devices import has_float64, resolve_device
from rayprobe.graph.expectation import Averaged
from rayprobe.graph.gradients import Linearised, by_autograd, joined, no_pullback
from rayprobe.graph.logits import Logits
from rayprobe.graph.low_precision import InLowPrecision
from rayprobe.graph.memory import BatchSize
from rayprobe.graph.nodes import Graph
from rayprobe.graph.program import Program
from rayprobe.graph.rules import Taught, nothing_taught
from rayprobe.graph.steps import units
from rayprobe.graph.verdict import examine
from rayprobe.schema.defaults import defaults_for

T = TypeVar("T")

INPUT_TAP = "input"
_TIMED_INPUTS = 32
_HALF_PRECISION = (torch.float16, torch.bfloat16)
_ONE_AT_A_TIME = (
    "\nIt takes one input at a time. Let it take any batch, as with x.view(len(x), -1), or wrap it "
    "in a module that returns torch.cat([model(one[None]) for one in x]), whose margins are only "
    "bracketed."
)


class Network:
    """A classifier with what was found out by running it. Use it only inside `open_network`.

    Attributes:
        module: The user's, wrapped to give plain logits.
        answering: What gives this network's logits: `module`, or its mean over several draws, in
            full or low precision.
        graph: Its operations, if it can be replayed from them at any precision, and so bounded.
        recorded: The operations of one pass, even if they cannot be replayed.
        piecewise_linear: Whether it is linear between the points at which its units switch.
        layers: The shape of each submodule call's output for one input, in the order of the calls.
        units: All layers' units together, a measure of the cost of one input.
        widest: The units of its widest layer.
        defaults: How much work suits a model of its size.
        group_size: The batch size that suits the model. Gradients always use it, since an
            iterated attack can amplify the rounding that differs between batch sizes.
        passes: The batch size of passes that keep nothing for a gradient.
        pool_size: The most inputs that are attacked together, in several groups if need be.
        pools: The same, as far as memory allows at present.
    """

    def __init__(
        self,
        module: nn.Module,
        example: Tensor,
        keep: Sequence[int] | None,
        batch_size: int | None,
        taught: Taught,
    ) -> None:
        self.example = example
        self.dtype = example.dtype
        self.device = example.device
        self.weights = sum(parameter.numel() for parameter in module.parameters())
        self.layers = {INPUT_TAP: tuple(example.shape)}
        self._programs: dict[object, Program] = {}

        logits = self._first_pass(module, keep)
        self._one_draw: nn.Module = self.module
        self.answering: nn.Module = self.module
        self.classes = logits.shape[1]
        sizes = [math.prod(shape) for shape in self.layers.values()]
        found = examine(self.module, example, defaults_for(sum(sizes)).repeats, taught)
        if found.graph:
            sizes = _sizes_of_nodes(found.graph) or sizes
        self.units = sum(sizes)
        self.widest = max(sizes)
        self.defaults = defaults_for(self.units)
        fitting = batch_that_fits(self.units, example)
        self.group_size = min(suitable_batch(self.widest, self.device.type), fitting)
        self.pool_size = max(self.group_size, min(suitable_pool(self.units, example), fitting))
        self.passes = BatchSize(batch_size or self.group_size)
        self.pools = BatchSize(self.pool_size)

        largest_batch = max(self.group_size, self.batch_size)
        found = checked_at_other_sizes(found, self.module, example, largest_batch)
        self.verdict = found.verdict
        self.recorded = found.recorded
        self.graph = found.graph
        self.piecewise_linear = self.verdict.piecewise_linear
        self.module.mask_is_fixed = self.graph is not None

    def _first_pass(self, module: nn.Module, keep: Sequence[int] | None) -> Tensor:
        """Finds how to read the module's logits, and lists its layers. Gives those logits."""
        pair = torch.stack([self.example, self.example])

        def on_output(name: str, output: Tensor) -> None:
            if output.ndim and len(output) == len(pair) and output.is_floating_point():
                self.layers[name] = tuple(output.shape[1:])

        try:
            self.module = Logits(module, pair, keep)
            with watching(module, on_output):
                logits = self.module(pair)
        except RayprobeError:
            raise
        except Exception as error:
            stop_if_of_the_machine(error)
            message = f"The model fails on a batch of shape {tuple(pair.shape)}: {describe(error)}"
            if _takes(module, pair[:1]):
                message += _ONE_AT_A_TIME
            raise RayprobeError(message) from error
        if not logits.isfinite().all():
            raise RayprobeError("The model gives NaN or infinite logits for a finite input.")
        return logits

    def averaged(self, mean: Averaged) -> "Network":
        """The same network, whose logits and gradients are that `mean` of its module's."""
        return self._answered_by(mean)

    def in_low_precision(self) -> "Network":
        """The same network, roughly."""
        one_draw = InLowPrecision(self.module)
        network = self._answered_by(one_draw)
        network._one_draw = one_draw
        if isinstance(self.answering, Averaged):
            network.answering = self.answering.around(one_draw)
        return network

    def _answered_by(self, module: nn.Module) -> "Network":
        """The graph is not that module's, so nothing can be proved or solved on it."""
        network = copy.copy(self)
        network.graph = None
        network.piecewise_linear = False
        network.answering = module
        return network

    @property
    def is_averaged(self) -> bool:
        return isinstance(self.answering, Averaged)

    @property
    def batch_size(self) -> int:
        return self.passes.now

    @property
    def half_precision(self) -> torch.dtype | None:
        """The 16-bit type that it computes in, by its weights or under an autocast of its own."""
        nodes = self.recorded.nodes if self.recorded else []
        dtypes = {self.dtype, *(node.dtype for node in nodes if node.live)}
        return next((dtype for dtype in _HALF_PRECISION if dtype in dtypes), None)

    def program(self, dtype: torch.dtype | None = None, *, as_written: bool = False) -> Program:
        assert self.graph is not None
        dtype = dtype or self.dtype
        if (dtype, as_written) not in self._programs:
            stays = dtype != torch.float64 or has_float64(self.device)
            device = self.device if stays else torch.device("cpu")
            self._programs[dtype, as_written] = Program(self.graph, dtype, device, (), as_written)
        return self._programs[dtype, as_written]

    @cached_property
    def work(self) -> int:
        """One input's pass through the graph, in multiplications."""
        return 1 + sum(step.work for step in self.program().steps)

    def place(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).to(self.device)

    def logits(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """On the CPU. Only a verified model can be run at another `dtype` than its own."""
        return self._logits_on_the_device(x, dtype).cpu()

    def _logits_on_the_device(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        if not self.graph:
            return self.own_logits(x)
        program = self.program(dtype)
        return torch.cat(self.passes.over(len(x), lambda batch: program.logits(x[batch])))

    def own_logits(self, x: Tensor) -> Tensor:
        """From the user's module itself, on its device."""
        batches = self.passes.over(len(x), lambda batch: self.answering(self.place(x[batch])))
        return torch.cat(batches)

    def seconds_per_pass(self) -> float:
        """Of the user's module, for each input of a small batch."""
        batch = self.example.expand(min(self.batch_size, _TIMED_INPUTS), *self.example.shape)
        return least_seconds(lambda: self.own_logits(batch).cpu()) / len(batch)

    def linearise(self, x: Tensor, gradient: bool = True) -> Linearised:
        """The logits, and the map from weights on them to a gradient: analytic if verified."""
        if not gradient:
            return self.place(self._logits_on_the_device(x)), no_pullback
        of_a_group = self.program().linearise if self.graph else self.autograd
        return joined([of_a_group(group) for group in x.split(self.group_size)])

    def autograd(self, x: Tensor) -> Linearised:
        return by_autograd(self.answering, self.place(x))

    def gradient(self, x: Tensor, weights: Tensor) -> Tensor:
        def of_a_pool(pool: slice) -> Tensor:
            _, pullback = self.linearise(x[pool])
            return pullback(weights[pool])

        return torch.cat(self.pools.over(len(x), of_a_pool))

    def responds(self, x: Tensor) -> Tensor:
        """For each input, whether its logits have any gradient. Raises `NoGradient` if none can."""
        # Unequal weights, so that the classes' gradients do not cancel.
        weights = torch.linspace(1, 2, self.classes).exp().expand(len(x), -1)
        return (self.gradient(x, weights) != 0).flatten(1).any(1).cpu()

    def tapped(
        self, x: Tensor, taps: Sequence[str], read: Callable[[str, Tensor], T]
    ) -> tuple[Tensor, list[T]]:
        """One batch's logits, and what `read` makes of each tap before anything else runs."""
        readings: dict[str, T] = {}

        def on_output(name: str, value: Tensor) -> None:
            if name in taps:
                readings[name] = read(name, value)

        x = self.place(x)
        on_output(INPUT_TAP, x)
        if self.graph and not taps:
            return self.program().logits(x), []
        if self.graph:
            places = {name: self.graph.taps[name] for name in taps if name not in readings}
            if tuple(taps) not in self._programs:
                program = Program(self.graph, self.dtype, self.device, places.values())
                self._programs[tuple(taps)] = program

            def on_value(index: int, value: Tensor) -> None:
                for name, place in places.items():
                    if place == index:
                        on_output(name, value)

            logits = self._programs[tuple(taps)].logits(x, on_value)
        else:
            with watching(self.module.module, on_output):
                logits = self._one_draw(x)
        if silent := [name for name in taps if name not in readings]:
            raise RayprobeError(f"These taps did not fire on this input: {', '.join(silent)}.")
        return logits, [readings[name] for name in taps]


def _sizes_of_nodes(graph: Graph) -> list[int]:
    nodes = [graph.nodes[index] for index in graph.needed([graph.output])]
    return [units(node.shape) for node in nodes if node.live]


def _takes(module: nn.Module, batch: Tensor) -> bool:
    try:
        module(batch.clone())
    except Exception:
        return False
    return True


@contextmanager
def open_network(
    module: nn.Module,
    example: Tensor,
    device: str | torch.device | None = None,
    keep: Sequence[int] | None = None,
    batch_size: int | None = None,
    taught: Taught = nothing_taught,
) -> Iterator[Network]:
    """`example` is one input. `keep` restricts the model to some of its classes."""
    if not isinstance(module, nn.Module):
        raise RayprobeError(f"The model must be a torch.nn.Module, not {type(module).__name__}.")
    tensors = chain(module.parameters(), module.buffers(), [example])
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    target = like.device if device is None else resolve_device(device)
    with borrowed(module, target):
        example = example.detach().nan_to_num(0, 0, 0).to(like.dtype).to(target)
        yield Network(module, example, keep, batch_size, taught)
