"""How far into a network a ray's pieces can be followed, and in what windows."""

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from rayprobe.graph.network import Network
from rayprobe.graph.program import Program
from rayprobe.graph.rules.base import Kind
from rayprobe.graph.steps import units
from rayprobe.rays.effort import Tuning
from rayprobe.rays.provers.local import is_local

# The size of a window. The CPU's were timed on ResNet-18; CUDA's only scale those up.
_UNITS_PER_WINDOW = {"cpu": 12e6, "cuda": 4e8}
_POINTS_PER_WINDOW = {"cpu": 1536, "cuda": 65_536}
_LEAST_POINTS = 32
WIDEST_CUT = 4
"""The widest cut may hold this many times a window's units."""

_TRIAL_BATCH = 4
_SPOILT_ROW = 1


@dataclass
class Front:
    """The first part of a network, through which a ray's linear pieces can be followed.

    Places count the program's steps. A cut is a step at which units switch.

    Attributes:
        cuts: The places of its cuts.
        end: The place at which the bands must take over. It may be that of the logits.
        remaining: The work from each place to the logits, for one point.
        points: How many points to hold at once.
        handover: Before this cut, pieces are followed as patches. It is 0 if they never are.
        patches: How many of those to hold at once.
        opening: The first cut at which bands are tried, by its place in `cuts`. The follower moves
            it to where they hold.
    """

    cuts: list[int]
    end: int
    remaining: list[int]
    points: int
    handover: int
    patches: int
    opening: int

    @property
    def is_whole(self) -> bool:
        """Whether it reaches the logits."""
        return self.end == len(self.remaining) - 1


@dataclass(frozen=True)
class _Survey:
    """A front's cuts and its end, and before each step the units that are still needed."""

    cuts: list[int]
    end: int
    held_units: list[int]


def find_front(network: Network, tuning: Tuning) -> Front | None:
    """The network's front, or `None` if no unit switches in it."""
    program = network.program()
    survey = _survey(program, network.example)
    if not survey.cuts:
        return None
    from_the_back = accumulate((step.work for step in reversed(program.steps)), initial=0)
    remaining = list(from_the_back)[::-1]
    handover = _handover(program, survey.cuts, tuning.least_map)
    if remaining[0] - remaining[handover] < tuning.worth_patches:
        handover = 0

    device = "cuda" if network.device.type == "cuda" else "cpu"
    room = tuning.units_per_window or _UNITS_PER_WINDOW[device]

    def points_that_fit(cuts: list[int], most: int) -> int:
        mean = sum(units(program.steps[place].node.shape) for place in cuts) / len(cuts)
        widest = max(survey.held_units[place] for place in cuts)
        fitting = int(room / max(mean, widest / WIDEST_CUT))
        return max(_LEAST_POINTS, min(most, fitting))

    later_cuts = [cut for cut in survey.cuts if cut >= handover]
    return Front(
        cuts=survey.cuts,
        end=survey.end,
        remaining=remaining,
        points=points_that_fit(survey.cuts, tuning.most_points or _POINTS_PER_WINDOW[device]),
        handover=handover,
        patches=points_that_fit(later_cuts, tuning.most_patches),
        opening=int((tuning.opening or 0) * len(survey.cuts)),
    )


def _survey(program: Program, example: Tensor) -> _Survey:
    """Walks the program until a step is neither affine nor switching.

    Points are inserted as rows, so at a cut every value must also have one row for each input. One
    input of the trial batch is NaN, which shows in any other row that it reaches.
    """
    x = program.cast(example).expand(_TRIAL_BATCH, *example.shape).clone()
    x[_SPOILT_ROW] = torch.nan
    values = {0: x}
    cuts: list[int] = []
    held_units: list[int] = []
    for place, step in enumerate(program.steps):
        held_units.append(sum(value.numel() for value in values.values()) // _TRIAL_BATCH)
        if step.rule.kind is Kind.AFFINE:
            program.walk(values, _TRIAL_BATCH, program.run, [step])
            continue
        if not all(map(_has_a_row_for_each_input, values.values())):
            # The bands cannot take over here either, so they do at the last cut.
            end = cuts.pop() if cuts else 0
            return _Survey(cuts, end, held_units)
        program.walk(values, _TRIAL_BATCH, program.run, [step])
        if step.rule.kind is not Kind.SWITCHING or not _has_a_row_for_each_input(
            values[step.index]
        ):
            return _Survey(cuts, place, held_units)
        cuts.append(place)
    return _Survey(cuts, len(program.steps), held_units)


def _has_a_row_for_each_input(value: Tensor) -> bool:
    if value.shape[:1] != (_TRIAL_BATCH,):
        return False
    others = torch.tensor([row for row in range(_TRIAL_BATCH) if row != _SPOILT_ROW])
    return not value[others].isnan().any()


def _handover(program: Program, cuts: list[int], least_map: int) -> int:
    """The last cut that only local steps lead to, or else the first on a small map."""
    handover = 0
    for place, step in enumerate(program.steps[: cuts[-1] + 1]):
        if place in cuts:
            handover = place
            if units(step.node.shape[2:]) < least_map:
                break
        if not is_local(program, step):
            break
    return handover
