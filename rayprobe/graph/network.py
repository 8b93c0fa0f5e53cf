"""A classifier as the rest of the engine sees it, verified or not."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rayprobe.common.errors import RayprobeError, describe, warn
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.graph.borrow import borrowed, watching
from rayprobe.graph.devices import has_float64, resolve_device
from rayprobe.graph.logits import Logits, look_like_probabilities
from rayprobe.graph.program import Program
from rayprobe.graph.steps import units
from rayprobe.graph.verdict import examine

T = TypeVar("T")
Linearised = tuple[Tensor, Callable[[Tensor], Tensor]]

INPUT_TAP = "input"
# Units in a batch's widest layer. Past this a CPU's caches overflow, and larger batches are slower.
_UNITS_PER_BATCH = {"cpu": 3_000_000, "cuda": 100_000_000, "mps": 25_000_000}
# Past this many units an evaluation costs milliseconds, and grids are made coarser.
_HEAVY_UNITS = 500_000
_ONE_AT_A_TIME = (
    "\nIt takes one input at a time. Let it take any batch, as with x.view(len(x), -1), or wrap it "
    "in a module that returns torch.cat([model(one[None]) for one in x]), whose margins are only "
    "bracketed."
)


class NoGradient(RayprobeError):
    def __str__(self) -> str:
        return "The model's logits have no gradient; gaussian rays and --attack strong need none."


class Network:
    """Use it only inside `open_network`.

    Attributes:
        graph: Its operations, if it can be replayed from them, at any precision.
        boundable: Whether its logits can be bounded on a cell of a ray, which a proof needs.
        piecewise_linear: Whether it is linear between the points at which its units switch.
        recorded: The operations of one pass, even if they cannot be replayed.
        learnt: What provers have found out about it, which holds for every ray.
        layers: The shape of each submodule call's output for one input, in the order of the calls.
        units: All layers' units together, a measure of the cost of one input.
        group_size: The batch size that suits the model. Directions always use it, since an
            iterated attack can amplify the rounding that differs between batch sizes.
        batch_size: The batch size for everything else.
    """

    def __init__(self, module: nn.Module, example: Tensor, keep: Sequence[int] | None) -> None:
        self.example = example
        self.dtype = example.dtype
        self.device = example.device
        pair = torch.stack([example, example])
        self.layers = {INPUT_TAP: tuple(example.shape)}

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
            raise RayprobeError(
                f"The model fails on a batch of shape {tuple(pair.shape)}: {describe(error)}"
                + _ONE_AT_A_TIME * _takes(module, example[None])
            ) from error
        if not logits.isfinite().all():
            raise RayprobeError("The model gives NaN or infinite logits for a finite input.")
        self.classes = logits.shape[1]
        sizes = [math.prod(shape) for shape in self.layers.values()]
        examination = examine(self.module, example, 1 if sum(sizes) > _HEAVY_UNITS else 12)
        self.verdict = examination.verdict
        self.recorded = examination.recorded
        self.graph = examination.graph
        self.boundable = self.module.mask_is_fixed = self.graph is not None
        self.piecewise_linear = self.verdict.piecewise_linear
        if not self.graph and look_like_probabilities(logits):
            warn("The model's outputs look like probabilities. Margins and γ expect logits.")

        if self.graph:
            nodes = [self.graph.nodes[index] for index in self.graph.needed([self.graph.output])]
            sizes = [units(node.shape) for node in nodes if node.live] or sizes
        self.units = sum(sizes)
        self.widest = max(sizes)
        self.is_heavy = self.units > _HEAVY_UNITS
        self.weights = sum(parameter.numel() for parameter in module.parameters())
        self.group_size = self.batch_size = self.suitable_batch(self.device.type)
        self._programs: dict[object, Program] = {}
        self.learnt: dict[object, Any] = {}

    def suitable_batch(self, device_type: str) -> int:
        budget = _UNITS_PER_BATCH.get(device_type, _UNITS_PER_BATCH["cpu"])
        return 2 ** min(10, max(2, (budget // self.widest).bit_length() - 1))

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
        batches = x.split(self.batch_size)
        if self.graph:
            return torch.cat([self.program(dtype).logits(batch).cpu() for batch in batches])
        return torch.cat([self.module(self.place(batch)).cpu() for batch in batches])

    def linearise(self, x: Tensor, gradient: bool = True) -> Linearised:
        """The logits, and the map from weights on them to a gradient: analytic if verified."""
        if not gradient:
            return self.place(self.logits(x)), _no_pullback
        return self.program().linearise(x) if self.graph else self.autograd(x)

    def autograd(self, x: Tensor) -> Linearised:
        return by_autograd(self.module, self.place(x))

    def gradient(self, x: Tensor, weights: Tensor) -> Tensor:
        groups = zip(x.split(self.group_size), weights.split(self.group_size), strict=True)
        return torch.cat([self.linearise(inputs)[1](part) for inputs, part in groups])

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
                logits = self.module(x)
        if silent := [name for name in taps if name not in readings]:
            raise RayprobeError(f"These taps did not fire on this input: {', '.join(silent)}.")
        return logits, [readings[name] for name in taps]


def by_autograd(module: nn.Module, x: Tensor) -> Linearised:
    x = x.detach().requires_grad_()
    try:
        with torch.enable_grad():
            logits = module(x)
    except RuntimeError as error:
        if "requires grad" not in str(error):  # As when the model calls `.numpy()`.
            raise
        raise NoGradient from error
    if not logits.requires_grad:
        raise NoGradient

    def pullback(weights: Tensor) -> Tensor:
        # Unused, if the model detaches its input and only its weights have a gradient.
        (found,) = torch.autograd.grad(
            logits,
            x,
            weights.to(logits.dtype).to(logits.device),
            retain_graph=True,
            allow_unused=True,
        )
        return _no_pullback(weights) if found is None else found

    return logits.detach(), pullback


def _no_pullback(_: Tensor) -> Tensor:
    raise NoGradient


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
) -> Iterator[Network]:
    """`example` is one input. `keep` restricts the model to some of its classes."""
    if not isinstance(module, nn.Module):
        raise RayprobeError(f"The model must be a torch.nn.Module, not {type(module).__name__}.")
    tensors = chain(module.parameters(), module.buffers(), [example])
    like = next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))
    target = like.device if device is None else resolve_device(device)
    with borrowed(module, target):
        example = example.detach().nan_to_num(0, 0, 0).to(like.dtype).to(target)
        yield Network(module, example, keep)
