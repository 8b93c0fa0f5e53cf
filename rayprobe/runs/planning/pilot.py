"""Tries the attack and each direction on a run's first few inputs, before the run begins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from rayprobe.attacks.aimer import Aimer
from rayprobe.common.errors import RayprobeError, blamed, describe
from rayprobe.common.faults import stop_if_of_the_machine
from rayprobe.data.classes import NO_LABEL
from rayprobe.graph.gradients import NoGradient
from rayprobe.graph.isolation import isolated
from rayprobe.graph.network import Network
from rayprobe.plugging.choices import Choice
from rayprobe.plugging.traits import traits_of
from rayprobe.rays.faults import clean_logits, direction_faults, input_faults
from rayprobe.rays.geometry import Rays
from rayprobe.rays.measure import GridSearch, measure
from rayprobe.rays.provers.choice import Provers
from rayprobe.rays.threat import allowed, check_within
from rayprobe.runs.planning import signatures
from rayprobe.runs.planning.directions import is_nearest
from rayprobe.runs.planning.plan import Plan
from rayprobe.runs.stages.inputs import Stacked
from rayprobe.schema.outcomes import Status
from rayprobe.schema.run import DirectionPlan

_MOST_INPUTS_TRIED = 2000

# A rough margin is sought up to this many of the ray's natural lengths, in steps of about 2.
_ROUGH_REACH = 1000
_ROUGH_FRACTIONS = torch.logspace(-7, 0, 22, dtype=torch.float64)
# A range goes well past the largest rough margin, outliers aside. Margins along gradients spread
# over orders of magnitude, so where they are small beside the input it goes much further.
_OUTLIER = 100
_PAST_THE_LARGEST = 3
_FAR_PAST_THE_LARGEST = 100
_LENGTHS_IF_NONE_FLIPS = 10


@dataclass(frozen=True)
class Trial:
    """What came of trying one direction.

    Attributes:
        signature: Of its ray from the sample that it worked on, if its code is not installed.
        work: The mean cost of proving a ray, if every ray is to be proved.
    """

    plan: DirectionPlan
    signature: list[float] | None = None
    work: float = 0.0


class Pilot:
    """The first inputs of a run that will have rays, and what can be learnt from them.

    They do not depend on how many inputs are analysed, so a run that grows keeps its ranges.
    """

    def __init__(self, plan: Plan, aimer: Aimer) -> None:
        self._plan = plan
        self._aimer = aimer
        self._network = plan.network

    @cached_property
    def inputs(self) -> Stacked:
        plan = self._plan
        defaults = self._network.defaults
        wanted = max(defaults.range_inputs, defaults.masking_inputs)
        samples = []
        x = [plan.reader.example[None][:0]]
        clean = [torch.empty(0, self._network.classes, dtype=torch.float64)]
        for batch in plan.reader.batches(plan.all_in_order()[:_MOST_INPUTS_TRIED], 1):
            logits = self._logits_if_any(batch.x)
            if logits is None or input_faults(logits, plan.threats.whole[batch.samples]) != [None]:
                continue
            prediction = plan.classes.kept[int(logits.argmax())]
            if batch.labels[batch.samples[0]] in (NO_LABEL, prediction):
                samples += batch.samples
                x.append(batch.x)
                clean.append(logits)
            if len(samples) == wanted:
                break
        check_within(plan.threats.whole, torch.cat(x))
        return Stacked(samples, plan.threats.of(samples), torch.cat(x), torch.cat(clean))

    def _logits_if_any(self, x: Tensor) -> Tensor | None:
        if not len(x):
            return None
        try:
            return clean_logits(self._network, x)
        except Exception as error:  # The run meets this input again, and names the error.
            stop_if_of_the_machine(error)
            return None

    def some(self, rows: Sequence[int]) -> Stacked:
        whole = self.inputs
        rows = list(rows)
        samples = [whole.samples[row] for row in rows]
        return Stacked(samples, whole.threat[rows], whole.x[rows], whole.clean[rows])

    def first_rows(self, count: int) -> range:
        return range(min(count, len(self.inputs.samples)))

    def seen_classes(self) -> list[int]:
        columns = self.inputs.clean.argmax(1).unique().tolist()
        return [self._plan.classes.kept[column] for column in columns]

    def check_attack(self, attack: Choice) -> None:
        """An attack that cannot work stops the run now."""
        needs_gradient = traits_of(attack).needs_gradient
        if needs_gradient is False or not self.inputs.samples:
            return
        try:
            if needs_gradient:
                self._network.responds(self.inputs.x[:1])
            else:
                self._vectors(attack, attack.label)
        except (NoGradient, RuntimeError) as error:
            stop_if_of_the_machine(error)
            raise RayprobeError(
                f"The attack {attack.label!r} cannot search for flips. {describe(error)} Use "
                "--attack strong, or none to go without one."
            ) from error

    def trial(self, label: str, direction: Choice, provers: Provers, aiming: Network) -> Trial:
        """Finds the direction's range on the `aiming` network, and what its proofs would cost."""
        settings = self._plan.settings
        traits = traits_of(direction)
        has_own_ends = traits.path or is_nearest(direction)
        plan = DirectionPlan(
            direction=label,
            draws=settings.draws if traits.random else 1,
            eps_max=None if has_own_ends else float(settings.eps_max or 1),
            provable=provers.can_prove,
            attack=traits.attack or is_nearest(direction),
            random=traits.random,
            path=traits.path,
            through_witness=is_nearest(direction),
            worked_on=None,
        )
        if is_nearest(direction):
            return Trial(plan)
        some, u = self._usable_vectors(direction, label)
        if not some.samples:
            return Trial(plan)

        rays = Rays(self._network, some.threat, some.x, u, some.clean)
        plan = plan.having(worked_on=some.samples[0])
        if not has_own_ends and settings.eps_max is None:
            rough_rays = Rays(aiming, some.threat, some.x, u, some.clean)
            plan = plan.having(eps_max=_range_of(rough_rays))
        work = 0.0
        if provers.can_prove and provers.effort.at_any_cost:
            ends = some.threat.distance(allowed(some.threat, u))
            if plan.eps_max is not None:
                ends = torch.full_like(ends, plan.eps_max)
            to_the_margins = torch.fmin(_rough_margins(rays, ends), ends)
            work = float(provers.predicted_work(rays, to_the_margins).mean())
        signature = signatures.of_direction(u[0]) if signatures.is_kept_for(direction) else None
        return Trial(plan, signature, work)

    def _vectors(self, direction: Choice, label: str) -> tuple[list[int], Tensor]:
        """The rows on which it raised no error, and its vectors. Failing on all is a mistake."""
        aimer = self._aimer
        if direction in self._plan.attacks and not traits_of(direction).minimises:
            aimer = replace(aimer, budgets=aimer.budgets[:1])

        def vectors_of(rows: Sequence[int]) -> Tensor:
            some = self.some(rows)
            return aimer.aim(some.threat, direction, some.x, some.samples, clean=some.clean).u

        rows: list[int] = []
        vectors = [self.inputs.x[:0].double()]
        errors = []
        tried = self.first_rows(self._network.defaults.range_inputs)
        for some, result in isolated(self._network, vectors_of, tried):
            if isinstance(result, Exception):
                errors.append(result)
            else:
                rows += some
                vectors.append(result)
        if errors and not rows:
            with blamed(f"The direction {label!r}"):
                raise errors[0]
        return rows, torch.cat(vectors)

    def _usable_vectors(self, direction: Choice, label: str) -> tuple[Stacked, Tensor]:
        rows, u = self._vectors(direction, label)
        faults = direction_faults(u, self.some(rows).threat) if rows else []
        traits = traits_of(direction)
        may_find_nothing = traits.attack or traits.references
        if set(faults) == {Status.NO_DIRECTION} and not may_find_nothing:
            raise RayprobeError(f"The direction {label!r} returns NaN or infinity.")
        usable = [place for place, fault in enumerate(faults) if fault is None]
        return self.some([rows[place] for place in usable]), u[usable]


def _rough_margins(rays: Rays, ends: Tensor) -> Tensor:
    searcher = GridSearch(_ROUGH_FRACTIONS, share=math.inf, solves=False)
    try:
        return measure(rays, ends, searcher).distance
    except Exception as error:  # The run isolates whichever ray this was, and names the error.
        stop_if_of_the_machine(error)
        return torch.full_like(ends, torch.inf)


def _range_of(rays: Rays) -> float:
    """Where the rays of a direction should end, judged by these."""
    length = float(rays.natural_length(rays.rows).median())
    ends = torch.full((len(rays),), _ROUGH_REACH * length, dtype=torch.float64)
    margins = _rough_margins(rays, ends)
    margins = margins[margins.isfinite() & (margins > 0)]
    if not len(margins):
        return _rounded_up(_LENGTHS_IF_NONE_FLIPS * length)
    largest = float(margins[margins <= _OUTLIER * margins.median()].max())
    if_small = min(_FAR_PAST_THE_LARGEST * largest, length / 2)
    return _rounded_up(max(_PAST_THE_LARGEST * largest, if_small))


def _rounded_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = math.floor(math.log10(value))
    round_numbers = [float(f"{digit}e{power}") for digit in (1, 2, 5, 10)]
    return min(number for number in round_numbers if number >= value)
