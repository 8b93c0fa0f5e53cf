"""Reads every tap's probe, and the network, in one forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from rayprobe.common.errors import RayprobeError
from rayprobe.graph.devices import has_float64
from rayprobe.graph.network import Network
from rayprobe.plugging.interfaces import Probe, Tap

NETWORK_RUNG = "network"
States = Mapping[str, Mapping[str, Tensor]]
"""Each tap's fitted probe, in the order of the taps."""


def on_device(value: Tensor, device: torch.device) -> Tensor:
    if value.dtype == torch.float64 and not has_float64(device):
        value = value.float()
    return value.to(device)


def read_features(tap: Tap, name: str, activation: Tensor) -> Tensor:
    features = tap(activation)
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(activation):
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise RayprobeError(
            f"The features of {name!r} must be a matrix with one row for each of "
            f"{len(activation)} inputs, not {found}."
        )
    return features.float()


@dataclass(frozen=True)
class Probes:
    """A run's fitted probes.

    Attributes:
        sources: For each tap in order, the tap whose probe it uses, or `None` if the model's own
            head reads it.
        states: The fitted probe of each such source.
    """

    features: Tap
    probe: Probe | None
    sources: Mapping[str, str | None] = field(default_factory=dict)
    states: States = field(default_factory=dict)


class Rungs:
    """Probes on a network's device. A rung is one tap's probe, or the network's own logits."""

    def __init__(self, network: Network, probes: Probes) -> None:
        self.network = network
        self._probes = probes
        self.taps: Sequence[str] = tuple(probes.sources)
        self.exact_taps = [tap for tap, source in probes.sources.items() if source is None]
        self._states = {
            name: {key: on_device(value, network.device) for key, value in state.items()}
            for name, state in probes.states.items()
        }

    def scores(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the scores by input, rung and class."""
        logits, (scores,) = scores_of([self], x)
        return logits, scores

    def read(self, name: str, features: Tensor) -> Tensor:
        assert self._probes.probe is not None
        scores = self._probes.probe.scores(self._states[name], features)
        wanted = (len(features), self.network.classes)
        if scores.shape != wanted:
            raise RayprobeError(
                f"The probe's scores have shape {tuple(scores.shape)}, not {wanted}: it must give "
                "one column for each class of the model."
            )
        return scores.float()


def scores_of(several: Sequence[Rungs], x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """In one pass, for probes that read the same features of the same taps."""
    passes = several[0].network.passes
    batches = passes.over(len(x), lambda batch: _scores_of_a_batch(several, x[batch]))
    logits, scores = zip(*batches, strict=True)
    return torch.cat(logits), [torch.cat(own) for own in zip(*scores, strict=True)]


def _scores_of_a_batch(several: Sequence[Rungs], x: Tensor) -> tuple[Tensor, list[Tensor]]:
    network = several[0].network
    probes = several[0]._probes

    def read(name: str, activation: Tensor) -> list[Tensor]:
        features = read_features(probes.features, name, activation)
        # Copied, because a score that is a view of the layer's output may be overwritten.
        return [rungs.read(name, features).clone() for rungs in several]

    logits, readings = network.tapped(x, list(probes.states), read)
    by_source = dict(zip(probes.states, readings, strict=True))
    scores = []
    for place in range(len(several)):
        by_rung = [
            logits.float() if source is None else by_source[source][place]
            for source in (*probes.sources.values(), None)
        ]
        scores.append(torch.stack(by_rung, 1))
    return logits, scores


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
