"""From settings to a job: the inputs, the probes and each direction's range."""

import math
import platform
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.data import sampling
from rayprobe.data.classes import Classes, check_classes
from rayprobe.errors import RayprobeError
from rayprobe.fingerprints import code_hash, weights_hash
from rayprobe.graph.network import Network
from rayprobe.interfaces import Data, Model, Split, digest
from rayprobe.options import Choice, choose
from rayprobe.probes import fitting as probing
from rayprobe.probes import scoring
from rayprobe.probes.taps import choose_taps
from rayprobe.progress import track
from rayprobe.rays.geometry import is_heavy
from rayprobe.rays.jacobian import jacobian_errors
from rayprobe.rays.threat import Threat
from rayprobe.runs import signatures
from rayprobe.runs.job import DirectionPlan, Job
from rayprobe.runs.pilot import Pilot, pilot_inputs
from rayprobe.runs.records import plain
from rayprobe.runs.settings import AUTO, Settings

_MANY_CLASSES = 20
# By whether the model is heavy.
_SAMPLES = {False: 500, True: 50}
_PROBE_SAMPLES = {False: 5000, True: 2000}
_HELD_OUT = {False: 10_000, True: 200}


def choose_directions(settings: Settings) -> dict[str, Choice]:
    chosen: dict[str, Choice] = {}
    for choice in (choose("direction", spec) for spec in settings.directions):
        if not callable(choice.value):
            raise RayprobeError(f"A direction must be a name or a callable, not {choice.value!r}.")
        if choice.label in chosen and not choice.installed:
            raise RayprobeError(f"Two directions are called {choice.label!r}. Give each a `.name`.")
        chosen[choice.label] = choice
    return chosen


class Plan:
    """Construction is quick, and settles what the run is. `prepare` does the slow part."""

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
        self.network, self.settings, self.split = network, settings, data.analysed
        # Inputs are read at float32 or better, so that their hashes do not depend on the model.
        self.example = example.to(torch.promote_types(network.dtype, torch.float32))
        self.restricted = kept is not None
        self.heavy = is_heavy(network)
        self.training = (
            (probe_data.training or probe_data.analysed) if probe_data else data.training
        )
        check_classes(model, network.module.width, [self.split, self.training])
        self.classes = Classes(kept or list(range(network.classes)))
        self.threat = Threat.of(settings.clip, model.bounds)
        self.directions = choose_directions(settings)
        self.features, self.probe = choose("tap", settings.features), self._choose_probe()
        self.model = replace(model, taps=choose_taps(network, model, settings.taps))
        self.taps = list(self.model.taps or ()) if self.probe else []
        shares = self.probe is not None and self.training is None
        default = min(_SAMPLES[self.heavy], max(1, self.split.size // 2) if shares else math.inf)
        self.samples = sampling.choose_samples(
            self.split,
            int(default),
            settings.seed,
            settings.samples,
            settings.per_class,
            settings.indices,
        )
        self.probe_samples = settings.probe_samples or _PROBE_SAMPLES[self.heavy]
        self.identity = plain(self._identity())
        self.id = digest(self.identity)[:12]

    def _choose_probe(self) -> Choice | None:
        spec = self.settings.probe
        if spec == AUTO:
            labelled = (self.training or self.split).labels is not None
            few = self.restricted or self.network.classes <= _MANY_CLASSES
            spec = "logistic" if labelled and few else "logit"
        return None if spec is None else choose("probe", spec)

    def _identity(self) -> dict[str, Any]:
        """All that the results depend on. The device, the batch size and workers are not in it."""
        settings, probe = self.settings, self.probe
        choices = [*self.directions.values(), *([self.features, probe] if probe else [])]
        random = any(getattr(one.value, "random", False) for one in self.directions.values())
        return {
            "model": self.model.name,
            "weights_hash": weights_hash(self.model.module),
            "data": self.split.fingerprint,
            "samples": f"{len(self.samples)} ({digest(self.samples)[:8]})",
            "classes": self.classes.kept if self.restricted else None,
            "directions": list(self.directions),
            "draws": settings.draws if random else 1,
            "baseline": digest(self.model.baseline)[:8],
            "eps_max": float(settings.eps_max) if settings.eps_max else AUTO,
            "clip": self.threat.box,
            "all_crossings": settings.all_crossings,
            "budget": settings.budget,
            "isotropic": settings.isotropic,
            "probe": probe and probe.label,
            "features": probe and self.features.label,
            "taps": self.taps,
            "probe_data": probe and self.training and self.training.fingerprint,
            "probe_samples": probe and self.probe_samples,
            "seed": int(settings.seed),
            "plugin_code": {choice.name: code_hash(choice) for choice in choices},
        }

    def prepare(self, earlier: Mapping[str, Any] | None) -> tuple[Job, dict[str, Any]]:
        """The job, and the content of `run.json`. An `earlier` attempt's decisions are kept."""
        settings = self.settings
        decisions, aims, jacobian = self._pilot()
        if earlier:
            decisions = earlier["plan"]
        job = Job(
            model=replace(self.model, data=None, prepare_image=None, prepare_array=None),
            example=self.example.to(self.network.dtype),
            classes=self.classes,
            restricted=self.restricted,
            directions=self.directions,
            courses=[DirectionPlan(**course) for course in decisions["courses"]],
            features=self.features.value,
            probe=self.probe.value if self.probe else None,
            states={},
            threat=self.threat,
            isotropic=settings.isotropic,
            effort=settings.effort,
            seed=int(settings.seed),
            device=str(settings.device or self.network.device),
            batch_size=settings.batch_size,
        )
        job, measured = self._with_probes(job)
        scores = signatures.of_rungs(job.rungs(self.network), self.example)
        behaviour = {"directions": aims, "rungs": scores}
        packages = ("rayprobe", "torch", "numpy", "scikit-learn")
        return job, {
            "id": self.id,
            "complete": False,
            "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
            "device": job.device,
            "settings": self.identity,
            "model": self._about_model(),
            "data": {"size": self.split.size, "own": settings.data is None},
            "verdict": asdict(self.network.verdict),
            "jacobian_error": jacobian,
            **measured,
            "plan": decisions,
            "signatures": behaviour,
        }

    def _about_model(self) -> dict[str, Any]:
        model = self.model
        return {
            "name": model.name,
            "plugin": model.facts.get("plugin"),
            "weights_hash": self.identity["weights_hash"],
            "parameters": self.network.weights,
            "input_shape": tuple(self.example.shape),
            "bounds": model.bounds,
            "classes": self.network.classes,
            "class_names": model.class_names and [str(name) for name in model.class_names],
            "notes": list(model.notes),
            "facts": model.facts,
        }

    def _pilot(self) -> tuple[dict[str, Any], dict[str, list[float]], dict[str, float] | None]:
        network, settings, chosen = self.network, self.settings, set(self.samples)
        order = [i for i in sampling.shuffled(self.split, settings.seed) if i in chosen]
        inputs = pilot_inputs(network, self.split, order, self.classes, self.example)
        pilot = Pilot(
            Scene(network, self.model, self.threat, int(settings.seed)), settings, *inputs
        )
        self.threat.check(pilot.x)
        pilot.check_isotropic()
        directions = list(self.directions.values())
        tried = [
            pilot.course(direction)
            for direction in track(directions, "Finding ranges", len(directions), settings.progress)
        ]
        rays = sum(course.draws for course, _ in tried)
        size = max(1, min(network.group_size, 128, 2048 // rays))
        decisions = {
            "samples": len(self.samples),
            "chunk_size": size,
            "chunks": math.ceil(len(self.samples) / size),
            "courses": [asdict(course) for course, _ in tried],
        }
        aims = {course.direction: signature for course, signature in tried if signature}
        few = pilot.x[: 1 if self.heavy else 8]
        return (
            decisions,
            aims,
            jacobian_errors(network, few) if network.graph and len(few) else None,
        )

    def _with_probes(self, job: Job) -> tuple[Job, dict[str, Any]]:
        settings, about = self.settings, None
        fitted_on: set[str] = set()
        if self.probe:
            data = self._probe_set()
            fitter = probing.Fitter(
                self.network, self.taps, self.features, self.probe, job.seed, settings.progress
            )
            states, cached = fitter.fitted(data, (self.identity["weights_hash"], self.classes.kept))
            job, fitted_on = replace(job, states=states), set(data.hashes)
        order = sampling.shuffled(self.split, settings.seed)
        if self.probe and self.training is None:
            used = set(data.samples)
            order = [sample for sample in order if sample not in used]
        clean, scores = scoring.score_held_out(
            job.rungs(self.network),
            self.split,
            order[: _HELD_OUT[self.heavy]],
            fitted_on,
            self.classes,
            self.example,
            settings.progress,
        )
        if self.probe:
            taps = [
                {"tap": tap, "features": width, "converged": _converged(states[tap]), **score}
                for tap, width, score in zip(
                    self.taps, fitter.widths(self.example), scores, strict=True
                )
            ]
            scoring.warn_about_probes(self.probe, data, taps, self.classes)
            about = {"fitted_on": len(data.samples), "cached": cached, "taps": taps}
        return job, {"held_out": clean, "probes": about}

    def _probe_set(self) -> probing.ProbeSet:
        source: Split = self.training or self.split
        order = sampling.shuffled(source, self.settings.seed)
        if self.training is None:
            chosen = set(self.samples)
            order = [sample for sample in order if sample not in chosen]
        batches = sampling.read_batches(self.split, self.samples if order else [], self.example, 32)
        analysed = {sampling.input_hash(x) for batch in batches for x in batch.x}
        return probing.gather(
            source, order, self.probe_samples, analysed, self.classes, self.example
        )


def _converged(state: Mapping[str, Tensor]) -> bool | None:
    return bool(state["converged"]) if "converged" in state else None
