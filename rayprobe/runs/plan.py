"""Settles what a run is: its inputs, threat, directions and probes. This is the quick part."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rayprobe.attacks.aiming import choose_attack
from rayprobe.common.errors import RayprobeError
from rayprobe.data import sampling
from rayprobe.data.classes import Classes, check_classes
from rayprobe.data.threats import run_threats
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice, choose
from rayprobe.plugging.fingerprints import code_hash, operations_hash, weights_hash
from rayprobe.plugging.interfaces import Data, Model, digest
from rayprobe.probes.taps import choose_taps
from rayprobe.runs.directions import Given, choose_directions
from rayprobe.runs.job import Task
from rayprobe.schema.settings import AUTO, Settings
from rayprobe.store.arrays import plain

_MANY_CLASSES = 20
# By whether the model is heavy.
_SAMPLES = {False: 500, True: 50}
_PROBE_SAMPLES = {False: 5000, True: 2000}


class Plan:
    def __init__(
        self,
        network: Network,
        model: Model,
        settings: Settings,
        data: Data,
        probe_data: Data | None,
        example: Tensor,
        kept: list[int] | None,
    ) -> None:
        self.network = network
        self.settings = settings
        self.split = data.analysed
        # Inputs are read at float32 or better, so that their hashes do not depend on the model.
        self.reader = sampling.Reader(
            self.split, example.to(torch.promote_types(network.dtype, torch.float32))
        )
        self.restricted = kept is not None
        self.training = (
            (probe_data.training or probe_data.analysed) if probe_data else data.training
        )
        check_classes(model, network.module.width, [self.split, self.training])
        names = [
            list(split.feature_names)
            for split in (self.split, self.training)
            if split and split.feature_names
        ]
        if names[1:] and names[0] != names[1]:
            raise RayprobeError(
                "The probe data has other columns than the data, or has them in another order."
            )
        self.classes = Classes(kept or list(range(network.classes)))
        self.directions = choose_directions(settings)
        for direction in self.directions.values():
            if isinstance(direction.value, Given):
                direction.value.check(self.split.size, example.shape)
        self.attack = None if settings.attack is None else choose_attack(settings.attack)
        self.features = choose("tap", settings.features)
        self.probe = self._choose_probe()
        self.model = replace(model, taps=choose_taps(network, model, settings.taps))
        self.taps = list(self.model.taps or ()) if self.probe else []
        shares = self.probe is not None and self.training is None
        default = min(
            _SAMPLES[network.is_heavy], max(1, self.split.size // 2) if shares else math.inf
        )
        self.samples = sampling.choose_samples(
            self.split,
            int(default),
            settings.seed,
            settings.samples,
            settings.per_class,
            settings.indices,
        )
        self.threats = run_threats(self.reader, model, self.classes, self.samples, settings)
        self.probe_samples = settings.probe_samples or _PROBE_SAMPLES[network.is_heavy]
        self.identity = plain(self._identity())
        self.id = digest(self.identity)[:12]

    def task(self, samples: Any) -> Task:
        return Task(self.reader.read(samples), self.threats.of(samples))

    def _choose_probe(self) -> Choice | None:
        spec = self.settings.probe
        if spec == AUTO:
            labelled = (self.training or self.split).labels is not None
            few = self.restricted or self.network.classes <= _MANY_CLASSES
            spec = "logistic" if labelled and few else "logit"
        return None if spec is None else choose("probe", spec)

    def _identity(self) -> dict[str, Any]:
        """All that the results depend on. The device, the batch size and workers are not in it."""
        settings = self.settings
        probe = self.probe
        model = self.model
        choices = [*self.directions.values(), *([self.features, probe] if probe else [])]
        code = {choice.name: code_hash(choice) for choice in choices}
        random = any(getattr(one.value, "random", False) for one in self.directions.values())
        names = [str(name) for name in model.class_names or ()]
        return {
            "model": model.name,
            "weights_hash": weights_hash(model.module),
            "operations": operations_hash(self.network),
            "class_names": digest(names)[:8],
            "data": self.split.fingerprint,
            "labels": digest(self.split.labels, self.split.feature_names)[:8],
            "samples": f"{len(self.samples)} ({digest(self.samples)[:8]})",
            "classes": self.classes.kept if self.restricted else None,
            "directions": list(self.directions),
            "draws": settings.draws if random else 1,
            "baseline": digest(model.baseline)[:8],
            "bounds": digest(*(torch.as_tensor(bound).double() for bound in model.bounds))[:8],
            "eps_max": float(settings.eps_max) if settings.eps_max else AUTO,
            **self.threats.about,
            "all_crossings": settings.all_crossings,
            "prove": settings.prove,
            "budget": settings.budget,
            "isotropic": self.attack and self.attack.label,
            "at": settings.at,
            "witnesses": settings.witnesses,
            "probe": probe and probe.label,
            "features": probe and self.features.label,
            "taps": self.taps,
            "probe_data": probe and self.training and self.training.fingerprint,
            "probe_samples": probe and self.probe_samples,
            "augment": probe and settings.augment,
            "seed": int(settings.seed),
            "plugin_code": code
            | ({f"attack {self.attack.name}": code_hash(self.attack)} if self.attack else {}),
        }
