"""Tries each direction on a few inputs, to find its range and what proving it would cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene
from rayprobe.attacks.masking import masking_signs
from rayprobe.common.errors import RayprobeError, blamed, describe
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import Reader
from rayprobe.data.threats import Threats
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network, NoGradient
from rayprobe.plugging.choices import Choice
from rayprobe.rays.effort import NO_PROOF
from rayprobe.rays.geometry import Rays
from rayprobe.rays.measure import Grid, clean_logits, direction_faults, input_faults, measure
from rayprobe.rays.provers.choice import predicted_work
from rayprobe.rays.results import Status
from rayprobe.rays.threat import Threat, allowed
from rayprobe.runs import signatures
from rayprobe.runs.directions import is_nearest
from rayprobe.runs.job import DirectionPlan
from rayprobe.schema.settings import Settings

_REACH = 1000  # The pilot looks this many input norms away.
_MOST_TRIED = 2000
_FRACTIONS = torch.logspace(-7, 0, 22, dtype=torch.float64)
# By whether the model is heavy.
_FOR_RANGES = {False: 8, True: 6}
_FOR_MASKING = {False: 20, True: 3}


@dataclass(frozen=True)
class Trial:
    """Attributes:
    signature: Projections of its first ray, by which a resumed run knows the direction.
    worked_on: A sample that it gave a ray.
    work: The mean cost of proving a ray, if every ray is to be proved.
    """

    plan: DirectionPlan
    signature: list[float]
    worked_on: int | None
    work: float


@dataclass(frozen=True)
class Pilot:
    scene: Scene
    settings: Settings
    threat: Threat
    samples: list[int]
    x: Tensor
    clean: Tensor

    def check_attack(self, attack: Choice) -> None:
        """An attack that cannot work stops the run now. Ours can only lack a gradient."""
        if not self.samples or attack.name == "strong":
            return
        network = self.scene.network
        x = self.x[:1]
        try:
            if attack.name in ("deepfool", "ddn", "best") and attack.installed:
                network.gradient(x, self.clean[:1])
            else:
                self._aimed(attack, attack.label)
        except (NoGradient, RuntimeError) as error:
            stop_if_of_the_machine(error)
            raise RayprobeError(
                f"The nearest boundary cannot be searched for. {describe(error)} Use --attack "
                "strong, or --isotropic none to go without it."
            ) from error

    def masking(self) -> dict[str, int] | None:
        rows = list(range(len(self.samples)))[: _FOR_MASKING[self.scene.network.is_heavy]]

        def work(some: Sequence[int]) -> dict[str, int]:
            return masking_signs(
                self.scene,
                self.threat[list(some)],
                self.x[list(some)],
                [self.samples[row] for row in some],
            )

        found = [
            signs
            for _, signs in isolated(self.scene.network, work, rows)
            if isinstance(signs, dict)
        ]
        return {name: sum(signs[name] for signs in found) for name in found[0]} if found else None

    def trial(self, label: str, direction: Choice) -> Trial:
        network = self.scene.network
        settings = self.settings
        attack, random, path = (
            bool(getattr(direction.value, name, False)) for name in ("attack", "random", "path")
        )
        rows, u = ([], self.x[:0]) if is_nearest(direction) else self._aimed(direction, label)
        eps_max = None if path or is_nearest(direction) else float(settings.eps_max or 1)
        signature = []
        work = 0.0
        if rows:
            rays = Rays(network, self.threat[rows], self.x[rows], u, self.clean[rows])
            lengths = self.threat.distance(allowed(self.threat[rows], u))
            if eps_max and not settings.eps_max:
                eps_max = self._range(rays)
            if settings.prove == "always" and network.boundable:
                ends = lengths if path else torch.full_like(lengths, eps_max or 0)
                work = float(predicted_work(rays, torch.fmin(_roughly(rays, ends), ends)).mean())
            signature = [] if direction.installed or attack else signatures.of_direction(u[0])
        provable = network.boundable and settings.budget > 0
        draws = settings.draws if random else 1
        plan = DirectionPlan(
            label, draws, eps_max, provable, attack or is_nearest(direction), random, path
        )
        return Trial(plan, signature, self.samples[rows[0]] if rows else None, work)

    def _aimed(self, direction: Choice, label: str) -> tuple[list[int], Tensor]:
        """A direction that works on none of the pilot's inputs is a mistake, and stops the run."""

        def work(rows: Sequence[int]) -> Tensor:
            some = list(rows)
            return self.scene.aim(
                self.threat[some], direction, self.x[some], [self.samples[i] for i in some]
            )[0]

        few = range(len(self.samples))[: _FOR_RANGES[self.scene.network.is_heavy]]
        results = list(isolated(self.scene.network, work, few))
        errors = [result for _, result in results if isinstance(result, Exception)]
        if errors and len(errors) == len(results):
            with blamed(f"The direction {label!r}"):
                raise errors[0]
        rows = [row for part, u in results if isinstance(u, Tensor) for row in part]
        u = torch.cat([self.x[:0].double(), *(u for _, u in results if isinstance(u, Tensor))])
        faults = direction_faults(u, self.threat[rows]) if rows else []
        may_fail = any(getattr(direction.value, name, False) for name in ("attack", "references"))
        if (
            set(faults) == {Status.NO_DIRECTION}
            and not may_fail
            and direction.value is not self.settings.attack
        ):
            raise RayprobeError(f"The direction {label!r} returns NaN or infinity.")
        usable = [place for place, fault in enumerate(faults) if fault is None]
        return [rows[place] for place in usable], u[usable]

    def _range(self, rays: Rays) -> float:
        scale = float((rays.size(rays.rows, 0) / rays.stride).median())
        found = _roughly(rays, torch.full((len(rays),), _REACH * scale, dtype=torch.float64))
        return _range(found[found.isfinite()], scale, 1e-3 / max(1, float(rays.stride.median())))


def _roughly(rays: Rays, ends: Tensor) -> Tensor:
    try:
        return measure(rays, ends, NO_PROOF, Grid(_FRACTIONS, share=math.inf, exact=False)).distance
    except Exception as error:  # The run isolates whichever ray this was, and names the error.
        stop_if_of_the_machine(error)
        return ends * math.inf


def _range(margins: Tensor, scale: float, least: float) -> float:
    """Well past the pilot's margins, and further where they are small beside the input itself.

    Margins along gradients spread over orders of magnitude; those along random rays, which are
    comparable with the input's norm, do not.
    """
    if not len(margins):
        return _rounded_up(10 * scale)
    largest = float(margins[margins <= 100 * margins.median()].max())
    return _rounded_up(max(3 * largest, min(100 * largest, scale / 2), least))


def _rounded_up(value: float) -> float:
    power = math.floor(math.log10(value))
    return next(r for digit in (1, 2, 5, 10) if (r := float(f"{digit}e{power}")) >= value)


def pilot_inputs(
    network: Network, reader: Reader, threats: Threats, order: Sequence[int], classes: Classes
) -> tuple[list[int], Tensor, Tensor]:
    """The first samples in `order` that will have rays, with their inputs and logits."""
    count = max(_FOR_RANGES[network.is_heavy], _FOR_MASKING[network.is_heavy])
    samples = list[int]()
    x = reader.example[None][:0]
    clean = torch.empty(0, network.classes, dtype=torch.float64)
    for batch in reader.batches(order[:_MOST_TRIED], 1):
        try:
            logits = clean_logits(network, batch.x) if batch.readable else None
        except Exception as error:  # The run meets this input again, and names the error.
            stop_if_of_the_machine(error)
            continue
        if logits is None or input_faults(logits, threats.whole[batch.samples]) != [None]:
            continue
        if batch.labels[batch.samples[0]] in (-1, classes.kept[int(logits.argmax())]):
            samples += batch.samples
            x = torch.cat([x, batch.x])
            clean = torch.cat([clean, logits])
        if len(samples) == count:
            break
    return samples, x, clean
