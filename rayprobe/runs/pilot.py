"""Tries each direction on a few inputs, to find its range and whether proofs are in reach."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rayprobe.attacks.nearest import attack
from rayprobe.data.classes import Classes
from rayprobe.data.sampling import read_batches
from rayprobe.errors import RayprobeError, blamed, describe
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network
from rayprobe.interfaces import Model, Split
from rayprobe.options import Choice
from rayprobe.rays import margins
from rayprobe.rays.geometry import Bounds, Rays, is_heavy
from rayprobe.rays.proof import Proof, within_reach
from rayprobe.rays.results import Status
from rayprobe.rays.search import Search
from rayprobe.runs import signatures
from rayprobe.runs.aiming import aim, seed_for
from rayprobe.runs.job import Course
from rayprobe.runs.settings import Settings

_REACH = 1000  # The pilot looks this many input norms away.
_MOST_TRIED = 2000
_FRACTIONS = torch.logspace(-7, 0, 22, dtype=torch.float64)


@dataclass(frozen=True)
class Pilot:
    network: Network
    model: Model
    settings: Settings
    bounds: Bounds
    samples: list[int]
    x: Tensor
    clean: Tensor

    def check_isotropic(self) -> None:
        if self.settings.isotropic and not self.network.verdict and self.samples:
            try:
                attack(self.network, self.bounds, self.x[:1], "deepfool", steps=1)
            except (RayprobeError, RuntimeError) as error:
                raise RayprobeError(
                    f"The nearest boundary cannot be searched for. {describe(error)} "
                    "Use --isotropic none to go without it."
                ) from error

    def course(self, direction: Choice) -> tuple[Course, list[float]]:
        """Also a few projections of its first ray, by which a resumed run knows the direction."""
        rows, u = self._aimed(direction)
        eps_max, provable, signature = self.settings.eps_max or 1.0, bool(self.network.verdict), []
        if rows:
            rays, clean = Rays(self.network, self.x[rows], u, self.bounds), self.clean[rows]
            eps_max, provable = self._explore(rays, clean)
            signature = signatures.of_direction(u[0])
        draws = self.settings.draws if getattr(direction.value, "random", False) else 1
        is_attack = bool(getattr(direction.value, "attack", False))
        provable = provable and self.settings.budget > 0
        course = Course(direction.label, draws, float(eps_max), provable, is_attack)
        return course, [] if direction.version or is_attack else signature

    def _aimed(self, direction: Choice) -> tuple[list[int], Tensor]:
        """A direction that works on none of the pilot's inputs is a mistake, and stops the run."""

        def work(rows: Sequence[int]) -> Tensor:
            seeds = [seed_for(self.settings.seed, self.samples[i], direction.name, 0) for i in rows]
            return aim(self.network, self.model, self.bounds, direction, self.x[list(rows)], seeds)[
                0
            ]

        results = list(isolated(self.network, work, range(len(self.samples))))
        errors = [result for _, result in results if isinstance(result, Exception)]
        if errors and len(errors) == len(results):
            with blamed(f"The direction {direction.label!r}"):
                raise errors[0]
        rows = [row for part, u in results if isinstance(u, Tensor) for row in part]
        u = torch.cat([self.x[:0].double(), *(u for _, u in results if isinstance(u, Tensor))])
        faults = margins.direction_faults(u)
        if set(faults) == {Status.NO_DIRECTION} and not getattr(direction.value, "attack", False):
            raise RayprobeError(f"The direction {direction.label!r} returns NaN or infinity.")
        usable = [place for place, fault in enumerate(faults) if fault is None]
        return [rows[place] for place in usable], u[usable]

    def _explore(self, rays: Rays, clean: Tensor) -> tuple[float, bool]:
        scale = 1 + float(rays.norm.median())
        far = float(self.settings.eps_max or _REACH * scale)
        ends = torch.full((len(rays),), far, dtype=torch.float64)
        search = Search(rays, clean, ends, Proof.of_nothing(len(rays)))
        try:
            search.sweep(_FRACTIONS[0 if self.settings.eps_max is None else 9 :], every=False)
        except Exception:  # The run isolates whichever ray this was, and names the error.
            search = Search(rays, clean, ends, Proof.of_nothing(len(rays)))
        found = search.margins()
        eps_max = far if self.settings.eps_max else _range(found[found.isfinite()], scale)
        distance = found.clamp(max=eps_max)
        worth_trying = self.network.verdict and self.settings.budget
        return eps_max, bool(
            worth_trying and within_reach(rays, clean.argmax(1), distance, self.settings.budget)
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
            logits = margins.clean_logits(network, batch.x) if batch.readable else None
        except Exception:  # The run meets this input again, and names the error.
            continue
        if logits is None or margins.input_faults(logits) != [None]:
            continue
        if batch.labels[batch.samples[0]] in (-1, classes.kept[int(logits.argmax())]):
            samples += batch.samples
            x, clean = torch.cat([x, batch.x]), torch.cat([clean, logits])
        if len(samples) == count:
            break
    return samples, x, clean
