"""A batch of curves, in the form that searches, ladders and growth take rays in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.curves.corrupter import Corrupter
from rayprobe.graph.network import Network
from rayprobe.rays.geometry import Rays
from rayprobe.rays.threat import Threat
from rayprobe.schema.defaults import CurveEffort


@dataclass(frozen=True)
class Way:
    """One input's curve. It runs towards the corruption's end at `draw` 0, and away at 1."""

    corrupter: Corrupter
    sample: int
    draw: int

    @property
    def sign(self) -> int:
        return self.corrupter.corruption.sign * (-1) ** self.draw


class Curves(Rays):
    """Here ε is the distance from the unchanged strength, and there is no direction `u`."""

    is_straight = False

    def __init__(
        self,
        network: Network,
        threat: Threat,
        x: Tensor,
        ways: Sequence[Way],
        clean: Tensor,
        effort: CurveEffort,
    ) -> None:
        self._hold(network, threat, x, clean)
        self.ways = ways
        self.effort = effort
        corruptions = [way.corrupter.corruption for way in ways]
        self.ends = torch.tensor([one.reach for one in corruptions], dtype=torch.float64)
        self.has_whole_steps = torch.tensor([one.whole_steps for one in corruptions])
        self._starts = torch.tensor([one.start for one in corruptions], dtype=torch.float64)
        self._signs = torch.tensor([way.sign for way in ways])
        self._corrupters = {way.corrupter.label: way.corrupter for way in ways}
        labels = list(self._corrupters)
        self._kinds = torch.tensor([labels.index(way.corrupter.label) for way in ways])

    def by_corrupter(self, rows: Tensor) -> Iterator[tuple[Corrupter, Tensor]]:
        """Each with the places among `rows` that it applies to."""
        for kind, corrupter in enumerate(self._corrupters.values()):
            places = (self._kinds[rows] == kind).nonzero()[:, 0]
            if len(places):
                yield corrupter, places

    def other_ways(self) -> Tensor:
        """For each row, that of the same curve the other way; or itself, if there is none."""
        keys = [(way.corrupter.label, way.sample, way.draw) for way in self.ways]
        rows = {key: row for row, key in enumerate(keys)}
        others = [rows.get((label, sample, 1 - draw)) for label, sample, draw in keys]
        return torch.tensor([row if other is None else other for row, other in enumerate(others)])

    def samples(self, rows: Tensor) -> list[int]:
        return [self.ways[row].sample for row in rows.tolist()]

    def snapped(self, rows: Tensor, eps: Tensor) -> Tensor:
        return eps.round().where(self.has_whole_steps[rows], eps)

    def tolerance(self, rows: Tensor, eps: Tensor) -> Tensor:
        least = self.effort.finest_share * self.ends[rows]
        tolerance = torch.maximum(self.effort.located_within * eps, least)
        return tolerance.clamp(min=1).where(self.has_whole_steps[rows], tolerance)

    def unclipped(self, rows: Tensor, eps: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """A corruption runs at the model's precision. Where ε is not finite, nothing changes."""
        eps = eps.nan_to_num(nan=0, posinf=0).minimum(self.ends[rows])
        strengths = self._starts[rows] + self._signs[rows] * eps
        points = self.x[rows]
        for corrupter, places in self.by_corrupter(rows):
            samples = self.samples(rows[places])
            points[places] = corrupter.apply(points[places], strengths[places], samples)
        return points.cpu().double() if dtype == torch.float64 else points

    def realised(self, eps: Tensor) -> Tensor:
        """A strength is no distance, and nothing compares it with one."""
        return torch.full_like(eps, torch.nan)
