"""Tries each direction on a few inputs, to find its range and whether proofs are in reach."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.aiming import Scene, choose_attack
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import read_batches
from rayprobe.errors import RayprobeError, blamed, describe
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network
from rayprobe.interfaces import Split
from rayprobe.options import Choice
from rayprobe.rays.effort import NO_PROOF
from rayprobe.rays.geometry import Rays, is_heavy
from rayprobe.rays.measure import Grid, clean_logits, direction_faults, input_faults, measure
from rayprobe.rays.proof import within_reach
from rayprobe.rays.results import Status
from rayprobe.runs import signatures
from rayprobe.runs.job import DirectionPlan
from rayprobe.runs.settings import Settings

_REACH = 1000  # The pilot looks this many input norms away.
_MOST_TRIED = 2000
_FRACTIONS = torch.logspace(-7, 0, 22, dtype=torch.float64)


@dataclass(frozen=True)
class Pilot:
    scene: Scene
    settings: Settings
    samples: list[int]
    x: Tensor
    clean: Tensor

    def check_isotropic(self) -> None:
        if self.settings.isotropic and not self.scene.network.graph and self.samples:
            try:
                self.scene.aim(choose_attack("deepfool:steps=1"), self.x[:1], [0])
            except (RayprobeError, RuntimeError) as error:
                raise RayprobeError(
                    f"The nearest boundary cannot be searched for. {describe(error)} "
                    "Use --isotropic none to go without it."
                ) from error

    def course(self, direction: Choice) -> tuple[DirectionPlan, list[float]]:
        """Also a few projections of its first ray, by which a resumed run knows the direction."""
        rows, u = self._aimed(direction)
        eps_max, provable, signature = (
            self.settings.eps_max or 1.0,
            self.scene.network.boundable,
            [],
        )
        if rows:
            rays = Rays(self.scene.network, self.scene.threat, self.x[rows], u, self.clean[rows])
            eps_max, provable = self._explore(rays)
            signature = signatures.of_direction(u[0])
        draws = self.settings.draws if getattr(direction.value, "random", False) else 1
        is_attack = bool(getattr(direction.value, "attack", False))
        provable = provable and self.settings.budget > 0
        course = DirectionPlan(direction.label, draws, float(eps_max), provable, is_attack)
        return course, [] if direction.installed or is_attack else signature

    def _aimed(self, direction: Choice) -> tuple[list[int], Tensor]:
        """A direction that works on none of the pilot's inputs is a mistake, and stops the run."""

        def work(rows: Sequence[int]) -> Tensor:
            return self.scene.aim(direction, self.x[list(rows)], [self.samples[i] for i in rows])[0]

        results = list(isolated(self.scene.network, work, range(len(self.samples))))
        errors = [result for _, result in results if isinstance(result, Exception)]
        if errors and len(errors) == len(results):
            with blamed(f"The direction {direction.label!r}"):
                raise errors[0]
        rows = [row for part, u in results if isinstance(u, Tensor) for row in part]
        u = torch.cat([self.x[:0].double(), *(u for _, u in results if isinstance(u, Tensor))])
        faults = direction_faults(u)
        if set(faults) == {Status.NO_DIRECTION} and not getattr(direction.value, "attack", False):
            raise RayprobeError(f"The direction {direction.label!r} returns NaN or infinity.")
        usable = [place for place, fault in enumerate(faults) if fault is None]
        return [rows[place] for place in usable], u[usable]

    def _explore(self, rays: Rays) -> tuple[float, bool]:
        scale = 1 + float(rays.norm.median())
        far = float(self.settings.eps_max or _REACH * scale)
        ends = torch.full((len(rays),), far, dtype=torch.float64)
        fractions = _FRACTIONS[0 if self.settings.eps_max is None else 9 :]
        try:
            found = measure(
                rays, ends, NO_PROOF, Grid(fractions, share=math.inf, exact=False)
            ).distance
        except Exception:  # The run isolates whichever ray this was, and names the error.
            found = ends * math.inf
        eps_max = far if self.settings.eps_max else _range(found[found.isfinite()], scale)
        return eps_max, within_reach(
            rays, found.nan_to_num(eps_max).clamp(max=eps_max), self.settings.budget
        )


def _range(margins: Tensor, scale: float) -> float:
    """Well past the pilot's margins, and further where they are small beside the input itself.

    Margins along gradients spread over orders of magnitude; those along random rays, which are
    comparable with the input's norm, do not.
    """
    if not len(margins):
        return _rounded_up(10 * scale)
    largest = float(margins[margins <= 100 * margins.median()].max())
    return _rounded_up(max(3 * largest, min(100 * largest, scale / 2), 1e-3))


def _rounded_up(value: float) -> float:
    power = math.floor(math.log10(value))
    return next(r for digit in (1, 2, 5, 10) if (r := float(f"{digit}e{power}")) >= value)


def pilot_inputs(
    network: Network, split: Split, order: Sequence[int], classes: Classes, example: Tensor
) -> tuple[list[int], Tensor, Tensor]:
    """The first samples in `order` that will have rays, with their inputs and logits."""
    count = 6 if is_heavy(network) else 8
    samples = list[int]()
    x, clean = example[None][:0], torch.empty(0, network.classes, dtype=torch.float64)
    for batch in read_batches(split, order[:_MOST_TRIED], example, 1):
        try:
            logits = clean_logits(network, batch.x) if batch.readable else None
        except Exception:  # The run meets this input again, and names the error.
            continue
        if logits is None or input_faults(logits) != [None]:
            continue
        if batch.labels[batch.samples[0]] in (-1, classes.kept[int(logits.argmax())]):
            samples += batch.samples
            x, clean = torch.cat([x, batch.x]), torch.cat([clean, logits])
        if len(samples) == count:
            break
    return samples, x, clean
