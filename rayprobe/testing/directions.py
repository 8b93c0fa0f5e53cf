"""Checks for directions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from rayprobe.api.boundaries import nearest
from rayprobe.attacks.aimer import Aimer
from rayprobe.plugging.interfaces import Aim, Context, References
from rayprobe.plugging.models import open_model
from rayprobe.rays.threat import Threat
from rayprobe.rays.threat_options import build_threat
from rayprobe.testing import evidence
from rayprobe.testing.evidence import Failure
from rayprobe.testing.samples import BATCH, inputs_for, small_model
from rayprobe.testing.suite import Suite, check, require_call

_GENEROUS_BUDGET = 3  # As a multiple of the furthest of the inputs' nearest boundaries.
_PAST_THE_END = 1.001


class DirectionChecks(Suite):
    kind = "direction"

    @cached_property
    def budgets(self) -> Sequence[float]:
        return ()

    @cached_property
    def inputs(self) -> Tensor:
        return inputs_for(self.subject.on or small_model())

    def threat(self) -> Threat:
        return Threat()

    @contextmanager
    def batch(
        self, rows: Sequence[int] = range(BATCH), seed: int = 0, dtype: torch.dtype = torch.float32
    ) -> Iterator[tuple[Tensor, Context]]:
        model = self.subject.on or small_model(dtype)
        with open_model(model, self.inputs[0]) as network:
            x = network.place(self.inputs[list(rows)])
            generators = [evidence.generator(seed * BATCH + row) for row in rows]
            others = References(
                self.inputs.flip(-1), torch.arange(BATCH) % network.classes, range(BATCH)
            )
            aimer = Aimer(network, model, references=others, budgets=self.budgets)
            context = aimer.context(self.threat(), x, rows, generators)
            with torch.enable_grad():
                yield x, context

    def aim(
        self, rows: Sequence[int] = range(BATCH), seed: int = 0, dtype: torch.dtype = torch.float32
    ) -> dict[str, Tensor]:
        with self.batch(rows, seed, dtype) as (x, context):
            result = self.value(x, context)
        parts = {"The direction": result}
        if isinstance(result, Aim):
            parts = {"The direction": result.direction, "The explanation": result.explanation}
        return {title: evidence.require_tensor(part, title) for title, part in parts.items()}

    def rays(
        self, rows: Sequence[int] = range(BATCH), seed: int = 0, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """Normalised as the engine would, since a direction's length does not matter."""
        vectors = self.aim(rows, seed, dtype)["The direction"].double().reshape(len(rows), -1)
        return vectors / vectors.norm(dim=1, keepdim=True)

    @check("Write it as `(x, context)`, with any options after a `*`.", essential=True)
    def signature(self) -> None:
        require_call(self.value, "It", "x", "context")

    @check("Return one vector per input, in the shape of x, for any batch size.", essential=True)
    def shape(self) -> None:
        for rows in (range(BATCH), [0]):
            wanted = (len(rows), *self.inputs.shape[1:])
            for title, part in self.aim(rows).items():
                if part.shape != wanted:
                    raise Failure(f"{title} has shape {tuple(part.shape)} where x has {wanted}")

    @check("x may be float32 or float64: convert what you make with `.to(x)`.", essential=True)
    def dtype(self) -> None:
        for dtype in (torch.float32, torch.float64):
            for title, part in self.aim(dtype=dtype).items():
                evidence.require_floating(part, title)

    @check("Guard divisions and logarithms, and give each ordinary input a ray.", essential=True)
    def finite(self) -> None:
        parts = self.aim()
        vectors = parts["The direction"].reshape(BATCH, -1)
        is_attack = self.kind == "attack" or getattr(self.value, "attack", False)
        if is_attack and not vectors.isnan().all():
            # An attack marks the inputs on which it fails with NaN.
            found = ~vectors.isnan().all(1)
            parts = {title: part[found] for title, part in parts.items()}
        for title, part in parts.items():
            if not part.isfinite().all():
                raise Failure(f"{title} holds NaN or infinity")
        if not vectors.any():
            raise Failure("The direction is zero for every input")

    @check("Work on a copy: `x.clone()`, and no methods that end in an underscore.")
    def inputs_untouched(self) -> None:
        with (
            self.batch() as (x, context),
            evidence.unchanged(lambda: {"x": x, "context.logits": context.logits}),
        ):
            self.value(x, context)

    @check("Undo every change, and remove hooks, in a `finally` block.")
    def model_untouched(self) -> None:
        with (
            self.batch() as (x, context),
            evidence.unchanged(lambda: evidence.module_state(context.model.module)),
        ):
            self.value(x, context)

    @check("Draw from `context.generators` alone, and keep nothing between calls.", essential=True)
    def same_seed(self) -> None:
        evidence.require_repeatable(self.rays)

    @check("Set `random = True` on it if, and only if, it draws from `context.generators`.")
    def random_declared(self) -> None:
        varies = not evidence.agree(self.rays(seed=0), self.rays(seed=1))
        if varies and not getattr(self.value, "random", False):
            raise Failure("It changes with the seed, but would get one ray whatever `draws` is")
        if not varies and getattr(self.value, "random", False):
            raise Failure("It is marked as random, but all its draws are the same")

    @check("Take no statistic over axis 0, and draw each row from its own generator.")
    def batch_independent(self) -> None:
        # Iterated attacks amplify the rounding that differs between batches, hence float64.
        tolerance = 1e-4 if self.subject.on is None else 0.05
        evidence.require_independent(
            lambda rows: self.rays(rows, dtype=torch.float64), BATCH, tolerance
        )


class AttackChecks(DirectionChecks):
    """An attack gets what `evaluate` gives one: the model's bounds, and a budget."""

    kind = "attack"

    def threat(self) -> Threat:
        model = self.subject.on or small_model()
        return build_threat(self.inputs.shape, model.bounds, clip=True)

    @cached_property
    def budgets(self) -> Sequence[float]:
        model = self.subject.on or small_model()
        distances = nearest(model, self.inputs, "best", clip=True).distance
        return [_GENEROUS_BUDGET * float(distances.nan_to_num(nan=0).max())]

    @classmethod
    def names(cls) -> list[str]:
        """An attack gets no further draws, so it need not say whether it is random."""
        return [name for name in super().names() if name != "random_declared"]

    @check("Return the change that is added to x, and not the changed input.")
    def flips(self) -> None:
        with self.batch() as (x, context):
            result = self.value(x.clone(), context)
            change = result.direction if isinstance(result, Aim) else result
            change = change.detach().to(x).nan_to_num(nan=0)
            points = context.threat.clip(x + _PAST_THE_END * change)
            has_flipped = context.module(points).argmax(1) != context.prediction
            is_near = context.threat.distance(change) <= _PAST_THE_END * self.budgets[0]
        if not (has_flipped & is_near).any():
            raise Failure(f"It flips no input within {_GENEROUS_BUDGET} times the distance needed")
