"""What a norm must say, and what most norms do alike."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.rays.vectors import dot, per_row

# A move within a box is found by Newton's method, to this share of the gain that it must bring.
_NEWTON_STEPS = 8
_NEWTON_TOLERANCE = 1e-4

# Clipping shortens a perturbation. The other features make up for it, in a few bounded rounds.
_ROUNDS_OF_MAKING_UP = 4
_MOST_MAKING_UP = 2


@dataclass(frozen=True)
class Room:
    """How far each feature can move within a box. `down` is at most 0, and `up` at least 0."""

    down: Tensor
    up: Tensor

    def __getitem__(self, rows: Tensor) -> "Room":
        return Room(self.down[rows], self.up[rows])

    def left_after(self, z: Tensor) -> "Room":
        return Room(self.down - z, self.up - z)

    def clamp(self, z: Tensor) -> Tensor:
        return z.clamp(self.down, self.up)

    def along(self, gradient: Tensor) -> Tensor:
        """How far each feature can move the way that its gradient points; 0 where it has none."""
        return self.up.where(gradient > 0, -self.down).where(gradient != 0, 0)


class Norm(ABC):
    """One way to measure a change: its mathematics, its words, and how attacks are tuned for it.

    Attributes:
        symbol: Its name in text.
        latex: Its name in LaTeX's mathematics.
        is_euclidean: Whether lengths stay the same under rotation.
        limits_each_feature: Whether a budget limits every feature by itself, so that its ball is
            a cube, and a budget can be read in grey levels.
        polishing_steps: The default steps of the attack `best`.
        targeted_step_factor: How many times as many of them a target gets.
    """

    symbol: str
    latex: str
    is_euclidean: bool
    limits_each_feature: bool
    polishing_steps: int
    targeted_step_factor: int

    @abstractmethod
    def length(self, vectors: Tensor) -> Tensor:
        """One for each row."""

    @abstractmethod
    def dual(self, gradient: Tensor) -> Tensor:
        """How far a linear function can rise over a distance of 1."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The vector of length 1 that goes furthest along `gradient`; 0 if that is 0."""

    @abstractmethod
    def within(self, vectors: Tensor, radius: Tensor) -> Tensor:
        """The nearest vectors that are no longer than `radius`."""

    @abstractmethod
    def per_feature(self, distance: float, features: int) -> float:
        """How far each feature moves if all move equally, for a change of this size."""

    @abstractmethod
    def definition(self, features: int, noun: str) -> str:
        """How a change is measured, in words. `noun` names one feature."""

    @abstractmethod
    def pictured(self, amount: str, noun: str) -> str:
        """A change in words, where `amount` is what `per_feature` gave, with its unit."""

    def resized(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """The vectors scaled to these lengths. One that has no length stays zero."""
        factors = (lengths / self.length(vectors)).nan_to_num(nan=0, posinf=0, neginf=0)
        return vectors * per_row(factors, vectors)

    def stretched(self, vectors: Tensor, lengths: Tensor, room: Room | None) -> Tensor:
        """The vectors scaled so that, once clipped, they have about these lengths and no more."""
        vectors = self.resized(vectors, lengths)
        if room is None:
            return vectors
        for _ in range(_ROUNDS_OF_MAKING_UP):
            shortfall = (lengths / self.length(room.clamp(vectors))).nan_to_num(nan=1)
            vectors = vectors * per_row(shortfall.clamp(max=_MOST_MAKING_UP), vectors)
        return room.clamp(vectors)

    def furthest(self, gradient: Tensor, radius: Tensor, room: Room | None) -> Tensor:
        """The point within `radius` and the room that goes about furthest along `gradient`."""
        return self.stretched(self.steepest(gradient), radius, room)

    def most_gain(
        self, gradient: Tensor, radius: float, room: Room | None
    ) -> tuple[Tensor, Tensor]:
        """At least what a linear function can gain within `radius` and the room, and about where.

        Certificates rest on this bound. A feature that has no room up its gradient gains nothing.
        """
        if room is not None:
            gradient = gradient.where(room.along(gradient) > 0, 0)
        return radius * self.dual(gradient), radius * self.steepest(gradient)

    def step(
        self, z: Tensor, gradient: Tensor, length: Tensor, room: Room | None, has_target: bool
    ) -> Tensor:
        """The move of this `length` by which an attack turns `z` towards `gradient`."""
        return per_row(length, gradient) * self.steepest(gradient)

    def aim_within(self, gradient: Tensor, room: Room) -> Tensor:
        """The direction of the ray that gains most along `gradient`, if the ray is clipped."""
        return self.steepest(gradient)

    def shortest_move(self, gradient: Tensor, gain: Tensor, room: Room | None) -> Tensor:
        """The shortest move that adds `gain` to a linear function, or else the most it can."""
        along = self.steepest(gradient)
        multiple = (gain / dot(gradient, along)).nan_to_num(nan=0, posinf=0, neginf=0)
        if room is None:
            return per_row(multiple, along) * along

        # Features that reach a bound stop contributing, so the others must go further.
        gain_by_feature = gradient * along
        for _ in range(_NEWTON_STEPS):
            wanted = per_row(multiple, along) * along
            move = room.clamp(wanted)
            missing = gain - dot(gradient, move)
            is_short = missing > _NEWTON_TOLERANCE * gain
            # On another device, waiting for this answer would cost more than the steps it saves.
            if is_short.is_cpu and not is_short.any():
                break
            is_free = torch.eq(move, wanted, out=wanted)  # As numbers, which multiply far faster.
            # A move that is good enough stays, so that none depends on the rest of its batch.
            further = missing.where(is_short, 0) / dot(gain_by_feature, is_free)
            multiple = multiple + further.nan_to_num(nan=0, posinf=0, neginf=0)
        return move
