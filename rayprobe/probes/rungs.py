"""Reads every tap's probe, and the network, in one forward pass."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from rayprobe.errors import RayprobeError
from rayprobe.graph.network import Network
from rayprobe.interfaces import Probe, Tap

NETWORK_RUNG = "network"
States = Mapping[str, Mapping[str, Tensor]]
"""Each tap's fitted probe, in the order of the taps."""


def read_features(tap: Tap, name: str, activation: Tensor) -> Tensor:
    features = tap(activation)
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(activation):
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise RayprobeError(
            f"The features of {name!r} must be a matrix with one row for each of "
            f"{len(activation)} inputs, not {found}."
        )
    return features.float()


class Rungs:
    def __init__(self, network: Network, tap: Tap, probe: Probe | None, states: States) -> None:
        self.network, self._tap, self._probe = network, tap, probe
        self.taps: Sequence[str] = tuple(states)
        self._states = {
            name: {key: value.to(network.device) for key, value in state.items()}
            for name, state in states.items()
        }

    def scores(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """One batch's logits, and its scores by input, rung and class."""
        logits, readings = self.network.tapped(x, self.taps, self._read)
        return logits, torch.stack([*readings, logits.float()], 1)

    def _read(self, name: str, activation: Tensor) -> Tensor:
        assert self._probe is not None
        scores = self._probe.scores(self._states[name], read_features(self._tap, name, activation))
        wanted = (len(activation), self.network.classes)
        if scores.shape != wanted:
            raise RayprobeError(
                f"The probe's scores have shape {tuple(scores.shape)}, not {wanted}: it must give "
                "one column for each class of the model."
            )
        return scores.float()


def gamma(scores: Tensor, *classes: Tensor) -> list[Tensor]:
    """By input and rung, how far each of `classes` is ahead of the best other class."""
    best = scores.amax(2)
    margins = []
    for k in classes:
        own = k.to(scores.device).clamp(min=0)[:, None, None].expand(-1, scores.shape[1], 1)
        score = scores.gather(2, own)[..., 0]
        runner_up = scores.scatter(2, own, -torch.inf).amax(2)
        margins.append((score - runner_up).where(best > -torch.inf, -torch.inf).cpu())
    return margins
