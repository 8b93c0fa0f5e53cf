"""How far a change moves each tap, and how far apart clean inputs usually lie there."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.rays.threat import Threat
from rayprobe.rays.vectors import like, per_row

_LEAST_FOR_A_PAIR = 2


class Movement:
    """Its distances are Euclidean. Their first column is the input's, in the threat's scale."""

    def __init__(self, network: Network, taps: Sequence[str], scale: Tensor | None) -> None:
        self._network = network
        self._taps = taps
        self._scale = scale

    def between(self, x: Tensor, points: Sequence[Tensor]) -> Tensor:
        """From `x` to each of the `points`, by point, input and tap. A row of NaN costs nothing."""

        def of_a_batch(batch: slice) -> Tensor:
            clean = self._activations(x[batch])
            distances = torch.full((len(points), len(x[batch]), len(clean)), torch.nan).double()
            for place, own in enumerate(points):
                rows = own[batch].flatten(1).isfinite().all(1)
                if rows.any():
                    pairs = zip(self._activations(own[batch][rows]), clean, strict=True)
                    by_tap = [(moved - start[rows]).double().norm(dim=1) for moved, start in pairs]
                    distances[place, rows] = torch.stack(by_tap, 1)
            return distances

        return torch.cat(self._network.passes.over(len(x), of_a_batch), 1)

    def activations(self, x: Tensor) -> list[Tensor]:
        """A matrix for the input and for each tap."""
        batches = self._network.passes.over(len(x), lambda batch: self._activations(x[batch]))
        return [torch.cat(tap) for tap in zip(*batches, strict=True)]

    def noise_like(self, threat: Threat, changes: Tensor, draws: Tensor) -> Tensor:
        """Standard normal `draws`, within the threat's mask, each as long as its change."""
        noise = threat.in_units(draws)
        factors = self._scaled(changes).norm(dim=1) / self._scaled(noise).norm(dim=1)
        return noise * per_row(factors, noise)

    def _scaled(self, values: Tensor) -> Tensor:
        if self._scale is not None:
            values = values / like(self._scale, values)
        return values.flatten(1)

    def _activations(self, x: Tensor) -> list[Tensor]:
        def read(_name: str, values: Tensor) -> Tensor:
            # Copied, because an in-place operation may overwrite the layer's output.
            return values.reshape(len(values), -1).to("cpu", copy=True)

        _, activations = self._network.tapped(x, self._taps, read)
        return [self._scaled(x.to(self._network.dtype).double()), *activations]


def median_distance(rows: Tensor) -> float:
    """Over all pairs of rows, or 0 if there is no pair."""
    if len(rows) < _LEAST_FOR_A_PAIR:
        return 0.0
    return float(torch.pdist(rows.double()).nanquantile(0.5).nan_to_num(nan=0, posinf=0))
